"""Keep a server up to date with run folders that grow. The folders are the queue, so an outage costs no memory."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from swanlab_ext.errors import show_traceback, text_of
from swanlab_ext.language import changed, has_code, say
from swanlab_ext.store.server.claim import SENT_APART, SERVER_HAS_MORE
from swanlab_ext.store.server.connection import HURRIED_S, Connection, UploadError
from swanlab_ext.store.server.transfer import Destination, Transfer

HEARTBEAT_S = 300.0
FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60
_TIMEOUT_OF_500_S = 5  # for which one experiment may hold up the others
_TICK_S = 0.1
_OUTAGE, _ONE_RUN = "outage", "one run"


@dataclass
class _QueuedRun:
    """How far one run's upload has come. Only `changes` is set outside the sending thread."""

    file: Path
    changes: int = 0
    sent_changes: int = 0
    transfer: Transfer | None = None  # while its experiment is open
    link: str | None = None
    heartbeat_at: float = math.inf
    pause_s: float = 0  # after its last try, if that failed
    retry_at: float = 0
    failure: str | None = None  # _OUTAGE or _ONE_RUN

    @property
    def is_unsent(self) -> bool:
        return self.changes != self.sent_changes or self.pause_s > 0

    def is_due(self, now: float) -> bool:
        return now >= self.retry_at if self.is_unsent else now >= self.heartbeat_at


class BackgroundUploader:
    """Sends runs in a thread, each in its turn. One that fails is tried again after ever longer pauses."""

    def __init__(self, timeout: float, warn: Callable[[str], None]) -> None:
        self._connection = Connection(timeout)
        self._warn = warn
        self._warned_of: set[str] = set()  # kinds of failure, since the server last caught up
        self._said: set[str] = set()
        self._runs: dict[Path, _QueuedRun] = {}
        self._is_finishing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="upload", daemon=True)
        self._thread.start()

    def wake(self, run_file: Path) -> None:
        """Say that this run has changed."""
        self._runs.setdefault(run_file, _QueuedRun(run_file)).changes += 1

    def link_of(self, run_file: Path) -> str | None:
        """Return the page of the run's experiment, once that has been opened."""
        return self._runs[run_file].link if run_file in self._runs else None

    def finish(self, seconds: float | None) -> list[Path]:
        """Give each run one more try, and stop. Return those that did not arrive whole."""
        self._is_finishing.set()
        self._thread.join(seconds)
        return [file for file, run in self._runs.items() if run.is_unsent]

    def _work(self) -> None:
        outage_pause_s = 0.0
        is_last_round = False
        while not is_last_round:
            is_last_round = self._is_finishing.wait(_TICK_S)
            now = time.monotonic()
            due = [run for run in self._runs.copy().values() if (run.is_unsent if is_last_round else run.is_due(now))]
            for run in sorted(due, key=lambda run: run.pause_s):
                self._send(run)
                outage_pause_s = _longer(outage_pause_s) if run.failure == _OUTAGE else 0
                if outage_pause_s and self._is_finishing.is_set():
                    return
                self._is_finishing.wait(outage_pause_s)

    def _send(self, run: _QueuedRun) -> None:
        changes, now = run.changes, time.monotonic()
        transfer = run.transfer or Transfer(self._connection, run.file, Destination())
        self._connection.timeout_of_500 = HURRIED_S if self._warned_of else _TIMEOUT_OF_500_S
        needs_heartbeat = now >= run.heartbeat_at
        try:
            sent = transfer.send(with_heartbeat=needs_heartbeat)
        except Exception as error:  # nothing may end this thread
            show_traceback(error)
            self._note_failure(run, error)
            return
        finally:
            run.link = transfer.link or run.link
        if needs_heartbeat or not run.transfer or not transfer.is_open:
            run.heartbeat_at = now + HEARTBEAT_S if transfer.is_open else math.inf
        run.transfer = transfer if transfer.is_open else None
        run.sent_changes, run.pause_s, run.failure = changes, 0, None

        if sent.project_url and sent.project_url not in self._said:
            self._said.add(sent.project_url)
            self._warn(say("To see them: {url}", url=sent.project_url))
        for notice in sent.notices:
            if (has_code(notice, SENT_APART) or has_code(notice, SERVER_HAS_MORE)) and notice not in self._said:
                self._said.add(notice)
                self._warn(say("{name}: {notice}.", name=run.file.parent.name, notice=notice))
        if self._warned_of:
            failures = {other.failure for other in self._runs.copy().values() if other.failure}
            if not failures:
                self._warned_of.clear()
                self._warn(say("The server has caught up."))
            elif _OUTAGE not in failures:
                self._warned_of.discard(_OUTAGE)  # while one run stays refused, a later outage is news

    def _note_failure(self, run: _QueuedRun, error: Exception) -> None:
        if isinstance(error, FileNotFoundError) and run.pause_s and not run.file.parent.exists():
            self._runs[run.file] = _QueuedRun(run.file)  # it was removed, and is not only being replaced
            return
        run.pause_s = _longer(run.pause_s)
        run.retry_at = time.monotonic() + run.pause_s
        if isinstance(error, FileNotFoundError):
            return
        run.failure = _OUTAGE if isinstance(error, UploadError) and error.is_general else _ONE_RUN
        if run.failure in self._warned_of:
            return
        self._warned_of.add(run.failure)
        cause = changed(text_of(error), self._connection.without_key)
        message = say("Cannot upload: {cause} The runs are stored here, and are sent when that passes.", cause=cause)
        if run.failure == _ONE_RUN:
            message = say(
                "Cannot upload {folder}: {cause} It is stored here, and is tried again. Other runs are still sent.",
                folder=run.file.parent.name,
                cause=cause,
            )
        self._warn(message)


def _longer(pause_s: float) -> float:
    return min(max(2 * pause_s, FIRST_RETRY_S), _LONGEST_RETRY_S)
