"""From paths to the answers of `report`, `list` and `compare`: load the runs, and hand them to the analysis."""

import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

from swanlab_ext.analysis.assessment import Assessment, Goals, assess
from swanlab_ext.analysis.compare import alignment
from swanlab_ext.analysis.compare.rules import RULES, THRESHOLDS
from swanlab_ext.analysis.listing import RunList, list_of
from swanlab_ext.analysis.orders import ORDERS
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.errors import UsageError
from swanlab_ext.language import COMMA, has_code, joined, say
from swanlab_ext.loading import apply_named_facts, indexed_runs, load_runs, only_run, parse_facts
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_reader import Reading
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.attachments import checkpoints_on_disk
from swanlab_ext.reading.sources.jobs import PassedOver
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.store.known_runs import KEPT_APART

_AGE = re.compile(r"(\d{1,5}(?:\.\d+)?)([hdw])")
_SECONDS_IN = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


class Loader:
    """Loads runs with one set of reading flags, and keeps what it had to leave out."""

    def __init__(self, flags: dict[str, Any], on_read: OnRead = None) -> None:
        self.options = ReadOptions(**{**flags, "console": False})
        self.passed_over: list[PassedOver] = []
        self.kept_apart: list[tuple[str, str]] = []  # the names of runs that may be one, each with its notice
        self._on_read = on_read

    def load(
        self,
        paths: list[Path],
        facts: dict[str, Any],
        with_stepless: bool,
        texts: bool = False,
        indexed: Sequence[Run] = (),
    ) -> Reading:
        reading = load_runs(paths, self.options, facts, self._on_read, with_stepless, texts=texts, indexed=indexed)
        self.passed_over += reading.passed_over
        for run in reading.runs:
            self.kept_apart += [(run.name, notice) for notice in run.notices if has_code(notice, KEPT_APART)]
            if self.options.tz:  # a run folder has no zone, unless it was backfilled with one
                run.config.setdefault(f"{PREFIX}time_zone", self.options.tz)
        return reading

    def load_one(self, path: Path, name: str | None = None, steps: str | None = None) -> Run:
        """Load the only run at this path, or the one with this name. `steps` is the value of `--steps`."""
        return within_steps(only_run(path, self.load([path], {}, with_stepless=False), name), steps)


def report(
    loader: Loader,
    paths: list[Path],
    goals: Goals,
    baseline: Path | None,
    assignments: tuple[str, ...],
    steps: str | None = None,
) -> tuple[Assessment, list[Run]]:
    """Assess the runs at these paths, and return those too. `assignments` are the values of `--set`."""
    for number in (goals.target, goals.peak_tflops):
        if number is not None and not 0 < number < math.inf:
            raise UsageError(say("{value} is not a positive number.", value=number))
    facts = parse_facts(assignments)
    reading = loader.load(paths, facts.pop("", {}), with_stepless=True, texts=True)
    reference = loader.load_one(baseline) if baseline else None
    apply_named_facts([*reading.runs, *([reference] if reference else [])], facts)
    runs = [within_steps(run, steps) for run in reading.runs]
    on_disk = {run: checkpoints_on_disk(run) for run in runs if run.has_steps}
    return assess(runs, replace(goals, baseline=reference and within_steps(reference, steps)), on_disk), runs


def listing(loader: Loader, paths: list[Path], sort: str, since: str | None) -> RunList:
    """List the runs at these paths."""
    if sort not in ORDERS:
        raise UsageError(
            say("There is no order {name!r}. Choose from {names}.", name=sort, names=joined(COMMA, ORDERS))
        )
    start = _moment(since, loader.options.zone()) if since else None
    known = indexed_runs(paths, loader.options)
    reading = loader.load(paths, {}, with_stepless=True, indexed=list(known))
    return list_of(reading.runs, sort, start, known)


def comparison(
    baseline: Run, candidate: Run, rule: str | None, metric: str | None, limits: dict[str, float]
) -> alignment.Comparison:
    """Compare two runs. `limits` override those of the rule."""
    if rule is not None and rule not in RULES:
        raise UsageError(say("There is no rule {name!r}. Choose from {names}.", name=rule, names=joined(COMMA, RULES)))
    return alignment.compare(baseline, candidate, rule, metric, limits)


def split_limits(flags: dict[str, Any]) -> tuple[dict[str, float], dict[str, Any]]:
    """Split the flags of `compare` into the limits that were given, and the reading flags."""
    limits = {name: value for name, value in flags.items() if name in THRESHOLDS and value is not None}
    return limits, {name: value for name, value in flags.items() if name not in THRESHOLDS}


def as_json(answer: Any) -> dict[str, Any]:
    """Return an answer in JSON's own types, as `--json` prints it."""
    fields = answer.as_dict() if isinstance(answer, Assessment) else asdict(answer)
    return json.loads(json.dumps({"version": 1, **fields}, default=str))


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
