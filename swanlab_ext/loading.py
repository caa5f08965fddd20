"""Load runs for a report, from logs and SwanLab run folders alike."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from swanlab_ext.analysis.listing import RunSummary
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.errors import SwanLabExtError, UsageError, show_traceback
from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.failures.wording import headline
from swanlab_ext.formats.common.rl_keys import common_rl_keys
from swanlab_ext.language import has_code, say
from swanlab_ext.model.facts import FLAGS, NUMBERED_ROWS, PREFIX, as_config
from swanlab_ext.model.notices import DIED_BEFORE_FIRST_STEP, some
from swanlab_ext.model.run import Run
from swanlab_ext.reading.all_jobs import check_patterns_match, copy_of, unreadable, why_no_run
from swanlab_ext.reading.configured_reader import ConfiguredReader
from swanlab_ext.reading.given import read_options
from swanlab_ext.reading.job_options import JobOptions
from swanlab_ext.reading.job_reader import Reading
from swanlab_ext.reading.names import make_names_unique
from swanlab_ext.reading.sources.jobs import PassedOver, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.reading.sources.walk import refuse_address
from swanlab_ext.reading.throughput import apply_flags
from swanlab_ext.store import merge
from swanlab_ext.store.followed import seen_as_running
from swanlab_ext.store.identity import Known, Relation
from swanlab_ext.store.index import OUR_FOLDER, Index, default_log_dir, run_folder_names
from swanlab_ext.store.known_runs import KEPT_APART, KnownRuns, ask_its_logs
from swanlab_ext.store.liveness import doubt_failure, is_live_run_running, is_log_being_written
from swanlab_ext.store.runfile.reader import RunFileReader, find_run_files, is_tracked, join_resumed

_NAMES_SHOWN = 10


class Loader:
    """Loads runs with one set of reading flags, and keeps what it had to leave out."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._flags = {"console": False, **flags}
        self.on_read: OnRead = None
        options = JobOptions(**self._flags)
        self.zone = options.read.zone()
        self._named_facts = options.facts_by_run  # they go by the names that are shown, which are known only at the end
        self.team_files: list[Path] = []
        self.team_warnings: list[str] = []  # those that hold for all that was loaded
        self.passed_over: list[PassedOver] = []
        self.kept_apart: list[tuple[str, str]] = []  # the names of runs that may be one, each with its notice
        self.summaries: dict[Run, RunSummary] = {}  # of the runs that were loaded from an index, without points

    def load(
        self, paths: list[Path], with_stepless: bool, texts: bool = False, uses_index: bool = False, **other_flags: Any
    ) -> list[Run]:
        """Return each run at `paths` once, with what the user said of it.

        A run that is there as logs and as a run folder comes from its logs, unless a callback stored it.
        `with_stepless` keeps the runs without steps, which are else passed over.
        `texts` keeps the texts that a callback logged.
        `uses_index` takes `summaries` from a store's index, in the place of their run folders.
        """
        options = JobOptions(paths, **self._flags | other_flags)
        options.facts_by_run = {}
        is_first = not self.team_files
        self.team_files += [file for file in options.files if file not in self.team_files]
        for path in paths:
            refuse_address(path)
        self.summaries = _indexed_runs(paths, options) if uses_index and not self._named_facts else {}
        if self.summaries:
            unread = {run.files[0].parent.name for run in self.summaries}
            paths = [paths[0] / name for name in sorted(set(run_folder_names(paths[0])) - unread)]

        run_files = {path: find_run_files(path) for path in paths}
        files = list(dict.fromkeys(file for files in run_files.values() for file in files))
        files = [file for file in files if not options.excluded_by_flag(file.absolute().parent)]
        log_dirs = {default_log_dir(), *(file.absolute().parent.parent for file in files)}
        followed = {name for log_dir in log_dirs for name in seen_as_running(log_dir)}
        flags = read_options(options.flags)
        stored = _read_run_folders(files, followed, flags.console, texts)
        for run in stored.trained:
            apply_flags(run, flags.facts)
        known = _known_from(stored.trained)
        logs = _read_logs([path for path in paths if run_files[path] != [path]], options, self.on_read, known)
        self.team_warnings = [warning for warning in options.warnings if is_first or warning in self.team_warnings]

        runs = logs.runs if with_stepless else logs.trained
        if self.summaries:
            ids = {run.id for run in self.summaries}
            runs = sorted([*self.summaries, *(run for run in runs if run.id not in ids)], key=lambda run: run.files)
        make_names_unique(runs if self.summaries else logs.trained)
        runs = runs + [run for run in stored.runs if with_stepless and not run.has_steps]
        runs = [run for run in runs if not options.excluded_by_flag(Path(), run.name)]
        passed_over = logs.passed_over + stored.passed_over
        if not runs:
            raise SwanLabExtError(why_no_run(paths, passed_over))
        self.passed_over += [
            entry for entry in passed_over if not (with_stepless and has_code(entry.reason, DIED_BEFORE_FIRST_STEP))
        ]
        for run in set(runs) - set(stored.runs):
            if is_log_being_written(run, followed):
                doubt_failure(run)
                run.state = "running"
        for run in runs:
            self.kept_apart += [(run.name, notice) for notice in run.notices if has_code(notice, KEPT_APART)]
            run.config.update(as_config(options.flags.get("set", {})))
            if flags.tz:  # a run folder has no zone, unless it was backfilled with one
                run.config.setdefault(f"{PREFIX}time_zone", flags.tz)
        return runs

    def load_each(self, named_paths: list[tuple[Path, str | None]], steps: str | None = None) -> list[Run]:
        """Load the only run at each path, or the one with the name beside it. `steps` is the value of `--steps`."""
        runs = [only_run(path, self.load([path], with_stepless=False), name) for path, name in named_paths]
        self.give_named_facts(runs)
        return [within_steps(run, steps) for run in runs]

    def give_named_facts(self, runs: list[Run]) -> None:
        """Give the facts of `--set NAME:key=value` to the runs that they name."""
        for name, facts in self._named_facts.items():
            for run in chosen_runs(runs, [name]):
                if run.has_steps:
                    apply_flags(run, {flag: facts[flag] for flag in FLAGS if flag in facts})
                run.config.update(
                    as_config(facts | {"own_peak_tflops": facts.get("peak_tflops")})
                )  # wins over the flag


def _indexed_runs(paths: list[Path], options: JobOptions) -> dict[Run, RunSummary]:
    """Return the runs that a store's index has summaries of, without their points.

    There are none unless the one path is a store that holds nothing else, and no flag changes what its runs show.
    """
    has_flags = options.flags.keys() & {*FLAGS, "tz", "set"} or options.excluded
    if len(paths) != 1 or has_flags or not (paths[0] / OUR_FOLDER).is_dir():
        return {}
    others = [name for name in os.listdir(paths[0]) if not name.startswith((".", "run-", "runs.swanlab"))]
    return {} if others else Index(paths[0], writable=False).summaries()


def chosen_runs(runs: list[Run], names: Collection[str]) -> list[Run]:
    """Return the runs that `--run` names, or all if it names none."""
    for name in set(names) - {run.name for run in runs}:
        listed = some([run.name for run in runs], _NAMES_SHOWN)
        raise UsageError(say("There is no run '{name}'. The runs are: {names}.", name=name, names=listed))
    return [run for run in runs if not names or run.name in names]


def only_run(path: Path, runs: list[Run], name: str | None = None) -> Run:
    """Return the one run that was read from `path`, or the one with this name."""
    named = [run for run in runs if name in (None, run.name)]
    if len(named) != 1:
        raise UsageError(
            say(
                "{path} holds {count:,} runs ({names}). Give the path of one, or choose it by name.",
                path=str(path),
                count=len(runs),
                names=some([run.name for run in runs], _NAMES_SHOWN),
            )
        )
    return named[0]


def _read_run_folders(files: list[Path], followed: set[str], console: bool, texts: bool) -> Reading:
    """Return the runs of these run files. The launches of a live run are joined."""
    reading = Reading()
    launches = []
    for file in files:
        try:
            reader = RunFileReader(file, with_console=console)
            run = reader.read()
        except (OSError, SwanLabExtError) as error:
            show_traceback(error)
            reading.passed_over.append(unreadable(file, error))
            continue
        if texts:
            run.texts = reader.texts()
        if not reader.has_ended:
            run.state = "running" if run.id in followed or is_live_run_running(run) else "aborted"
        launches.append(run)
    from_logs = [run for run in launches if run.sources]
    for run in [*from_logs, *join_resumed(run for run in launches if not run.sources)]:
        run.failure = failure_of_stored_run(run)
        if run.has_steps:
            run.series |= common_rl_keys(run.series)  # an earlier release did not store them
            reading.runs.append(run)
        elif run.failure:
            run.state = run.failure.state
            reading.runs.append(run)
            reason = DIED_BEFORE_FIRST_STEP.say(cause=headline(run.failure))
            reading.passed_over.append(PassedOver(run.files[0], reason, serious=True))
        else:
            reading.passed_over.append(PassedOver(run.files[0], say("it holds no metric"), serious=True))
    return reading


def _known_from(runs: list[Run]) -> KnownRuns:
    """Hold the runs of run folders. Of two stores' records of one run, the one that goes further is kept."""
    known = KnownRuns()
    by_log_dir: dict[Path, set[str]] = defaultdict(set)
    for run in runs:
        told_apart = by_log_dir[run.files[0].absolute().parent.parent]  # by the imports into that store
        match = known.find(run, not_these=told_apart - {run.id}) if run.launches else None
        if match is None or match.relation is Relation.ALIKE or match.known.is_tracked:
            run.id = known.free_id(run)
        elif match.relation is Relation.BEHIND:
            continue
        else:
            run.id = match.known.run.id
        told_apart.add(run.id)
        known.hold(Known(run, ask_its_logs(run), is_read_alike=False, is_tracked=is_tracked(run)))
    return known


def _read_logs(paths: list[Path], options: JobOptions, on_read: OnRead, known: KnownRuns) -> Reading:
    """Return each run in the logs at `paths` once, and then those that are `known` already and have no logs there."""
    from_folders = {held.run for held in known.held.values()}
    with Scratch() as scratch:
        jobs, passed_over = find_jobs(paths, scratch)
        jobs, excluded = options.included(jobs)
        passed_over += excluded
        check_patterns_match(jobs, options.read)
        stepless = []
        for job in known.known_first(jobs):
            reading = ConfiguredReader(job, options, known, on_read).read()
            passed_over += reading.passed_over
            stepless += [run for run in reading.runs if not run.has_steps]
            trained = reading.trained
            passed_over += filter(None, [hold_from_logs(known, run, trained, from_folders) for run in trained])
    runs = sorted((held.run for held in known.held.values()), key=from_folders.__contains__)
    return Reading(runs + stepless, passed_over)


def hold_from_logs(
    known: KnownRuns, run: Run, beside: Sequence[Run] = (), from_folders: Collection[Run] = ()
) -> PassedOver | None:
    """Add a run as an import would store it. Return the log that turned out to be a copy, if one did."""
    found = known.identify(run, beside)
    run, match = found.run, found.match
    if match is None:
        run.notices += [KEPT_APART.say(name=found.resembled.run.name)] if found.resembled else []
        run.id = found.id
        known.hold(Known(run))
        return None
    other = match.known.run
    if match.known.is_tracked or run.fact(NUMBERED_ROWS):
        if run.failure and not other.failure and other.state != "finished":  # as when its process was killed
            other.state, other.error, other.failure = run.state, run.error, run.failure
        return None
    copy, original = run, other
    if not merge.adds_nothing(match, run):
        copy, original = other, run
        known.hold(Known(replace(merge.merged(match, run), id=other.id)))
    # A log's own experiment is no copy to warn of.
    return copy_of(copy.sources[0], original.sources[0]) if match.is_copy and other not in from_folders else None
