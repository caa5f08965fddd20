"""What `report`, `list` and `compare` do, for Python."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from swanlab_ext import answers
from swanlab_ext.analysis.assessment import Goals
from swanlab_ext.analysis.compare.alignment import compare
from swanlab_ext.analysis.compare.rules import THRESHOLDS
from swanlab_ext.loading import Loader
from swanlab_ext.model.run import Run
from swanlab_ext.reading.all_jobs import Paths, as_paths, warnings_of
from swanlab_ext.reading.options import as_texts


def read_runs(path: Paths, *, console: bool = True, **reading: Any) -> list[Run]:
    """Read the runs in one or several logs, folders of logs, stores or run folders. Nothing is written.

    `reading` takes the reading flags, such as `devices=8`, `tz="Asia/Shanghai"` or `patterns=[...]`.
    `set` is either `{"cann_version": "8.1"}` or `["cann_version=8.1"]`.
    Raises `SwanLabExtError` if they hold no run. Where only some files can't be used, each gives a warning.
    """
    loader = Loader({**reading, "console": console})
    runs = loader.load(as_paths(path), with_stepless=False, texts=True)
    loader.give_named_facts(runs)
    _give_warnings(loader)
    return runs


def assess_runs(
    paths: Paths,
    *,
    target_throughput: float | None = None,
    target_source: str | None = None,
    baseline: str | os.PathLike[str] | None = None,
    peak_tflops: float | None = None,
    scenarios: Iterable[str] = (),
    steps: str | None = None,
    since: str | None = None,
    runs: Iterable[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """Return what `swanlab-ext report --json` prints. `reading` takes the arguments of `read_runs`."""
    goals = Goals(target_throughput, target_source, None, peak_tflops, as_texts(scenarios))
    loader = Loader(reading)
    reference = Path(baseline) if baseline else None
    assessment = answers.report(loader, as_paths(paths), goals, reference, as_texts(runs), steps, since and str(since))
    _give_warnings(loader)
    return answers.as_json(assessment)


def list_runs(
    paths: Paths, *, sort: str = "date", since: str | None = None, runs: Iterable[str] = (), **reading: Any
) -> dict[str, Any]:
    """Return what `swanlab-ext list --json` prints. `reading` takes the arguments of `read_runs`."""
    loader = Loader(reading)
    listing = answers.listing(loader, as_paths(paths), sort, since and str(since), as_texts(runs))
    _give_warnings(loader)
    return answers.as_json(listing)


def compare_runs(
    baseline: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    rule: str | None = None,
    metric: str | None = None,
    baseline_run: str | None = None,
    candidate_run: str | None = None,
    steps: str | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Return what `swanlab-ext compare --json` prints. Runs that fail the rule raise nothing: read `verdict`.

    `flags` takes the rule's limits, such as `mean_rel=0.02`, and the arguments of `read_runs`.
    """
    limits = {name: flags.pop(name) for name in THRESHOLDS if name in flags}
    loader = Loader(flags)
    one, other = loader.load_each([(Path(baseline), baseline_run), (Path(candidate), candidate_run)], steps)
    _give_warnings(loader)
    return answers.as_json(compare(one, other, rule, metric, **limits))


def _give_warnings(loader: Loader) -> None:
    for message in [*loader.team_warnings, *(message for message, _ in warnings_of(loader.passed_over))]:
        warnings.warn(str(message), stacklevel=3)
