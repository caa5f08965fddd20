"""Read log folders into runs."""

import os
from collections.abc import Iterable
from pathlib import Path
from warnings import warn

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.model.lineage import Lineage
from swanlab_ext.model.run import Run
from swanlab_ext.reading.discover import PassedOver, find_jobs
from swanlab_ext.reading.job import Reading, make_names_unique, read_job
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.parse import OnRead

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def read_runs(
    path: Paths,
    *,
    format: str | None = None,
    devices: int | None = None,
    seq_length: int | None = None,
    global_batch_size: int | None = None,
    tz: str | None = None,
    console: bool = True,
) -> list[Run]:
    """Parse the training logs in one or several files or folders. Nothing is written.

    Raises `SwanLabExtError` if they hold no run. Where only some files can't be used, each gives a warning.
    """
    paths = as_paths(path)
    reading = read_paths(paths, ReadOptions(format, devices, seq_length, global_batch_size, tz, console))
    if not reading.runs:
        raise SwanLabExtError(why_no_run(paths, reading.passed_over))
    for entry in reading.passed_over:
        if entry.serious:
            warn(f"{entry.path} was passed over: {entry.reason}.", stacklevel=2)
    return reading.runs


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def why_no_run(paths: list[Path], passed_over: list[PassedOver]) -> str:
    worst = max(passed_over, key=lambda entry: (entry.failure, entry.serious), default=None)
    if worst and (worst.serious or len(passed_over) == 1):
        return f"No run in {worst.path}: {worst.reason}."
    where = ", ".join(map(str, paths))
    if worst:
        return f"No run in {where}: none of its files is a training log (`backfill --dry-run` says why of each)."
    return f"No run in {where}: it holds no log; give the folder that the job wrote to."


def read_paths(paths: list[Path], options: ReadOptions, on_read: OnRead = None) -> Reading:
    jobs, passed_over = find_jobs(paths)
    reading = Reading(passed_over=passed_over)
    for job in jobs:
        part = read_job(job, options, on_read)
        reading.passed_over += part.passed_over
        for run in part.runs:
            _add_unless_copy(reading, run)
    make_names_unique(reading.runs)
    return reading


def _add_unless_copy(reading: Reading, run: Run) -> None:
    for place, other in enumerate(reading.runs):
        if other.id.partition("-")[0] == run.id:
            ours, theirs = Lineage.of(run), Lineage.of(other)
            if not theirs.conflicts_with(run):
                if ours.progress > theirs.progress:
                    reading.runs[place], run, other = run, other, run
                reading.passed_over.append(PassedOver(run.files[0], f"it is a copy of {other.files[0]}", serious=True))
                return
    if any(other.id == run.id for other in reading.runs):
        run.id = Lineage.of(run).distinct_id(run.id)
    reading.runs.append(run)
