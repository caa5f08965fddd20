"""Keep a server up to date with run folders that grow. The folders are the queue, so an outage costs no memory."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from swanlab_ext.errors import show_traceback, text_of
from swanlab_ext.language import changed, has_code, say
from swanlab_ext.store.server.claim import SENT_APART, SERVER_HAS_MORE
from swanlab_ext.store.server.connection import HURRIED_S, Connection, UploadError
from swanlab_ext.store.server.destination import Destination
from swanlab_ext.store.server.transfer import Transfer

HEARTBEAT_S = 300.0
FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60
_TIMEOUT_OF_500_S = 5  # for which one experiment may hold up the others
_OUTAGE, _ONE_RUN = "outage", "one run"


@dataclass
class _QueuedRun:
    """A run that has something to send, or whose experiment is running."""

    transfer: Transfer
    due_at: float  # when it is sent next. The run that has been due longest goes first, so that none starves.
    heartbeat_at: float
    has_changed: bool = True  # since its last try began
    pause_s: float = 0  # after its last try, if that failed
    failure: str | None = None  # _OUTAGE or _ONE_RUN


class BackgroundUploader:
    """Sends runs in a thread. One that fails is tried again after ever longer pauses."""

    def __init__(self, timeout: float, destination: Destination, warn: Callable[[str], None]) -> None:
        self._connection = Connection(timeout)
        self._destination = destination
        self._warn = warn
        self._links: dict[Path, str] = {}
        self._warned_of: set[str] = set()  # kinds of failure, since the server last caught up
        self._said: set[str] = set()
        self._changed = threading.Condition()  # guards the rest
        self._runs: dict[Path, _QueuedRun] = {}
        self._sending: Path | None = None
        self._outage_pause_s = 0.0
        self._paused_until = 0.0
        self._last_tries: set[Path] = set()  # the runs that `finish` waits for
        self._is_finished = False
        threading.Thread(target=self._work, name="upload", daemon=True).start()

    def wake(self, run_file: Path) -> None:
        """Say that this run has changed."""
        with self._changed:
            now = time.monotonic()
            transfer = Transfer(self._connection, run_file, self._destination)
            run = self._runs.setdefault(run_file, _QueuedRun(transfer, now, now + HEARTBEAT_S))
            run.has_changed = True
            if not run.pause_s:
                run.due_at = min(run.due_at, now)
            self._changed.notify_all()

    def link_of(self, run_file: Path) -> str | None:
        """Return the page of the run's experiment, once that has been opened."""
        return self._links.get(run_file)

    def finish(self, seconds: float | None) -> list[Path]:
        """Give each run one more try, and stop. Return those that did not arrive whole."""
        with self._changed:
            if not self._is_finished:
                self._last_tries = {file for file, run in self._runs.items() if run.has_changed or run.pause_s}
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._last_tries and self._sending is None, seconds)
            self._is_finished = True
            self._changed.notify_all()
            return [file for file, run in self._runs.items() if run.has_changed or run.pause_s or file == self._sending]

    def _work(self) -> None:
        while file := self._wait_for_a_run():
            run = self._runs[file]
            error = self._send(file, run)
            with self._changed:
                message = self._note_failure(file, run, error) if error else self._note_success(file, run)
            if message:
                self._warn(message)
            with self._changed:
                self._sending = None
                self._changed.notify_all()

    def _wait_for_a_run(self) -> Path | None:
        """Return the next run to send, or None after `finish`."""
        with self._changed:
            while not self._is_finished:
                if self._last_tries:
                    file, wait_s = min(self._last_tries, key=lambda file: self._runs[file].pause_s), 0.0
                elif self._runs:
                    file = min(self._runs, key=lambda file: self._runs[file].due_at)
                    wait_s = max(self._runs[file].due_at, self._paused_until) - time.monotonic()
                else:
                    wait_s = HEARTBEAT_S
                if wait_s <= 0:
                    self._runs[file].has_changed = False
                    self._last_tries.discard(file)
                    self._sending = file
                    return file
                self._changed.wait(wait_s)
        return None

    def _send(self, file: Path, run: _QueuedRun) -> Exception | None:
        needs_heartbeat = time.monotonic() >= run.heartbeat_at
        if needs_heartbeat:
            run.heartbeat_at = time.monotonic() + HEARTBEAT_S
        self._connection.timeout_of_500 = HURRIED_S if self._warned_of else _TIMEOUT_OF_500_S
        try:
            for notice in run.transfer.send(with_heartbeat=needs_heartbeat).notices:
                if (has_code(notice, SENT_APART) or has_code(notice, SERVER_HAS_MORE)) and notice not in self._said:
                    self._said.add(notice)
                    self._warn(say("{name}: {notice}.", name=file.parent.name, notice=notice))
        except Exception as error:  # nothing may end this thread
            show_traceback(error)
            return error
        finally:
            if run.transfer.link:
                self._links[file] = run.transfer.link
        return None

    def _note_success(self, file: Path, run: _QueuedRun) -> str | None:
        """Return what to tell the user. A run that had failed has been opened again, so the server did answer."""
        run.due_at = time.monotonic() if run.has_changed else run.heartbeat_at
        run.pause_s = self._outage_pause_s = 0
        run.failure = None
        if not run.has_changed and not run.transfer.is_open:
            del self._runs[file]
        was_warned = bool(self._warned_of)
        failures = {other.failure for other in self._runs.values() if other.failure}
        if _OUTAGE not in failures:
            self._warned_of.discard(_OUTAGE)  # while one run stays refused, a later outage is news
        if was_warned and not failures:
            self._warned_of.clear()
            return say("The server has caught up.")
        return None

    def _note_failure(self, file: Path, run: _QueuedRun, error: Exception) -> str | None:
        """Return what to tell the user."""
        has_failed_before = bool(run.pause_s)
        run.pause_s = _longer(run.pause_s)
        run.due_at = time.monotonic() + run.pause_s
        if isinstance(error, FileNotFoundError):  # its folder is being replaced, or was removed
            if has_failed_before and not file.parent.exists():
                del self._runs[file]
                self._last_tries.discard(file)
            return None
        run.failure = _OUTAGE if isinstance(error, UploadError) and error.is_general else _ONE_RUN
        if run.failure == _OUTAGE:
            self._outage_pause_s = _longer(self._outage_pause_s)
            self._paused_until = time.monotonic() + self._outage_pause_s
            self._last_tries.clear()
        if run.failure in self._warned_of:
            return None
        self._warned_of.add(run.failure)
        cause = changed(text_of(error), self._connection.without_key)
        if run.failure == _OUTAGE:
            return say("Cannot upload: {cause} The runs are stored here, and are sent when that passes.", cause=cause)
        return say(
            "Cannot upload {folder}: {cause} It is stored here, and is tried again. Other runs are still sent.",
            folder=file.parent.name,
            cause=cause,
        )


def _longer(pause_s: float) -> float:
    return min(max(2 * pause_s, FIRST_RETRY_S), _LONGEST_RETRY_S)
