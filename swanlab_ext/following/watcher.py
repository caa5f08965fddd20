"""The follower of `run --notify`: it follows the runs that one command opens, and the command until it has opened one.

It is a process of its own, so it sees a hang or a SIGKILL of the training. A callback tells it of each run folder
through a file that the environment names. Only the process of rank 0 opens a run, so only its node tells of it.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from swanlab_ext.following.alert import Alert
from swanlab_ext.following.callback_job import CallbackJob, launches_by_run
from swanlab_ext.following.follower import Follower
from swanlab_ext.following.job import Discovery, FollowedJob, Listed
from swanlab_ext.following.options import AlertOptions, FollowOptions
from swanlab_ext.following.progress import Progress
from swanlab_ext.following.snapshot import Snapshot, observe
from swanlab_ext.following.watch import Place, Watchlist
from swanlab_ext.following.watcher_start import WatchedCommand
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable
from swanlab_ext.store.live.writer_process import is_process_alive

# Apart from the followers' state: a team's follower of the same store must not silence one's own addresses.
_STATE_FOLDER = Path(".swanlab-ext", "watching")
_LONGEST_INTERVAL_S = 5
_LOOK_AT_COMMAND_S = 0.1
_RANK_VARIABLES = ("NODE_RANK", "GROUP_RANK", "RANK", "SLURM_PROCID", "VC_TASK_INDEX", "OMPI_COMM_WORLD_RANK")
_RANK_FLAG = re.compile(r"--(?:node|machine)[-_]rank[= ](\d+)")


def watch(command: WatchedCommand, on_alert: Callable[[Alert], None], warn: Callable[[str], None]) -> None:
    """Follow until the command has ended, and every run that it opened."""
    alerts = AlertOptions(**command.alerts)
    options = FollowOptions(alerts, interval=min(_LONGEST_INTERVAL_S, (alerts.stall_after or _LONGEST_INTERVAL_S) / 2))

    def is_over() -> bool:
        return not is_process_alive(command.process)

    def wait(seconds: float) -> bool:
        """Wake up when the command ends, since its container may not last much longer."""
        until = time.monotonic() + seconds
        was_over = is_over()
        while time.monotonic() < until and is_over() == was_over:
            time.sleep(_LOOK_AT_COMMAND_S)
        return False

    try:
        is_first = is_first_node(command.words, os.environ)
        while not is_first and not _run_files(command) and not is_over():
            wait(options.interval)
        if is_first or _run_files(command):  # only a node that may have something to tell opens the shared state
            watchlist = Watchlist(Path(command.log_dir) / _STATE_FOLDER, options, on_alert, warn)
            _CommandFollower(command, is_first, watchlist).run(wait, is_over)
    finally:
        Path(command.run_list).unlink(missing_ok=True)


def is_first_node(command: Sequence[str], variables: Mapping[str, str]) -> bool:
    """False if the command or its environment gives this node a rank other than 0."""
    ranks = _RANK_FLAG.findall(" ".join(command)) + [variables.get(name, "") for name in _RANK_VARIABLES]
    return not any(rank.isdecimal() and int(rank) for rank in ranks)


class _CommandFollower(Follower):
    """Its jobs are the command's runs. The command is one too, under the name of its list of runs."""

    def __init__(self, command: WatchedCommand, is_first: bool, watchlist: Watchlist) -> None:
        super().__init__(watchlist)
        self._command = command
        self._place = Place(encodable(os.getcwd()), command.name)
        # Until a run is opened, one watcher answers for all nodes that run this command with this store.
        self._shared_key = f"command {hashlib.sha256(ascii([os.getcwd(), command.words]).encode()).hexdigest()[:16]}"
        self._answers_for_start = is_first and not watchlist.state.claim([self._shared_key])

    def _list_jobs(self) -> dict[str, list[Path]]:
        start: dict[str, list[Path]] = {self._command.run_list: []} if self._answers_for_start else {}
        return start | launches_by_run(_run_files(self._command))

    def _new_job(self, key: str, listed: Listed) -> FollowedJob:
        if key == self._command.run_list:
            return _CommandJob(self._command, self._shared_key, self._place, self.watchlist)
        self.watchlist.state.set_note(self._shared_key, self._options.clock())
        return CallbackJob(key, self._place, Discovery(), self.watchlist, start_id=self._command.run_list)


class _CommandJob(FollowedJob):
    """Shows the command as a run without steps, until it has opened a run. So a hang or an end before that is told."""

    def __init__(self, command: WatchedCommand, shared_key: str, place: Place, watchlist: Watchlist) -> None:
        super().__init__(command.run_list, place, Discovery(), watchlist)
        self._command = command
        self._shared_key = shared_key
        self._was_over = False

    def _read(self, changed: set[Path], now: float, is_over: bool) -> list[Snapshot]:
        command = self._command
        # The other nodes' watchers get one more poll to say that they had a run.
        has_ended, self._was_over = self._was_over, is_over
        has_own_run = any(watch.job != self.key for watch in self._watchlist.by_id.values())
        opened_at = self._watchlist.state.note(self._shared_key, float) or 0
        has_run_elsewhere = opened_at >= command.started_at and not _run_files(command)
        if has_own_run or has_run_elsewhere:
            return []
        run = Run(command.name, "")
        seen = observe(run, size=0, written_at=command.started_at, is_over=has_ended, progress=Progress())
        return [Snapshot(self.key, run, seen, command.name, "command", is_process_alive=not is_over)]


def _run_files(command: WatchedCommand) -> list[Path]:
    folders: list[str] = []
    with suppress(OSError):
        folders = os.fsdecode(Path(command.run_list).read_bytes()).splitlines()
    return [file for folder in dict.fromkeys(folders) for file in Path(folder).glob("run-*.swanlab")]
