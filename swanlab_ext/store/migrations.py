"""How what earlier releases stored is read today. No other module knows of an older format."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from string import Formatter
from typing import Any

from swanlab_ext.language import COMMA, Code, joined
from swanlab_ext.language.translation import LIST_FIELDS, templates
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.notices import with_hint
from swanlab_ext.model.run import Run
from swanlab_ext.reading.sources.source import Source, rotation
from swanlab_ext.redact import ConsoleMask, redact_config, redact_text

_LONGEST_NOTICE = 600  # characters
_TELLING_CHARS = 12


def current_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Bring a `swanlab-ext.json` of version 1, 2 or 3 to version 4.

    Those know a run's logs, but not which launch had which. `Run.split_by_launch` divides the one record made here.
    """
    content.pop("placement", None)
    if "launches" in content:
        return content
    lineage = content["lineage"]
    # Version 1 names only the oldest rotated part of one log, and only the first row that the id was made from.
    first_part = Path(content.pop("source"))
    sources = content.pop("sources", None) or [str(rotation(first_part)[0])]
    ids = content.pop("launch_ids", None) or [content["id"].partition("-")[0]]
    first_step = lineage["steps"][0] if lineage["steps"] else 0
    last_log = Source(Path(sources[-1]), ())
    launch = {
        "first_step": first_step,
        "last_step": lineage.pop("last_step"),
        "checkpoint": first_step - 1,
        "ids": ids,
        "sources": sources,
        "has_header": True,
        "folders": [str(last_log.job_folder)],
        "platform_job": last_log.job,
        "log_name": last_log.run_name,
    }
    del lineage["restarts"]
    return {**content, "launches": [launch], "notices": []}


def given_before(run: Run, start: Any, read_by: str) -> dict[str, Any]:
    """Return the flags of a run whose manifest does not list them, as far as its start record and its config tell."""
    sizes = {name: int(size) for name, size in re.findall(r"'(\w+)': (\d+)", read_by)}
    flags = {"tz": run.fact("time_zone"), "max_points": run.fact("thinned_to"), **sizes}
    if start is not None:
        project = None if start.project == "backfill" else start.project
        flags |= {"project": project, "workspace": start.workspace, "group": start.group, "tags": list(start.tags)}
    return {name: value for name, value in flags.items() if value}


def is_our_description(text: str) -> bool:
    """Tell whether a dashboard's description is as a release wrote it that did not yet note its own."""
    ends = r"(?:, [\w: -]+|\. They hold no times, so the duration is not known)"
    return bool(re.fullmatch(rf"(?:Backfilled|Followed) from \S+ logs{ends}\.(?: Source: .+)?", text))


@lru_cache(maxsize=4096)
def coded_notice(text: str) -> str:
    """Find the code and the values of a notice that was stored before manifest version 4, as English text alone.

    The text itself never changes. One that fits no template stays plain, and is shown in English.
    """
    if found := re.fullmatch(r"(.+)\. ([^.]*--.*)", text):  # a hint names a flag
        return with_hint(coded_notice(found[1]), coded_notice(found[2]))
    for template, words in _telling_templates() if len(text) < _LONGEST_NOTICE else ():
        with suppress(ValueError, re.error):  # a value of another type, or a field that the template has twice
            if words in text and (found := re.fullmatch(_pattern_of(template), text)):
                notice = Code(template).say(**{name: _value(name, value) for name, value in found.groupdict().items()})
                if notice == text:
                    return notice
    return text


@cache
def _telling_templates() -> list[tuple[str, str]]:
    """Return the templates that other text would not fit, each with its longest words. The surest come first."""
    words = {template: max(re.split(r"{.*?}", template), key=len) for template in templates() if template}
    telling = [item for item in words.items() if len(item[1]) >= _TELLING_CHARS or item[0] == "Give {flags}"]
    return sorted(telling, key=lambda item: -len(item[1]))


def _pattern_of(template: str) -> str:
    pattern = ""
    for words, name, _, _ in Formatter().parse(template):
        pattern += re.escape(words) + (f"(?P<{name}>.+?)" if name else "")
    return pattern


def _value(name: str, text: str) -> object:
    if re.fullmatch(r"\d{1,3}(,\d{3})*", text) and name not in LIST_FIELDS:
        return int(text.replace(",", ""))
    if name in LIST_FIELDS:
        return joined(COMMA, text.split(COMMA))
    return coded_notice(text)


def masked_again(stored: Run) -> Run:
    """Mask the secrets that an earlier release has missed. Return the run itself if it has none."""
    found: set[str] = set()
    config = redact_config(stored.config, found)
    texts = ConsoleMask(found).lines([text for _, _, text in stored.console])
    console = [(number, time, text) for (number, time, _), text in zip(stored.console, texts, strict=True)]
    error = redact_text(stored.error, found)
    if (config, console, error) == (stored.config, stored.console, stored.error):
        return stored
    return replace(stored, config=config, console=console, error=error, failure=Failure.from_config(config))


def remove_old_state(state: Path) -> None:
    """Remove the files whose place the index has taken. They held nothing that the run folders and the logs lack."""
    for folder in ("inputs", "names"):
        shutil.rmtree(state / folder, ignore_errors=True)
    for file in ("journal.jsonl", "names.lock"):
        (state / file).unlink(missing_ok=True)
