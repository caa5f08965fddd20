"""Show run folders in the local dashboard, as those of an offline run are not. The folders themselves are only read."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from swanlab_ext._version import __version__
from swanlab_ext.errors import SwanLabExtError, show_traceback
from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.language import plural, say
from swanlab_ext.model.run import Run
from swanlab_ext.reading.all_jobs import unreadable
from swanlab_ext.reading.sources.jobs import PassedOver
from swanlab_ext.report.summary import CONCLUSION, summarise
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import DRAWN_MEDIA, charts_of
from swanlab_ext.store.liveness import is_live_run_running
from swanlab_ext.store.logdir import LogDir, view_of
from swanlab_ext.store.outcome import TRACKED, UP_TO_DATE, BackfillResult, RunOutcome
from swanlab_ext.store.plan import ImportPlan
from swanlab_ext.store.runfile.config import config_file
from swanlab_ext.store.runfile.manifest import MANIFEST_FILE, id_in
from swanlab_ext.store.runfile.reader import MediaPoint, RunFileReader, find_run_files, join_resumed
from swanlab_ext.store.store import WRITE_ERRORS, Store, why_not_written


def show_run_folders(paths: list[Path], store: Store, result: BackfillResult) -> None:
    """List the run folders at `paths` in the store's dashboard, and add their outcomes to `result`."""
    log_dir = store.log_dir
    files = [file.absolute() for path in paths for file in find_run_files(path)]
    folders = {file.parent.resolve() for file in files}
    if tracked := {run.id for run in result.runs if run.status == TRACKED}:
        files += [file for file in log_dir.path.glob("run-*/run-*.swanlab") if id_in(file.parent.name) in tracked]
    if not files:
        return
    result.passed_over = [
        entry for entry in result.passed_over if folders.isdisjoint([entry.path.resolve(), entry.path.resolve().parent])
    ]
    from_logs = {run.id for run in result.runs}
    for launches in _by_run(files):
        is_listed = any(_is_listed_itself(log_dir, file.parent) for file in launches)
        if is_listed and from_logs:
            continue
        try:
            outcome = _show(launches, store.plan, log_dir, is_listed)
        except (OSError, SwanLabExtError) as error:
            show_traceback(error)
            result.passed_over.append(unreadable(launches[0].parent, error))
            continue
        if outcome is None:
            result.passed_over.append(PassedOver(launches[0].parent, say("it holds no metric"), serious=True))
        elif outcome.id not in from_logs or outcome.error:
            result.runs.append(outcome)


def point_out_run_folders(paths: list[Path], result: BackfillResult) -> None:
    """Where no log was found, make the reason for which a run folder was left out the one that the user is told."""
    folders = {file.parent.resolve() for path in paths for file in find_run_files(path)}
    result.passed_over = [
        replace(entry, serious=True) if entry.path.resolve() in folders else entry for entry in result.passed_over
    ]


def _by_run(files: list[Path]) -> list[list[Path]]:
    """Group the launches of each live run, oldest first. A run that came from logs has one folder."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for file in sorted({file.resolve() for file in files}, key=lambda file: (file.parent.name, file)):
        is_from_logs = file.with_name(MANIFEST_FILE).exists()
        groups[file if is_from_logs else (file.parent.parent, file.name)].append(file)
    return list(groups.values())


def _is_listed_itself(log_dir: LogDir, folder: Path) -> bool:
    """Tell whether the run was put into this store in mode local."""
    return (log_dir.path / folder.name / "logs").is_dir() and bool(index.name_of_listed(log_dir.path, folder.name))


def _show(launches: list[Path], plan: ImportPlan, log_dir: LogDir, is_listed: bool) -> RunOutcome | None:
    """Return None if the run has nothing to draw."""
    digest = _digest_of(launches)  # first, so that what is written meanwhile counts as a change
    readers = [RunFileReader(file, with_console=True) for file in launches]
    run = join_resumed([reader.read() for reader in readers])[0]
    if not len(run.training_steps):
        return None
    if not readers[-1].has_ended and not run.sources and is_live_run_running(run):
        run.state = "running"
    run.notices = []
    outcome = RunOutcome.of(run)
    outcome.run_dir = str(launches[-1].parent)
    view = view_of(launches[0].parent.name)
    digest = f"{digest}-{run.state}-{__version__}"
    if is_listed or (index.shows(log_dir.path, view, digest) and (log_dir.path / view).is_dir()):
        outcome.name = index.name_of_listed(log_dir.path, launches[-1].parent.name if is_listed else view) or run.name
        outcome.status = UP_TO_DATE
    elif not plan.dry_run:
        media = _drawn_media(readers, run)
        start = readers[-1].start
        if not run.sources:  # a callback knows only its own launch, and may have been killed
            run.failure = failure_of_stored_run(run)
            run.config |= summarise(run)[1]
        description = start.description or run.config.get(CONCLUSION) or ""
        listed = index.Listed(view, start.project, description, digest, charts_of(run, media))
        run.name = plan.options.flags.get("name", run.name)
        try:
            log_dir.create()
            with log_dir.lock(run.id):
                outcome.status = "updated" if index.name_of_listed(log_dir.path, view) else "imported"
                run.name = log_dir.reserve_name(run, launches[0].parent, is_new=False)
                outcome.name = run.name
                log_dir.write_view(run, media, listed)
        except WRITE_ERRORS as error:
            show_traceback(error)
            outcome.status = "failed"
            outcome.error = why_not_written(error, plan.log_dir)
    return outcome


def _digest_of(launches: list[Path]) -> str:
    """Return a digest that changes when a run folder is written to."""
    files = [file for run_file in launches for file in (run_file, config_file(run_file.parent)) if file.exists()]
    stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]


def _drawn_media(readers: list[RunFileReader], run: Run) -> list[MediaPoint]:
    """Return the texts, images and sounds. At a step that several launches logged, the latest wins."""
    latest = {(point.key, point.step): point for reader in readers for point in reader.media}
    drawn = [latest[which] for which in sorted(latest) if latest[which].kind in DRAWN_MEDIA]
    whole = [point for point in drawn if all(item.payload or item.file.is_file() for item in point.items)]
    if missing := len(drawn) - len(whole):
        run.notices.append(
            plural(
                missing,
                "1 text or image is missing from the run's folder, and is not shown",
                "{count:,} texts or images are missing from the run's folder, and are not shown",
            )
        )
    return whole
