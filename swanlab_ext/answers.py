"""From paths to the answers of `report`, `list` and `compare`: load the runs, and hand them to the analysis."""

import json
import math
import re
import time
from collections.abc import Collection
from dataclasses import asdict, is_dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

from swanlab_ext.analysis.assessment import Assessment, Goals, assess
from swanlab_ext.analysis.compare import alignment
from swanlab_ext.analysis.compare.rules import RULES
from swanlab_ext.analysis.listing import RunList, RunSummary, list_of, runs_since
from swanlab_ext.analysis.orders import ORDERS
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.errors import UsageError
from swanlab_ext.language import COMMA, has_code, joined, say
from swanlab_ext.loading import apply_named_facts, chosen_runs, indexed_runs, load_runs, only_run
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_options import JobOptions
from swanlab_ext.reading.sources.attachments import checkpoints_on_disk
from swanlab_ext.reading.sources.jobs import PassedOver
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.store.known_runs import KEPT_APART

_AGE = re.compile(r"(\d{1,5}(?:\.\d+)?)([hdw])")
_SECONDS_IN = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


class Loader:
    """Loads runs with one set of reading flags, and keeps what it had to leave out."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._flags = {"console": False, **flags}
        self.on_read: OnRead = None
        options = JobOptions(**self._flags)
        self.zone = options.read.zone()
        self.named_facts = options.facts_by_run  # they go by the names that are shown, which are known only at the end
        self.team_files: list[Path] = []
        self.passed_over: list[PassedOver] = []
        self.kept_apart: list[tuple[str, str]] = []  # the names of runs that may be one, each with its notice
        self.summaries: dict[Run, RunSummary] = {}  # of the runs that were loaded from an index, without points

    def load(
        self, paths: list[Path], with_stepless: bool, texts: bool = False, uses_index: bool = False, **other_flags: Any
    ) -> list[Run]:
        options = JobOptions(paths, **self._flags | other_flags)
        options.facts_by_run = {}
        self.team_files += [file for file in options.files if file not in self.team_files]
        self.summaries = indexed_runs(paths, options) if uses_index and not self.named_facts else {}
        reading = load_runs(paths, options, self.on_read, with_stepless, texts=texts, indexed=list(self.summaries))
        self.passed_over += reading.passed_over
        for run in reading.runs:
            self.kept_apart += [(run.name, notice) for notice in run.notices if has_code(notice, KEPT_APART)]
            if options.read.tz:  # a run folder has no zone, unless it was backfilled with one
                run.config.setdefault(f"{PREFIX}time_zone", options.read.tz)
        return reading.runs

    def load_each(self, named_paths: list[tuple[Path, str | None]], steps: str | None = None) -> list[Run]:
        """Load the only run at each path, or the one with the name beside it. `steps` is the value of `--steps`."""
        runs = [only_run(path, self.load([path], with_stepless=False), name) for path, name in named_paths]
        apply_named_facts(runs, self.named_facts)
        return [within_steps(run, steps) for run in runs]


def report(
    loader: Loader,
    paths: list[Path],
    goals: Goals,
    baseline: Path | None,
    names: Collection[str] = (),
    steps: str | None = None,
    since: str | None = None,
) -> Assessment:
    """Assess the runs at these paths. `names` are the values of `--run`."""
    for number in (goals.target, goals.peak_tflops):
        if number is not None and not 0 < number < math.inf:
            raise UsageError(say("{value} is not a positive number.", value=number))
    start = _moment(since, loader.zone) if since else None
    loaded = loader.load(paths, with_stepless=True, texts=True, numbers_rows=True)
    reference = only_run(baseline, loader.load([baseline], with_stepless=False, set=())) if baseline else None
    apply_named_facts([*loaded, *([reference] if reference else [])], loader.named_facts)
    runs = [within_steps(run, steps) for run in runs_since(chosen_runs(loaded, names), start)]
    on_disk = {run: checkpoints_on_disk(run) for run in runs if run.has_steps}
    return assess(runs, replace(goals, baseline=reference and within_steps(reference, steps)), on_disk)


def listing(loader: Loader, paths: list[Path], sort: str, since: str | None, names: Collection[str] = ()) -> RunList:
    """List the runs at these paths."""
    if sort not in ORDERS:
        raise UsageError(
            say("There is no order {name!r}. Choose from {names}.", name=sort, names=joined(COMMA, ORDERS))
        )
    start = _moment(since, loader.zone) if since else None
    runs = loader.load(paths, with_stepless=True, uses_index=True)
    apply_named_facts(runs, loader.named_facts)
    return list_of(chosen_runs(runs, names), sort, start, loader.summaries)


def comparison(
    baseline: Run, candidate: Run, rule: str | None, metric: str | None, **limits: float | None
) -> alignment.Comparison:
    """Compare two runs. The `limits` that are given override those of the rule."""
    if rule is not None and rule not in RULES:
        raise UsageError(say("There is no rule {name!r}. Choose from {names}.", name=rule, names=joined(COMMA, RULES)))
    given = {name: limit for name, limit in limits.items() if limit is not None}
    return alignment.compare(baseline, candidate, rule, metric, given)


def as_json(answer: Any) -> dict[str, Any]:
    """Return an answer in JSON's own types, as `--json` prints it."""
    fields = answer.as_dict() if isinstance(answer, Assessment) else vars(answer)
    return json.loads(json.dumps({"version": 1, **fields}, default=_plain))


def _plain(part: Any) -> Any:
    return asdict(part) if is_dataclass(part) and not isinstance(part, type) else str(part)


def _moment(since: str, zone: tzinfo | None) -> float:
    """Read the value of `--since`: an age, or a date in the zone of the logs."""
    if age := _AGE.fullmatch(since):
        return time.time() - float(age[1]) * _SECONDS_IN[age[2]]
    try:
        date = datetime.fromisoformat(since)
        return date.replace(tzinfo=date.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        message = say("--since {text!r} is neither a date like 2026-03-02 nor an age like 12h, 7d or 2w.", text=since)
        raise UsageError(message) from None
