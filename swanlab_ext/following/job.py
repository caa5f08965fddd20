"""One poll of one job, of any kind: look at its files, read them, and store and advance each run that they show."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from swanlab_ext.analysis.figures.timeline import STALL_S
from swanlab_ext.following.findings import FindingChecks
from swanlab_ext.following.life_cycle import Absence, new_state, old_state
from swanlab_ext.following.snapshot import Snapshot
from swanlab_ext.following.watch import Place, Watch, Watchlist
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source_text import Stamp, stamps_of

CLOCK_SKEW_S = 60  # between a file server and this machine
_LONGEST_ZONE_ERROR_S = 26 * 3600  # of a log's clock that is read in the wrong time zone

Listed = Job | list[Path]  # a job of logs, or the run files of a callback's run


@dataclass(frozen=True)
class Discovery:
    """How a job was found, which decides what in its logs is too old for an alert."""

    since: float = 0  # when its path was first followed into this store, by any follower
    was_there_at_start: bool = False  # of this follower
    is_first_follower: bool = False


class FileChanges:
    """When each of a job's files was last written."""

    def __init__(self, discovery: Discovery) -> None:
        self.stamps: dict[Path, Stamp] = {}
        self._discovery = discovery
        self._written_at: dict[Path, float] = {}
        self._just_written: set[Path] = set()  # between the last two looks

    def look(self, files: list[Path], now: float) -> set[Path]:
        """Return the files that have changed, come or gone."""
        earlier, self.stamps = self.stamps, stamps_of(files)
        changed = {file for file, stamp in self.stamps.items() if earlier.get(file) != stamp}
        self._just_written = changed if earlier else set()
        for file in changed:
            # Our own clock is trusted before a file's date, wherever we saw the file come.
            modified_at = min(self.stamps[file].modified_ns / 1e9, now)
            is_old = self._discovery.was_there_at_start or modified_at < self._discovery.since - CLOCK_SKEW_S
            self._written_at[file] = modified_at if is_old and not earlier else now
        return changed | (earlier.keys() - self.stamps.keys())

    def note_read(self, now: float) -> None:
        """If a mount has held up the look or the reading, what was read may be much newer than the look."""
        self._written_at.update(dict.fromkeys(self._just_written, now))

    def size(self, files: Iterable[Path]) -> int:
        return sum(self.stamps[file].size for file in files if file in self.stamps)

    def written_at(self, files: Iterable[Path]) -> float:
        return max((self._written_at.get(file, 0) for file in files), default=0)

    def digest(self) -> str:
        """It stays the same, also over a new mount, for as long as no file changes."""
        dates = sorted((file.name, stamp.size, stamp.modified_ns) for file, stamp in self.stamps.items())
        return hashlib.sha256(ascii(dates).encode()).hexdigest()[:32]


class FollowedJob(ABC):
    """Files that are read together. Once all its runs have ended it rests: it holds no reader and no run."""

    def __init__(self, key: str, place: Place, discovery: Discovery, watchlist: Watchlist) -> None:
        self.key = key
        self.place = place
        self.listed: Listed = []
        self.files: list[Path] = []
        self.polled_at: float | None = None  # jobs take turns by this
        self.is_resting = False
        self._discovery = discovery
        self._watchlist = watchlist
        self._clock = watchlist.options.clock
        self._changes = FileChanges(discovery)
        self._hardware_files: set[Path] = set()  # a sampler goes on, whatever became of the job
        self._failing_since: float | None = None  # of polls that end with an error
        self._problem_since: float | None = None  # of a file that the reader cannot use
        self._has_history = discovery.was_there_at_start and discovery.is_first_follower
        self._was_woken = False

    @property
    def is_archived(self) -> bool:
        return isinstance(self.listed, Job) and self.listed.origin is not None

    @property
    def unreadable_since(self) -> float | None:
        return self._failing_since or self._problem_since

    @property
    def watches(self) -> list[Watch]:
        return self._watchlist.of_job(self.key)

    @property
    def have_runs_ended(self) -> bool:
        return all(watch.state.phase in ("ended", "gone") and not watch.state.doubt_since for watch in self.watches)

    def relist(self, listed: Listed) -> None:
        """Take the newest listing of the job. If it has other files, it is the next to be polled."""
        if listed != self.listed:
            self.listed = listed
            self.files = listed.files if isinstance(listed, Job) else listed
            self.polled_at = None if self.polled_at is None else 0

    def poll(self, is_over: bool) -> None:
        """`is_over`: nothing more will be written, whatever the logs say.

        One job's trouble stops no other. If it lasts, its runs are told as stalls whose logs cannot be read.
        """
        self.polled_at = time.monotonic()
        try:
            self._poll(is_over)
            self._failing_since = None
        except Exception as error:
            self._watchlist.warn_of_error(self.place.path, error)
            self._failing_since = self._failing_since or self._clock()
            self.is_resting = False
            self.read_again()
            self.note_absence(Absence.UNREACHABLE)

    def read_again(self) -> None:
        """Have the next poll look at all files, as the first did."""
        self._changes.stamps = {}

    def note_absence(self, absence: Absence) -> None:
        for watch in self.watches:
            self._watchlist.note_absence(watch, absence, self.place, self._clock())

    def abandon(self) -> None:
        """Its files are gone for good. A job that stores runs ends those that are still open."""
        self.files = []

    def _poll(self, is_over: bool) -> None:
        now = self._clock()
        is_first_poll = not self._changes.stamps
        changed = self._changes.look(self.files, now)
        if is_first_poll:
            self.is_resting = self._rested_before()
        elif self.is_resting and changed - self._hardware_files:
            self.is_resting = False
            self._was_woken = True
        if self.is_resting:
            self._has_history = False
            return

        snapshots = self._read(changed, now, is_over)
        shown_ids = {snapshot.id for snapshot in snapshots or []}
        shown = []
        for snapshot in snapshots or []:
            watch = self._watch_of(snapshot, now)
            if watch.job != self.key:
                continue  # only a copy
            for start_id in snapshot.start_ids:
                start = self._watchlist.by_id.get(start_id)
                if start and start.has_stalled_before_first_step and start.id not in shown_ids:
                    watch.state = replace(watch.state, told=start.state.told)  # so its first step is a recovery
            self._put(snapshot, watch, now, is_over)  # first, since an alert has the experiment's name and link
            self._watchlist.advance(watch, snapshot, self.place, now)
            shown.append(watch)
        absence = Absence.UNREACHABLE if snapshots is None or self._problem_since else Absence.GONE
        for watch in set(self.watches).difference(shown):
            self._note_unshown(watch, absence, shown, now)
        self._has_history = self._has_history and snapshots is None

        if not self.have_runs_ended:
            self._was_woken = False
        elif self._try_to_rest(now):
            self.is_resting = True
            self._watchlist.state.set_note(f"rests {self.key}", self._changes.digest())
            for watch in self.watches:
                watch.snapshot = None

    @abstractmethod
    def _read(self, changed: set[Path], now: float, is_over: bool) -> Sequence[Snapshot] | None:
        """Return the job's runs, or None if they cannot be read. A run that has not changed keeps its snapshot."""

    def _put(self, snapshot: Snapshot, watch: Watch, now: float, is_over: bool) -> None:
        """Bring the run's experiment up to date, and give the watch its link."""
        watch.link = snapshot.run.fact("url") or watch.link

    def _note_unshown(self, watch: Watch, absence: Absence, shown: list[Watch], now: float) -> None:
        """Advance a run that the job's files no longer show."""
        self._watchlist.note_absence(watch, absence, self.place, now)

    def _try_to_rest(self, now: float) -> bool:
        """All runs have ended. If nothing is left to do, free what was read and return True."""
        return False

    def _rested_before(self) -> bool:
        """Tell whether an earlier follower saw this job end, and nothing has changed since."""
        has_lost_run = any(watch.state.phase == "gone" and watch.state.step is not None for watch in self.watches)
        is_unchanged = self._watchlist.state.note(f"rests {self.key}", str) == self._changes.digest()
        return is_unchanged and self.have_runs_ended and not has_lost_run

    def _watch_of(self, snapshot: Snapshot, now: float) -> Watch:
        """Return the run's watch. It is given to this job, unless that shows only a copy of the run."""
        seen = snapshot.seen
        watch = self._watchlist.find(snapshot.id)
        if watch is None:
            state = new_state(seen)
            findings = FindingChecks()
            if self.is_archived or self._has_history or seen.written_at < self._discovery.since:
                since = 0 if snapshot.id in self._watchlist.left_running else self._discovery.since
                state = old_state(seen, now + CLOCK_SKEW_S if self.is_archived else since)
                run = snapshot.run
                is_silent = since - seen.written_at > STALL_S
                if is_silent and run.has_steps and run.clock != "file":  # a copy of an old log has a new date
                    written_at = min(seen.written_at, run.finished_at + _LONGEST_ZONE_ERROR_S)
                    state = replace(state, moved_at=written_at, written_at=written_at)
                findings.old_until = -1 if seen.step is None else seen.step
            watch = Watch(state, snapshot.status(), findings)
            self._watchlist.assign(watch, self.key, snapshot.id)
        elif watch.job != self.key and self._may_take(watch, snapshot):
            if self._is_shown(watch):  # by a second record, which may count launches and time in its own way
                watch.state = replace(watch.state, restarts=seen.restarts, logged_at=None)
            self._watchlist.assign(watch, self.key, watch.id)
        return watch

    def _may_take(self, watch: Watch, snapshot: Snapshot) -> bool:
        return not self._is_shown(watch) or watch.is_overtaken_by(snapshot.seen)

    def _is_shown(self, watch: Watch) -> bool:
        return watch.job in self._watchlist.present_jobs and watch.state.phase != "gone"
