"""Import one job: read it, and store its runs. This is the work that `--jobs` spreads over processes."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.importing.memory import Memory, Results
from swanlab_ext.importing.outcome import RunOutcome
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.reading.discover import Job
from swanlab_ext.reading.job import make_names_unique, read_job
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.parse import OnRead
from swanlab_ext.store.logdir import LogDir
from swanlab_ext.store.runfile.writer import Placement

_MARKS = (metrics.NONFINITE, metrics.RESTART)


@dataclass(frozen=True)
class ImportPlan:
    read: ReadOptions
    placement: Placement
    log_dir: Path
    dashboard: bool
    name: str | None
    max_points: int | None
    dry_run: bool

    @property
    def target(self) -> LogDir:
        return LogDir(self.log_dir, self.placement, self.dashboard)

    def memory(self, job: Job) -> Memory:
        return Memory(
            self.target, job, repr((self.read, self.read.local_zone, self.placement, self.name, self.max_points))
        )


def import_job(job: Job, plan: ImportPlan, on_read: OnRead = None) -> Results:
    memory = plan.memory(job)
    if not plan.dry_run and (known := memory.recall()):
        return known
    reading = read_job(job, plan.read, on_read)
    for run in reading.runs:
        run.name = plan.name or run.name
    make_names_unique(reading.runs)
    outcomes = [_import_run(run, plan) for run in reading.runs]
    if not plan.dry_run:
        memory.keep(outcomes, reading.passed_over)
    return outcomes, reading.passed_over


def _import_run(run: Run, plan: ImportPlan) -> RunOutcome:
    outcome = RunOutcome.of(run)
    longest = max(map(len, run.series.values()))
    if plan.max_points and longest > plan.max_points:
        run.notices.append(f"Series were thinned to about {plan.max_points:,} points")
        run.config[f"{PREFIX}thinned_to"] = plan.max_points
    elif longest > limits.ADVISED_POINTS:
        run.notices.append(
            f"A metric has {longest:,} points; SwanLab advises under {limits.ADVISED_POINTS:,} (see --max-points)"
        )
    run.config = {**outcome.summary(), **{key: run.config[key] for key in sorted(run.config, key=_facts_first)}}
    run.config[f"{PREFIX}notices"] = list(run.notices)
    if plan.dry_run:
        return outcome
    try:
        stored = plan.target.store(run, plan.name is not None, lambda run: _thin(run, plan.max_points))
    except (OSError, sqlite3.Error, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        outcome.status, outcome.error = "failed", f"Cannot write to {plan.log_dir} ({cause}); mend that and repeat."
    except SwanLabExtError as error:
        outcome.status, outcome.error = "failed", str(error)
    else:
        outcome.status, outcome.run_dir = stored.status, str(stored.folder)
        outcome.name, outcome.id = stored.manifest.name, stored.manifest.id
        outcome.points = sum(count for count, _ in stored.manifest.history.values())
    return outcome


def _facts_first(key: str) -> bool:
    return not key.startswith(PREFIX)


def _thin(run: Run, points: int | None) -> None:
    if points:
        marks = run.get(metrics.NONFINITE).steps
        # The first and last step of each non-finite stretch: a run that stays NaN must still be thinned.
        breaks = np.flatnonzero(np.diff(np.searchsorted(run.training_steps, marks)) > 1)
        edges = marks[np.concatenate([[0, -1], breaks, breaks + 1])] if len(marks) else marks
        run.series = {key: s if key in _MARKS else s.thinned(points, edges) for key, s in run.series.items()}
