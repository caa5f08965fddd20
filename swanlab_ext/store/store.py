"""The Store finds the experiment that a run is, joins the run with what is stored of it, and writes the result."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from swanlab_ext.errors import SwanLabExtError, cause_of, ignoring_errors, show_traceback, text_of
from swanlab_ext.language import say
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.notices import some, with_hint
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.reading.configured_reader import ConfiguredReader
from swanlab_ext.reading.given import LABELS, Given
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.store import merge
from swanlab_ext.store.appender import Appender
from swanlab_ext.store.followed import seen_as_running
from swanlab_ext.store.identity import COMPARED_KEYS, Known, Match
from swanlab_ext.store.index import run_folder_names
from swanlab_ext.store.inputs import Inputs
from swanlab_ext.store.known_runs import KEPT_APART, Identified, KnownRuns, ask_its_logs
from swanlab_ext.store.liveness import doubt_failure, is_log_being_written
from swanlab_ext.store.logdir import LogDir
from swanlab_ext.store.outcome import TRACKED, UP_TO_DATE, RunOutcome
from swanlab_ext.store.plan import ImportPlan
from swanlab_ext.store.runfile.manifest import Manifest, id_in, point_digests, run_file_in, stem_of
from swanlab_ext.store.runfile.reader import read_run_file
from swanlab_ext.store.tracked_runs import TrackedRuns
from swanlab_ext.store.version import Version, read_by

WRITE_ERRORS = (OSError, sqlite3.Error, NotImplementedError)  # the last is of a file system without locks
_READ_ERRORS = (OSError, SwanLabExtError)  # a question passes over these, since storing the run will report them
_KNOWN_AT_THE_END = (f"{PREFIX}failure", f"{PREFIX}finished_at")


@dataclass
class Stored:
    """What became of a run that was given to `Store.put`."""

    outcome: RunOutcome  # of the last time that it was written whole
    is_behind: bool = False  # it adds nothing to its experiment, which was kept
    notices: list[str] = field(default_factory=list)  # what storing has to say, beyond the run's own notices
    appender: Appender | None = None  # while it is followed and goes on

    @property
    def run_file(self) -> Path | None:
        """What is to be uploaded. A callback's run is not ours to send."""
        if self.outcome.run_dir is None or self.outcome.status == TRACKED:
            return None
        return run_file_in(Path(self.outcome.run_dir), self.outcome.id)


@dataclass
class _InFolder(Known):
    """A known run that an import stored."""

    manifest: Manifest | None = None
    has_points: bool = True  # False if they are damaged, or were not read since the new run plainly has them all


class Store:
    """The experiments of the plan's store. In a dry run it writes nothing, but answers as if it had."""

    def __init__(self, plan: ImportPlan) -> None:
        self.plan = plan
        self.log_dir = LogDir(plan.log_dir, plan.mode == "local", writable=not plan.dry_run)
        self._known = KnownRuns(self._load)
        self._tracked = TrackedRuns(plan.log_dir, self._known)
        self._folders: dict[str, Path] = {}  # by id
        self._has_read_index = False
        self._going_on: dict[object, Stored] = {}  # the followed runs that need no new look, by their launches

    def put(self, run: Run, beside: Sequence[Run] = (), is_followed: bool = False) -> Stored:
        """Store the run, which is not changed. `beside` are the runs read with it. An error is given in the outcome.

        A followed run whose state is `running` is stored without an end, and by appending where that is enough.
        """
        launches = (*run.launch_ids, *run.sources, repr(run.given))
        earlier = self._going_on.pop(launches, None)
        goes_on = is_followed and run.state == "running"
        if goes_on:
            config = {key: value for key, value in run.config.items() if not key.startswith(_KNOWN_AT_THE_END)}
            run = replace(run, error="", failure=None, config=config)
        if goes_on and earlier and self._append(earlier, run):
            stored = replace(earlier, notices=[])
        else:
            stored = self._put_whole(run, beside, is_followed)
            stored.notices = [notice for notice in stored.outcome.warnings if notice not in run.notices]
        if goes_on and (stored.appender or stored.outcome.status == TRACKED):
            self._going_on[launches] = stored
        return stored

    def id_of(self, run: Run, beside: Sequence[Run] = ()) -> str:
        """Return the id that `put` would give the run now. Nothing is written, but a stored run may be read."""
        with ignoring_errors(*_READ_ERRORS):
            return self._find(run, beside, looks_for_callbacks=True).id
        return run.id

    def may_be_tracked(self, run: Run, beside: Sequence[Run] = ()) -> bool:
        """Tell whether the run has no experiment, and a callback's run may still turn out to be this training."""
        with ignoring_errors(*_READ_ERRORS):
            found = self._find(run, beside, looks_for_callbacks=True)
            if found.match is None:
                return self._tracked.is_any_starting or bool(found.resembled and found.resembled.is_tracked)
        return False

    def reader(self, job: Job, on_read: OnRead = None) -> ConfiguredReader:
        """Return a reader that gives the job's runs what was said of them, now or at an earlier import."""
        return ConfiguredReader(job, self.plan.options, self, on_read)

    def given_by_log(self, log: str) -> Given:
        if not self._has_read_index:
            self._catch_up()
        return self._known.given_by_log(log)

    def given_by_run(self, run: Run, beside: list[Run], said_now: Given) -> Given:
        with ignoring_errors(*_READ_ERRORS):
            self._catch_up()
            return self._known.given_by_run(run, beside, said_now)
        return {}

    def known_first(self, jobs: list[Job]) -> list[Job]:
        """Return the jobs in the order in which to store their runs."""
        self._catch_up()
        return self._known.known_first(jobs)

    def inputs(self, job: Job) -> Inputs:
        """Return the job's files as they are now, to recall or to keep what importing them gives."""
        return Inputs(self.log_dir, self.plan, job)

    def running(self) -> list[Manifest]:
        """Return the experiments that a follower has stored without an end."""
        folders = [folder for folder, keys in self.log_dir.index.all_entries().items() if keys.is_open]
        return list(filter(None, map(Manifest.load, folders)))

    def abort(self, id: str) -> Path | None:
        """End an experiment that is stored as running, when its logs are gone. Return its run file if it was."""
        return self._write_again(id, aborts=True)

    def prepare(self, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Clear up after killed imports, and write the runs of older formats again, whether they have logs or not."""
        if self.plan.dry_run:
            return
        self.log_dir.sweep()
        self._catch_up()
        older = self._known.in_older_format()
        for done, id in enumerate(older):
            progress(done, len(older))
            self._write_again(id, aborts=False)
        self._catch_up()

    def _write_again(self, id: str, aborts: bool) -> Path | None:
        """Write a stored run from its own folder: an open one if `aborts`, and else one that has ended."""
        with ignoring_errors(*WRITE_ERRORS, SwanLabExtError):
            folder = self._catch_up().get(id)
            if folder is None or self.plan.dry_run:
                return None
            self.log_dir.create()
            with self.log_dir.lock(id):
                earlier = Manifest.load(folder)
                run = earlier and earlier.is_open == aborts and _whole_run(folder, earlier)
                if not (earlier and run):
                    return None
                if aborts:
                    run.state = "aborted"
                    run.config |= run.dates()
                earlier.history = point_digests(run)
                Version.of_stored(run, earlier, {}).write(self.log_dir, folder, earlier, run, is_followed=aborts)
            return run_file_in(folder, id)
        return None

    # Finding the experiment

    def _catch_up(self) -> dict[str, Path]:
        """Take in what any process has stored since the last call. Return the run folders by their ids."""
        if not self._has_read_index:
            self._has_read_index = True
            self._folders = {id_in(name): self.log_dir.path / name for name in run_folder_names(self.log_dir.path)}
            entries = self.log_dir.index.all_entries()
            self._tracked.look()
        else:
            entries = self.log_dir.index.new_entries()
        for folder, keys in entries.items():
            self._folders[keys.id] = folder
            self._known.add(keys)
        return self._folders

    def _find(self, run: Run, beside: Sequence[Run], looks_for_callbacks: bool) -> Identified:
        folders = self._catch_up()
        if looks_for_callbacks:
            self._tracked.look()
        return self._known.identify(run, beside, lambda id: id in folders and Manifest.load(folders[id]) is not None)

    def _load(self, id: str, new: Run) -> Known | None:
        """Read an experiment that the new run may be."""
        if id in self._tracked:
            run = self._tracked.whole_run(id)
            return Known(run, is_tracked=True) if run else None
        folder = self._folders[id]
        manifest = Manifest.load(folder)
        if manifest is None:
            return None
        # The sizes, such as --devices, stand after a space. They change no loss and no time.
        is_read_alike = manifest.read_by.partition(" ")[0] == read_by(new.given).partition(" ")[0]
        has_same_logs = set(manifest.sources) <= set(new.sources) and set(manifest.launch_ids) <= set(new.launch_ids)
        is_current = manifest.given is not None and not manifest.is_open and manifest.is_whole(folder)
        if has_same_logs and is_current and manifest.is_extended_by(new):
            run = replace(new, id=id, name=manifest.name, given=manifest.given or {})
            return _InFolder(run, is_read_alike=is_read_alike, manifest=manifest, has_points=False)
        whole = _whole_run(folder, manifest)
        if whole and manifest.is_open:  # points were appended since the manifest was written
            manifest.history = point_digests(whole)
        sample = manifest.lineage
        series = {sample.key: Series.of(sample.steps or [0], sample.values or [np.nan], sample.steps or [0])}
        run = whole or Run(manifest.name, new.format, id, series, clock="file", launches=manifest.launches)
        run.given = run.given or manifest.given or {}
        return _InFolder(run, ask_its_logs(run), is_read_alike, False, manifest, whole is not None)

    def _names_of(self, ids: list[str]) -> list[str]:
        manifests = (Manifest.load(self._folders[id]) for id in ids if id in self._folders)
        return [manifest.name for manifest in manifests if manifest]

    @cached_property
    def _followed_elsewhere(self) -> set[str]:
        return seen_as_running(self.log_dir.path)

    # Storing

    def _append(self, stored: Stored, run: Run) -> bool:
        """Return whether appending was enough."""
        if stored.appender is None:
            return True  # a callback stores it
        with ignoring_errors(*WRITE_ERRORS), self.log_dir.lock(stored.outcome.id):  # writing it whole reports an error
            return stored.appender.append(run)
        return False

    def _put_whole(self, run: Run, beside: Sequence[Run], is_followed: bool) -> Stored:
        try:
            if self.plan.dry_run:
                return self._take(self._find(run, beside, is_followed), is_followed)
            self.log_dir.create()
            stem = run.id
            while True:
                with self.log_dir.lock(stem):
                    found = self._find(run, beside, is_followed)
                    if found.id in self._tracked or stem_of(found.id) == stem:
                        return self._take(found, is_followed)
                stem = stem_of(found.id)  # it is an experiment that began with another row: that one's lock counts
        except (*WRITE_ERRORS, SwanLabExtError) as error:
            show_traceback(error)
            return Stored(replace(RunOutcome.of(run), status="failed", error=why_not_written(error, self.plan.log_dir)))

    def _take(self, found: Identified, is_followed: bool) -> Stored:
        """Make the run the experiment that was found for it."""
        read, id, match = found.run, found.id, found.match
        run = replace(read.copy(), id=id)
        if read.failure and not is_followed and is_log_being_written(read, self._followed_elsewhere):
            doubt_failure(run)
        known = match.known if match and isinstance(match.known, _InFolder) else None
        earlier = known.manifest if known else None
        stored = known.run if known and known.has_points else None
        folder = self._folders.get(id) or self.log_dir.new_folder(run)
        if match and match.known.is_tracked:
            fact = say("A callback has stored this training already, so its logs are not stored again")
            notice = with_hint(fact, say("To store them all the same, give another --log-dir"))
            return _left_as_it_is(run, match.known.run.name, match.known.run.files[-1].parent, TRACKED, notice)
        if earlier and earlier.is_open and not is_followed and id in self._followed_elsewhere:
            if match and not match.is_copy:  # its copies may be further along than the follower is
                self._known.hold(_InFolder(merge.merged(match, run), manifest=earlier))
            notice = say("A follower is storing this run, so it is left to the follower")
            if run.given != earlier.given:
                notice = with_hint(notice, say("To give it other flags now, put them into swanlab-ext.yaml"))
            return _left_as_it_is(replace(run, state="running"), earlier.name, folder, UP_TO_DATE, notice)

        is_kept = False
        if match and stored:
            is_kept = merge.adds_nothing(match, run)
            if is_kept:
                run.notices += _why_kept(match, run, earlier)
            else:
                run = merge.merged(match, run, keeps_dates=_has_settled_dates(earlier, run))
        elif earlier and _has_settled_dates(earlier, run):
            run = run.shifted(earlier.started_at - run.started_at)
        if earlier and "name" not in run.given:
            run.name = earlier.name
        version = Version.of_read(run)
        outcome = version.outcome
        if found.resembled and run.state != "running":  # a running job's first rows say little, and soon tell it apart
            outcome.warnings = [*run.notices, KEPT_APART.say(name=found.resembled.run.name)]
        if earlier and (doubles := self._names_of(self._known.doubles_of(replace(read, id=id)))):
            notice = say("It also holds what was stored apart as {names}, which is kept", names=some(doubles))
            outcome.warnings = [*outcome.warnings, notice]

        if self.plan.dry_run:
            if not is_kept:
                compared = {key: points for key, points in run.series.items() if key in COMPARED_KEYS}
                self._known.hold(_InFolder(replace(run, series=compared, console=[], images={})))
            return Stored(outcome, is_kept)
        if stored and earlier and is_kept:  # it may still need another name, or a place in the dashboard
            flags = self.plan.options.flags  # what a team file says of a copy's place is not said of the run
            labels = {name: flags[name] for name in LABELS if name in flags}
            version = Version.of_stored(stored, earlier, labels, outcome)
        manifest = version.write(self.log_dir, folder, earlier, stored, is_followed)
        if manifest is None:
            return Stored(outcome, is_kept)
        self._going_on = {key: other for key, other in self._going_on.items() if other.outcome.id != id}
        appender = Appender(read, run, folder, manifest) if manifest.is_open and not is_kept else None
        return Stored(outcome, is_kept, appender=appender)


def why_not_written(error: Exception, log_dir: Path) -> str:
    """Return the message for an error that kept a run out of the store."""
    if isinstance(error, SwanLabExtError):
        return text_of(error)
    cause = cause_of(error)
    return say("Cannot write to {path} ({cause}). Fix that, and run the command again.", path=str(log_dir), cause=cause)


def _whole_run(folder: Path, manifest: Manifest) -> Run | None:
    """Return None if it is damaged: it is then written again from the logs, even from older ones."""
    with ignoring_errors(SwanLabExtError):
        if manifest.is_whole(folder):
            run = read_run_file(run_file_in(folder, manifest.id), everything=True)
            return run if run.has_steps else None
    return None


def _left_as_it_is(run: Run, name: str, folder: Path, status: str, notice: str) -> Stored:
    return Stored(replace(RunOutcome.of(run), name=name, status=status, run_dir=str(folder), warnings=[notice]))


def _why_kept(match: Match, run: Run, earlier: Manifest | None) -> list[str]:
    stored = match.known.run
    if not match.is_copy or run.last_step != stored.last_step:
        last = stored.last_step
        return [say("These logs are older than the experiment, which goes to step {step:,} and is kept", step=last)]
    if earlier and not earlier.is_extended_by(run):
        return [say("These logs are a copy of {original}, whose values are kept", original=stored.sources[0])]
    return []


def _has_settled_dates(earlier: Manifest | None, run: Run) -> bool:
    """Tell whether the dates that a file's own date once gave must stay. Those of a followed run settle at its end."""
    if earlier is None or not earlier.clock == run.clock == "file":
        return False
    return not earlier.is_open or run.state == "running"
