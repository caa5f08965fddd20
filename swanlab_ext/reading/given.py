"""What users say of a run: by flags, in the team file, or at an earlier import, which its run folder remembers.

It is plain data under the flags' Python names, and holds only what was said. `file_tags` are the team file's tags.
"""

import re
from collections.abc import Iterable
from dataclasses import fields
from functools import lru_cache
from typing import Any

from swanlab_ext import limits
from swanlab_ext.analysis.figures import basics
from swanlab_ext.errors import UsageError
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.facts import FLAGS, as_config
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.redact import redact_text

Given = dict[str, Any]
Facts = dict[str, Any]

LABELS = ("name", "group", "tags", "file_tags", "set", "project", "workspace")  # they need no new reading of the logs
_SHORT_NAMES = {label.lower(): name for name, label in (basics.COUNTS | basics.TEXTS).items() if " " not in label}
_NUMBERS: dict[str, type] = {**dict.fromkeys(basics.COUNTS, int), "peak_memory_gb": float, "peak_tflops": float}
_LARGEST_NUMBER = 2**63
_READING_FLAGS = {flag.name for flag in fields(ReadOptions)}
_checked_once = lru_cache(ReadOptions)  # a follower asks for each log at each poll


def overruled(earlier: Given, later: Given) -> Given:
    """Return all that both say, where `later` wins. A size under `set` counts as its own flag."""
    facts = later.get("set", {})
    given = earlier | later | {name: facts[name] for name in FLAGS if name in facts}
    facts = {name: value for name, value in (earlier.get("set", {}) | facts).items() if name not in FLAGS}
    return {name: value for name, value in (given | {"set": facts}).items() if value != {}}


def read_options(given: Given) -> ReadOptions:
    stated = {name: given[name] for name in given.keys() & _READING_FLAGS}
    return _checked_once(**stated | {"patterns": tuple(given.get("patterns", ()))})


def label(run: Run, given: Given) -> None:
    """Give the run its name, group, tags and facts, and keep in it what was said."""
    run.given = given
    run.name = given.get("name", run.name)
    tags = list(dict.fromkeys([*given.get("file_tags", []), *given.get("tags", [])]))
    run.config |= as_config({**given.get("set", {}), "group": given.get("group"), "tags": tags or None})


def check_labels(given: Given) -> None:
    """Refuse the tags and the group that SwanLab would not take."""
    tags = given.get("tags", [])
    if len(tags) > limits.TAGS or not all(0 < len(tag) <= limits.TAG_CHARS for tag in tags):
        raise UsageError(
            say("SwanLab takes up to {tags} tags of 1 to {most} characters.", tags=limits.TAGS, most=limits.TAG_CHARS)
        )
    if len(given.get("group", "")) > limits.NAME_CHARS:
        raise UsageError(say("SwanLab takes a group name of up to {most} characters.", most=limits.NAME_CHARS))


def check_destination(project: str | None, workspace: str | None) -> None:
    if project is not None and not re.fullmatch(r"[0-9A-Za-z_+.-]{1,100}", project):
        raise UsageError(
            say("SwanLab refuses the project name '{name}'. Use up to 100 letters, digits and _ - + .", name=project)
        )
    if workspace is not None and not re.fullmatch(r"[0-9A-Za-z_-]{1,25}", workspace):
        raise UsageError(
            say("SwanLab refuses the workspace '{name}'. Use up to 25 letters, digits and _ -", name=workspace)
        )


def facts_by_run(assignments: Iterable[str]) -> dict[str, Facts]:
    """Return the values of `--set`, by the run that they name. Those for all runs are under the empty name."""
    by_run: dict[str, Facts] = {}
    for assignment in assignments:
        target, _, text = assignment.partition("=")
        run, _, name = target.rpartition(":")
        by_run.setdefault(run, {}).update([fact_of(name, text)])
    return by_run


def fact_of(key: str, text: str) -> tuple[str, Any]:
    """Return the name and the value of a fact, as `--set` takes it."""
    name = key.strip().lower().replace("-", "_")
    name = _SHORT_NAMES.get(name, name)
    if not text or name not in {*_NUMBERS, *basics.TEXTS}:
        keys = joined(COMMA, [*basics.TEXTS, *_NUMBERS])
        raise UsageError(say("--set '{given}' is not key=value with one of {keys}.", given=key, keys=keys))
    if name not in _NUMBERS:
        return name, redact_text(encodable(text))
    try:
        number = _NUMBERS[name](text)
    except ValueError:
        number = 0
    if not 0 < number < _LARGEST_NUMBER:
        raise UsageError(say("--set {name} needs a positive number, not '{given}'.", name=name, given=text))
    return name, number
