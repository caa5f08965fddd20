"""A job of log files while it is followed: which runs its logs show, and when each is stored."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from swanlab_ext.following.job import Discovery, FollowedJob
from swanlab_ext.following.life_cycle import DEAD_AFTER_S, STOPPED, Absence, Observation, advance, new_state
from swanlab_ext.following.progress import Progress, ProgressBar
from swanlab_ext.following.snapshot import Snapshot, count_points, observe
from swanlab_ext.following.watch import Place, Watch, Watchlist
from swanlab_ext.language import has_code, say
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.notices import DIED_BEFORE_FIRST_STEP, kind_of
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable
from swanlab_ext.reading.configured_reader import ConfiguredReader
from swanlab_ext.reading.job_reader import Reading
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source_text import stamps_of
from swanlab_ext.store.identity import TELLING_ROWS
from swanlab_ext.store.server.background import BackgroundUploader
from swanlab_ext.store.store import Store, Stored

_RETRY_S = 30  # of what has failed, or is costly and has given nothing
_LONGEST_RETRY_S = 3600
_LINGER_S = 600  # for which a job is kept in memory whose logs go on without a run that does
_WAIT_FOR_CALLBACK_S = 60  # for which a callback may keep its first rows in memory
_CHEAP_POINTS = 10_000  # a stored run with fewer is compared again at once
_BYTES_THAT_TELL = 2**20


@dataclass(eq=False)
class _TrainedSnapshot(Snapshot):
    """A run that has steps, and how far storing it has come. That passes from one reading's snapshot to the next."""

    identified_at: float = 0
    stepped_at: float = 0  # when its last row was written
    timed_step_s: float = 0  # as our own clock has seen its last rows come
    stored: Stored | None = None  # what the last `Store.put` gave
    ended_as: object = None  # its `_extent` when its end was stored
    retry_at: float = 0
    is_settled: bool = False  # as it was last read, it is stored, or known to be a copy of another job's run


class LogJob(FollowedJob):
    """Its runs are stored as experiments, unless they are copies of those that another job shows."""

    listed: Job

    def __init__(
        self,
        key: str,
        place: Place,
        discovery: Discovery,
        watchlist: Watchlist,
        store: Store,
        uploader: BackgroundUploader | None,
    ) -> None:
        super().__init__(key, place, discovery, watchlist)
        self._store = store
        self._uploader = uploader
        self._read_again_at: float | None = None
        self._unwatched_since: float | None = None
        self._forget_reading()

    @property
    def is_stored(self) -> bool:
        return not any(snapshot.stored and snapshot.stored.outcome.error for snapshot in self._trained)

    def abandon(self) -> None:
        for watch in self.watches:
            if watch.state.step is not None and not watch.state.end:
                message = say("{run}: its logs are gone, so it is stored as aborted.", run=watch.figures.name)
                self._watchlist.warn_once(message, (watch.id, "gone"))
                self._upload(self._store.abort(watch.id))

    def _forget_reading(self) -> None:
        self._reader: ConfiguredReader | None = None
        self._next_reader: ConfiguredReader | None = None  # of the logs as they are, once one was written over
        self._reading = Reading()
        self._trained: list[_TrainedSnapshot] = []
        self._stepless: list[Snapshot] = []
        self._bars: dict[Path, ProgressBar] = defaultdict(ProgressBar)  # by log
        self._by_launch: dict[tuple[str, str], _TrainedSnapshot] = {}  # by a launch's id and one of its sources

    @property
    def _logs(self) -> list[Path]:
        return [file for file in self.files if file not in self._hardware_files]

    def _rested_before(self) -> bool:
        """Its runs must also be stored still, with these flags. Then its files are not even opened."""
        known = super()._rested_before() and self._store.inputs(self.listed).recall()
        for outcome in known[0] if known else []:
            self._upload(Path(outcome.run_dir or "", f"run-{outcome.id}.swanlab"))
        return bool(known)

    def _read(self, changed: set[Path], now: float, is_over: bool) -> list[Snapshot]:
        written_at = self._changes.written_at(self._logs)
        is_retry_due = self._read_again_at is not None and now >= self._read_again_at
        is_due = changed or is_retry_due or self._reading.is_waiting or is_over
        # A last line without an end is read only in logs that nothing writes to any more.
        is_over = is_over or self.is_archived
        is_final = is_over or now - written_at > DEAD_AFTER_S
        if changed:
            for log in (source.parts[-1] for source in self.listed.sources if not source.is_event_file):
                if log in self._changes.stamps and (log in changed or log not in self._bars):
                    self._bars[log].read(log)
        if is_due:
            self._read_logs(is_final, now, is_over)
        if not (is_due and is_final) and (ending_logs := self._logs_of_endings(now)):
            self._read_logs(ending_logs, now, is_over)

        # A new log from which no step can be read raises no stall, and its owner should know that.
        is_unwatched = not self._trained and not self._stepless and written_at >= self._discovery.since
        self._unwatched_since = (self._unwatched_since or now) if is_unwatched else None
        if self._unwatched_since and now - self._unwatched_since >= _LINGER_S / 2:
            self._watchlist.warn_of_passed_over([entry for entry in self._reading.passed_over if entry.serious])
        return [*self._trained, *self._stepless]

    def _read_logs(self, final: bool | set[Path], now: float, is_over: bool) -> None:
        self._reader = self._reader or self._store.reader(self.listed)
        self._reader.job = self.listed
        reading = self._reader.read(final)
        if written_over := self._reader.written_over:
            # The earlier run stays in sight until the log has steps again. Then only the Store can tell whose they are.
            reader = self._next_reader = self._next_reader or self._store.reader(self.listed)
            reader.job = self.listed
            anew = reader.read(final)
            if any(written_over.intersection(run.files) for run in anew.trained):
                reading = anew
                self._reader, self._next_reader, self._by_launch = reader, None, {}
        self._reading = reading
        self._changes.note_read(self._clock())
        self._hardware_files = reading.hardware_files

        # Files that cannot be read are tried again, less often the longer that lasts.
        failures = (entry for entry in reading.passed_over if entry.failure)
        problems = [entry for entry in failures if not has_code(entry.reason, DIED_BEFORE_FIRST_STEP)]
        self._watchlist.warn_of_passed_over(problems)
        self._problem_since = (self._problem_since or now) if problems else None
        self._read_again_at = None
        if self._problem_since:
            wait_s = max(now - self._problem_since, self._watchlist.options.interval)
            self._read_again_at = now + min(wait_s, _LONGEST_RETRY_S if self.have_runs_ended else _RETRY_S)

        self._trained = self._snapshots_of(reading.trained, now, is_over)
        self._stepless = self._stepless_snapshots(is_over)

    def _snapshots_of(self, runs: list[Run], now: float, is_over: bool) -> list[_TrainedSnapshot]:
        """A run keeps the id that it had at the last reading. Of several that are one experiment, the latest counts."""
        by_id: dict[str, _TrainedSnapshot] = {}
        launch_of = {file: source.launch for source in self.listed.sources for file in source.parts}
        for run in runs:
            files = self._logs if self.is_archived else [file for file in run.files if file not in self._hardware_files]
            names = [(launch_id, source) for launch_id in run.launch_ids for source in run.sources]
            known = filter(None, map(self._by_launch.get, names))
            earlier = next((one for one in known if one.id not in by_id or one.run.launch_ids == run.launch_ids), None)
            written_at = self._changes.written_at(files)
            stepped_at, timed_step_s = (earlier.stepped_at, earlier.timed_step_s) if earlier else (written_at, 0)
            if earlier and (new_steps := run.last_step - earlier.run.last_step):
                stepped_at, timed_step_s = written_at, max((written_at - stepped_at) / new_steps, 0)
            progress = Progress() if run.is_superseded else self._progress_in(files)
            progress = replace(progress, step_s=progress.step_s or timed_step_s)
            seen = observe(run, self._changes.size(files), written_at, is_over or run.is_superseded, progress)
            if earlier:
                snapshot = replace(earlier, run=run, seen=seen, is_settled=False)
            else:
                snapshot = _TrainedSnapshot(self._id_of(run), run, seen, run.name, identified_at=now)
            snapshot.stepped_at, snapshot.timed_step_s = stepped_at, timed_step_s
            snapshot.name = snapshot.stored.outcome.name if snapshot.stored else run.name
            snapshot.files = files
            snapshot.start_ids = [encodable(launch_of[file]) for file in files if file in launch_of]
            self._by_launch.update(dict.fromkeys(names, snapshot))
            by_id[snapshot.id] = max(snapshot, by_id.get(snapshot.id, snapshot), key=lambda one: one.run.finished_at)
        return list(by_id.values())

    def _progress_in(self, files: list[Path]) -> Progress:
        """Return the progress of one run that writes these logs."""
        bars = [self._bars[file].progress for file in files if file in self._bars]
        step_s = max((bar.step_s for bar in bars), default=0)
        return Progress(sum(bar.count for bar in bars), step_s, any(bar.is_immediate for bar in bars))

    def _id_of(self, run: Run) -> str:
        if self._store.plan.dry_run:  # nothing is stored, so nothing tells two runs with one first row apart
            return f"{run.id} {run.sources[0]}"
        return self._store.id_of(run, self._reading.trained)

    def _stepless_snapshots(self, is_over: bool) -> list[Snapshot]:
        """A launch that is starting, or died so, has no experiment. It is known by the name that its logs share."""
        job, reading = self.listed, self._reading
        in_runs = {file for run in reading.trained for file in run.files}
        in_runs -= {file for snapshot in self._trained if self._has_bar_after_end(snapshot) for file in snapshot.files}
        with_only_a_bar = [log for log, bar in self._bars.items() if bar.progress.is_under_way and log not in in_runs]
        starting = [*reading.starting, *(log for log in with_only_a_bar if log in self._changes.stamps)]
        launches = [(job.shown(file), Run("", "")) for file in starting]
        launches += [(run.failure.file or "", run) for run in reading.runs if run.failure and not run.has_steps]
        source_of = {job.shown(file): source for source in job.sources for file in source.parts} if launches else {}
        by_launch = {}
        for file, run in launches:
            source = source_of.get(file)
            launch = source.launch if source else str(job.folder)
            files = [part for other in job.sources if other.launch == launch for part in other.parts] or job.files
            size, written_at = self._changes.size(files), self._changes.written_at(files)
            seen = observe(run, size, written_at, is_over, self._progress_in(files))
            if run.failure:
                seen = replace(seen, end_mark=_mark_of(run.failure))
            name = self._store.plan.options.given_to(job).get("name") or run.name
            name = name or (source.title if source and reading.runs else "") or job.name
            by_launch[launch] = Snapshot(encodable(job.shown(launch)), run, seen, name, files=files)
        return list(by_launch.values())

    def _has_bar_after_end(self, snapshot: _TrainedSnapshot) -> bool:
        """A launch that appends to a log, as under nohup, may show nothing but its bar for a long time."""
        watch = self._watchlist.find(snapshot.id)
        if watch is None or not watch.state.end or watch.state.end_mark != snapshot.seen.end_mark:
            return False
        return watch.state.progress not in (0, snapshot.seen.progress)

    def _logs_of_endings(self, now: float) -> set[Path]:
        """Return the logs of the runs that are about to be taken as ended."""
        files = set()
        for snapshot in [*self._trained, *self._stepless]:
            seen = snapshot.seen
            watch = self._watchlist.find(snapshot.id)
            state = watch.state if watch else new_state(seen)
            is_open = not state.end and not seen.is_over and (watch is None or watch.job == self.key)
            may_end = seen.end or state.phase == "stalled"
            if is_open and may_end and advance(state, seen, now, self._watchlist.limits)[0].end:
                files.update(snapshot.files)
        return files

    def _watch_of(self, snapshot: Snapshot, now: float) -> Watch:
        if not isinstance(snapshot, _TrainedSnapshot):
            self._follow_move(snapshot, now)
            return super()._watch_of(snapshot, now)
        # What was only a copy of another job's run may have become a run of its own.
        watch = self._watchlist.find(snapshot.id)
        if snapshot.identified_at < now and (watch is None or watch.job != self.key):
            is_check_due = not snapshot.is_settled and now >= snapshot.identified_at + _RETRY_S
            if watch is None or is_check_due or self._may_take(watch, snapshot):
                snapshot.id = self._id_of(snapshot.run)
                snapshot.identified_at = now
        watch = super()._watch_of(snapshot, now)
        if snapshot.identified_at == now:
            snapshot.is_settled = watch.job != self.key
        return watch

    def _follow_move(self, snapshot: Snapshot, now: float) -> None:
        """A launch without steps that was moved is known by its log's name, size and date, which a move keeps."""
        watchlist = self._watchlist
        log = max(snapshot.files, key=lambda file: file.name)
        stamp = self._changes.stamps.get(log)
        note = f"launch {log.name} {stamp and (stamp.size, stamp.modified_ns)}"
        earlier_id, earlier_log = watchlist.state.note(note, tuple[str, str]) or ("", "")
        is_new = watchlist.find(snapshot.id) is None and not self.is_archived
        if is_new and earlier_id and not Path(earlier_log).exists() and (earlier := watchlist.find(earlier_id)):
            watchlist.assign(earlier, self.key, snapshot.id)
        is_quiet = now - snapshot.seen.written_at >= watchlist.limits.quiet_s
        if is_quiet and (earlier_id, earlier_log) != (snapshot.id, str(log)):
            watchlist.state.set_note(note, [snapshot.id, str(log)])

    def _put(self, snapshot: Snapshot, watch: Watch, now: float, is_over: bool) -> None:
        if not isinstance(snapshot, _TrainedSnapshot):
            return
        state, _ = advance(watch.state, snapshot.seen, now, self._watchlist.limits)
        extent = _extent(snapshot.run) if state.end else None
        if state.is_behind or (extent and extent == snapshot.ended_as and not snapshot.retry_at):
            snapshot.is_settled = True
            is_due = False
        elif bool(extent) != bool(snapshot.ended_as):  # it has ended, or goes on after all
            is_due = True
        elif snapshot.retry_at:
            is_due = now >= snapshot.retry_at
        elif state.end:  # it is written whole each time, so lines after its end wait until the logs are quiet
            is_due = is_over or now - state.written_at >= self._watchlist.limits.quiet_s
        else:
            is_due = not snapshot.is_settled and not self._waits_for_callback(snapshot, now)
        if is_due:
            self._put_now(snapshot, watch, extent, now)
        if self._uploader and snapshot.stored and snapshot.stored.run_file:
            watch.link = self._uploader.link_of(snapshot.stored.run_file) or watch.link

    def _waits_for_callback(self, snapshot: _TrainedSnapshot, now: float) -> bool:
        """Tell whether to hold a new run back until its rows show whether a callback stores this training."""
        has_waited = now - snapshot.identified_at > _WAIT_FOR_CALLBACK_S
        if snapshot.stored or (has_waited and len(snapshot.run.training_steps) > TELLING_ROWS):
            return False
        return self._store.may_be_tracked(snapshot.run, self._reading.trained)

    def _put_now(self, snapshot: _TrainedSnapshot, watch: Watch, extent: object, now: float) -> None:
        """Store the run, as running if it has no `extent`. Pass on what that gives: warnings, a name and an id."""
        run = snapshot.run if extent else replace(snapshot.run, state="running")
        beside = [run if other is snapshot.run else other for other in self._reading.trained]
        snapshot.stored = stored = self._store.put(run, beside, is_followed=True)
        snapshot.ended_as = extent
        snapshot.is_settled = True
        outcome = stored.outcome
        is_passing = stored.is_behind and not extent  # a log that is being copied is soon whole again
        is_costly = is_passing and outcome.points > _CHEAP_POINTS  # each try reads the experiment back
        snapshot.retry_at = now + _RETRY_S if outcome.error or is_costly else 0
        for notice in [*run.notices, *([] if is_passing else stored.notices)]:
            self._watchlist.warn_once(say("{run}: {notice}.", run=outcome.name, notice=notice), kind_of(notice))
        if outcome.error:
            message = say("{run}: {error}", run=outcome.name, error=outcome.error)
            self._watchlist.warn_once(message, kind_of(outcome.error))
            return
        snapshot.name = outcome.name
        watch.figures = replace(watch.figures, name=outcome.name)
        if outcome.id != watch.id and not self._store.plan.dry_run:
            snapshot.id = outcome.id
            if self._watchlist.find(outcome.id) is None:  # else it has turned out to be a run that is known
                self._watchlist.assign(watch, self.key, outcome.id)
        self._upload(stored.run_file)

    def _note_unshown(self, watch: Watch, absence: Absence, shown: list[Watch], now: float) -> None:
        """A run is over whose log a new run has taken, which no follower saw happen."""
        state = watch.state
        is_taken = any(source in other.sources for other in shown for source in watch.sources)
        if is_taken and state.step is not None and not state.end:
            seen = Observation(state.step, state.size, state.written_at, state.restarts, logged_at=state.logged_at)
            seen = replace(seen, end="aborted", end_mark=STOPPED, is_over=True)
            name = watch.figures.name
            self._watchlist.advance(watch, Snapshot(watch.id, Run(name, ""), seen, name), self.place, now)
            self._upload(self._store.abort(watch.id))
        super()._note_unshown(watch, absence, shown, now)

    def _try_to_rest(self, now: float) -> bool:
        """A job that has no run, or was woken for nothing, lingers: it may be written again soon."""
        lingers = not self.is_archived and (self._was_woken or not self.watches)
        if lingers and now - self._changes.written_at(self._logs) < _LINGER_S:
            return False
        if self._problem_since or not self.is_stored or not all(snapshot.is_settled for snapshot in self._trained):
            return False
        outcomes = [snapshot.stored.outcome for snapshot in self._trained if snapshot.stored]
        is_whole = len(outcomes) == len(self._reading.trained) and stamps_of(self.files) == self._changes.stamps
        if is_whole and not self._store.plan.dry_run:
            self._store.inputs(self.listed).keep(outcomes, self._reading.passed_over)
        self._forget_reading()
        return True

    def _upload(self, run_file: Path | None) -> None:
        if self._uploader and run_file:
            self._uploader.wake(run_file)


def _extent(run: Run) -> object:
    """Return something that changes with all that would be stored, but for hardware samples."""
    last_line = run.console[-1][0] if run.console else 0
    return run.state, run.error, last_line, count_points(run), len(run.config), list(run.images), run.given


def _mark_of(failure: Failure) -> str:
    """Tell one death from the next with the same message: by the log up to the error, which has a clock or a pid."""
    lines = []
    with suppress(OSError), open(failure.file or "", "rb") as file:
        lines = file.read(_BYTES_THAT_TELL).split(b"\n")[: failure.line]
    return hashlib.sha256(b"\n".join([*lines, ascii((failure.line, failure.kind)).encode()])).hexdigest()[:16]
