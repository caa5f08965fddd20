"""Backfill: import every job under some paths, and upload the runs if asked."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from swanlab_ext.errors import SwanLabExtError, UsageError
from swanlab_ext.language import say
from swanlab_ext.reading.all_jobs import Paths, Progress, as_paths, check_patterns_match, copy_of, counting, why_no_run
from swanlab_ext.reading.given import read_options
from swanlab_ext.reading.sources.flat_folders import split_job
from swanlab_ext.reading.sources.jobs import Job, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.store.outcome import TRACKED, UP_TO_DATE, BackfillResult, Results, RunOutcome
from swanlab_ext.store.plan import ImportPlan, make_plan
from swanlab_ext.store.runfile.manifest import Manifest, run_file_in
from swanlab_ext.store.store import Store
from swanlab_ext.store.views import point_out_run_folders, show_run_folders

_workers_store: Store


def backfill_runs(
    path: Paths,
    *,
    jobs: int = 1,
    timeout: float = 120,
    **flags: Any,
) -> BackfillResult:
    """Replay training logs as SwanLab experiments. The arguments are the flags of `swanlab-ext backfill`.

    Raises `SwanLabExtError` if no run is found. A run that fails does not stop the others: check the result's `ok`.
    """
    paths = as_paths(path)
    result = run_backfill(paths, make_plan(paths, **flags), jobs, timeout)
    if not result.runs:
        raise SwanLabExtError(why_no_run(paths, result.passed_over))
    return result


def run_backfill(
    paths: list[Path], plan: ImportPlan, jobs: int, timeout: float, progress: Progress = lambda *_: None
) -> BackfillResult:
    """Import the logs at `paths` with `jobs` processes. Then upload the runs, or list run folders, as the mode asks."""
    if jobs < 1 or not timeout > 0:
        raise UsageError(say("--jobs and --timeout must be positive."))
    store = Store(plan)
    with Scratch() as scratch:
        found, passed_over = find_jobs(paths, scratch)
        found, excluded = plan.options.included(found)
        check_patterns_match(found, plan.options.read)
        passed_over = [entry for entry in passed_over if entry.path not in plan.options.files]
        result = BackfillResult(plan.mode, str(plan.log_dir), passed_over=passed_over + excluded)
        uploader = None
        if plan.mode == "online" and found and not plan.dry_run:
            from swanlab_ext.store.server.upload import Uploader  # slow to load

            uploader = Uploader(timeout)  # before the reading, so that a missing key does not show after an hour
        for runs, passed in _import_all(found, store, jobs, progress):
            result.runs += runs
            result.passed_over += passed
    _list_each_experiment_once(result)
    if plan.mode == "local":
        show_run_folders(paths, store, result)
    elif not result.runs:
        point_out_run_folders(paths, result)
    if uploader:
        ours = [run for run in result.runs if run.run_dir and run.status != TRACKED]
        on_points = counting(progress, say("Uploading"), sum(run.points for run in ours))
        for run in ours:
            sent = uploader.upload(run_file_in(Path(run.run_dir or ""), run.id), on_points=on_points)
            run.upload = sent.status
            run.project_url = sent.project_url
            run.error = sent.error or None
            run.warnings += sent.notices
    return result


def _list_each_experiment_once(result: BackfillResult) -> None:
    """Where the Store has found several jobs to be one experiment, list the job whose values it holds."""
    listed: dict[object, RunOutcome] = {}
    for run in result.runs:
        first = listed.setdefault(id(run) if run.error else run.id, run)
        if first is run or run.status == TRACKED:
            continue
        original, copy = (run, first) if _claim_of(run) > _claim_of(first) else (first, run)
        if copy.status == "replaced":  # one of its warnings says what has changed
            original.warnings = list(dict.fromkeys([*original.warnings, *copy.warnings]))
        original.status = run.status if first.status == UP_TO_DATE else first.status
        original.name = first.name
        listed[run.id] = original
        result.passed_over.append(copy_of(copy.files[0], original.files[0]))
    result.runs = list(listed.values())


def _claim_of(run: RunOutcome) -> tuple[bool, int, int]:
    """Return what is greatest for the job whose values its experiment holds. A dry run has no manifest to ask."""
    manifest = Manifest.load(Path(run.run_dir)) if run.run_dir else None
    return manifest is not None and not set(manifest.sources).isdisjoint(run.files), run.last_step, run.points


def _import_all(found: list[Job], store: Store, processes: int, progress: Progress) -> list[Results]:
    """Return each job's results. A folder of many unrelated logs is imported in pieces."""
    plan = store.plan
    store.prepare(partial(progress, say("Updating the store")))
    inputs = {job.key: store.inputs(job) for job in found}
    results = {key: of_job.recall() for key, of_job in inputs.items()}
    changed = [job for job in found if results[job.key] is None]
    pieces = {job.key: split_job(job, read_options(plan.options.given_to(job))) for job in store.known_first(changed)}
    pending = [piece for of_job in pieces.values() for piece in of_job]
    in_parallel = processes > 1 and len(pending) > 1 and not plan.dry_run
    imported = _in_processes(pending, plan, processes, progress) if in_parallel else _in_turn(pending, store, progress)
    for key, of_job in pieces.items():
        parts = [next(imported) for _ in of_job]
        runs, passed_over = [run for runs, _ in parts for run in runs], [entry for _, some in parts for entry in some]
        results[key] = runs, passed_over
        if len(parts) > 1:
            inputs[key].keep(runs, passed_over)
    next(imported, None)  # lets the pool close
    return list(filter(None, results.values()))


def _import_job(job: Job, store: Store, on_read: OnRead = None) -> Results:
    """Read a job to its end, and store each of its runs. This is the work that `--jobs` spreads over processes."""
    inputs = store.inputs(job)
    if known := inputs.recall():
        return known
    reading = store.reader(job, on_read).read()
    runs = reading.trained
    stored = [store.put(run, runs) for run in runs]
    # The launches before a lost log and those after it are read as two runs, and are one experiment.
    gone_on = {one.outcome.id for one in stored if not one.is_behind}
    outcomes = [one.outcome for one in stored if not (one.is_behind and one.outcome.id in gone_on)]
    inputs.keep(outcomes, reading.passed_over)
    return outcomes, reading.passed_over


def _size(job: Job) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in job.files)
    return 0


def _in_turn(pending: list[Job], store: Store, progress: Progress) -> Iterator[Results]:
    *starts, total = accumulate(map(_size, pending), initial=0)
    for job, start in zip(pending, starts, strict=True):
        progress(say("Importing"), start, total)
        yield _import_job(job, store, counting(progress, say("Importing"), total, start))


def _in_processes(pending: list[Job], plan: ImportPlan, processes: int, progress: Progress) -> Iterator[Results]:
    # A fork shares the second that importing swanlab takes, and needs no `__main__` guard in the caller's script.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    *starts, total = accumulate(map(_size, pending), initial=0)
    with ProcessPoolExecutor(min(processes, len(pending)), context, _start_worker, (os.getpid(), plan)) as pool:
        futures = [pool.submit(_import_in_worker, job) for job in pending]
        try:
            for future, start in zip(futures, starts, strict=True):
                progress(say("Importing"), start, total)
                yield future.result()
        except BrokenProcessPool:
            raise SwanLabExtError(
                say("An import process was killed, perhaps for memory. Repeat with fewer --jobs.")
            ) from None
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            raise


def _import_in_worker(job: Job) -> Results:
    return _import_job(job, _workers_store)


def _start_worker(parent: int, plan: ImportPlan) -> None:
    """Give a worker its Store, and make it end when the command does, also if that is killed."""
    global _workers_store
    _workers_store = Store(plan)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    threading.Thread(target=watch, daemon=True).start()
