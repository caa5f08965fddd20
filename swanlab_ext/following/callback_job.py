"""The run folders that a callback writes for one run. It is stored already, so it only raises alerts."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, show_traceback, text_of
from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.following.job import Discovery, FollowedJob
from swanlab_ext.following.life_cycle import STOPPED
from swanlab_ext.following.progress import Progress, progress_of_callback
from swanlab_ext.following.snapshot import Snapshot, count_points, observe
from swanlab_ext.following.watch import Place, Watchlist
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.store.live.writer_process import is_process_alive
from swanlab_ext.store.logdir import id_in
from swanlab_ext.store.runfile.reader import RunFileReader, is_tracked, join_resumed

_OPENING_S = 600  # in which a new run file may be empty, and its config may not yet say whose it is
_TRAINING_KEYS = (metrics.LOSS, metrics.REWARD, metrics.STEP_TIME, metrics.NONFINITE)


def launches_by_run(run_files: Iterable[Path]) -> dict[str, list[Path]]:
    """Group run files under a key for each run, oldest first: each launch of a resumed run has a folder of its own."""
    launches: dict[str, list[Path]] = {}
    for file in sorted(run_files):
        launches.setdefault(str(file.parent.with_name(id_in(file.parent.name))), []).append(file)
    return launches


class _Launch:
    """One run folder, and the process that writes it."""

    def __init__(self, run_file: Path) -> None:
        self.reader = RunFileReader(run_file)
        self.run = self.reader.read()
        self.is_alive: bool | None = None
        self.was_seen_alive = False
        self.progress = Progress()
        self.progress_at = 0.0  # when that last changed
        self.snapshot: Snapshot | None = None  # until the launch is read again

    @property
    def has_trained(self) -> bool:
        return any(key in self.run.series for key in _TRAINING_KEYS)

    def refresh(self, has_changed: bool, now: float, is_over: bool) -> None:
        """Look at the process before the file: a process that ends well writes its final state first."""
        is_alive = None if self.reader.has_ended else is_process_alive(self.run.config)
        if is_over and not is_alive:
            is_alive = False
        # A container with this host's name hides its processes, so one that was never seen may still train.
        self.was_seen_alive = self.was_seen_alive or bool(is_alive) or is_over
        if has_changed or is_alive != self.is_alive:
            self.run = self.reader.read()
            self.is_alive = is_alive
            self.snapshot = None
        progress = Progress() if self.reader.has_ended else progress_of_callback(self.reader.path.parent)
        if progress.count and progress != self.progress:
            self.progress_at = now if self.progress.count else min(progress.count / 1000, now)
            self.progress = progress
            self.snapshot = None


class CallbackJob(FollowedJob):
    """The launches of one callback's run. As with logs, a last launch that has no step yet is a run of its own."""

    def __init__(self, key: str, place: Place, discovery: Discovery, watchlist: Watchlist, start_id: str = "") -> None:
        """`start_id` is that of the command which opened the run, if it is watched."""
        super().__init__(key, place, discovery, watchlist)
        self._start_id = start_id
        self._launches: dict[Path, _Launch] = {}
        self._is_opening = False

    def _read(self, changed: set[Path], now: float, is_over: bool) -> list[Snapshot] | None:
        self._is_opening = now - self._changes.written_at(self.files) < _OPENING_S
        try:
            for file in self.files:
                if file not in self._launches:
                    self._launches[file] = _Launch(file)
                self._launches[file].refresh(file in changed or self._problem_since is not None, now, is_over)
        except (OSError, SwanLabExtError) as error:
            show_traceback(error)
            if not self._is_opening or self.files[-1] in self._launches:
                self._problem_since = self._problem_since or now
                self._watchlist.warn_once(say("A run folder is left out for now: {reason}", reason=text_of(error)))
            return None
        self._problem_since = None
        self._changes.note_read(self._clock())

        launches = [self._launches[file] for file in self.files]
        last = launches[-1]
        if not is_tracked(last.run):
            return None  # it is another program's, or its config is not written yet
        self._is_opening = False
        self.place = replace(self.place, path=last.run.fact("output_dir") or self.place.path)
        trained = [launch for launch in launches if launch.has_trained]
        snapshots = [self._snapshot(last.run.id, trained[-1], trained)] if trained else []
        has_only_evaluated = bool(trained) and last.run.state == "finished"
        if not last.has_trained and not has_only_evaluated:
            snapshots.append(self._snapshot(str(last.reader.path), last, []))
        return snapshots

    def _snapshot(self, id: str, launch: _Launch, trained: list[_Launch]) -> Snapshot:
        """`trained` are the launches whose steps make the run, which ends as `launch` does."""
        if launch.snapshot:
            return launch.snapshot
        # Joining changes the runs, and ours must stay as they were read.
        joined = join_resumed([replace(each.run, series=dict(each.run.series)) for each in trained])
        run = replace(launch.run, series=joined[-1].series if joined else {})
        run.failure = failure_of_stored_run(run)
        has_ended = launch.reader.has_ended
        size = count_points(run if trained else launch.run) + len(trained)
        written_at = max(self._changes.written_at([launch.reader.path]), launch.progress_at)
        seen = observe(run, size, written_at, has_ended, launch.progress)
        seen = replace(seen, restarts=max(len(trained) - 1, 0))
        is_alive = None if has_ended else launch.is_alive
        if is_alive is False:
            seen = replace(seen, end="aborted", end_mark=STOPPED, is_over=launch.was_seen_alive)
        start_ids = [self._start_id, *map(str, self.files)]
        launch.snapshot = Snapshot(id, run, seen, run.name, "callback", start_ids=start_ids, is_process_alive=is_alive)
        return launch.snapshot

    def _try_to_rest(self, now: float) -> bool:
        if not self._is_opening:
            self._launches = {}
        return not self._is_opening
