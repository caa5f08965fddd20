"""Keep a server up to date with run folders that grow. The folders are the queue, so an outage costs no memory."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from swanlab_ext.store.server.connection import Connection, UploadError
from swanlab_ext.store.server.destination import Destination
from swanlab_ext.store.server.sender import Sender

_HEARTBEAT_S = 300
_RETRY_S = 5


class BackgroundUploader:
    def __init__(self, timeout: float, destination: Destination, warn: Callable[[str], None]) -> None:
        self._connection, self._destination, self._warn = Connection(timeout), destination, warn
        self._senders: dict[Path, Sender] = {}
        self._changed = threading.Condition()
        self._due: dict[Path, None] = {}
        self._failed: dict[Path, str] = {}  # with the cause
        self._is_busy = False
        self._sending: dict[Path, None] = {}
        threading.Thread(target=self._work, name="upload", daemon=True).start()

    def wake(self, run_file: Path) -> None:
        """Say that this run has changed."""
        with self._changed:
            self._due[run_file] = None
            self._changed.notify_all()

    def finish(self, seconds: float | None) -> list[Path]:
        """Give each run one more try. Returns those that did not arrive whole."""
        with self._changed:
            self._due.update(dict.fromkeys(self._failed))
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._due and not self._is_busy, seconds)
            return list({**self._failed, **self._due, **self._sending})

    def _work(self) -> None:
        beat = time.monotonic()
        while True:
            with self._changed:
                self._is_busy, self._sending = False, {}
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._due, _RETRY_S)
                self._sending, self._due, self._is_busy = {**self._due, **dict.fromkeys(self._failed)}, {}, True
            is_beat_due = time.monotonic() - beat > _HEARTBEAT_S
            beat = time.monotonic() if is_beat_due else beat
            self._send_all(list({**self._sending, **(self._senders if is_beat_due else {})}), is_beat_due)

    def _send_all(self, files: list[Path], with_heartbeat: bool) -> None:
        was_failing = any(self._failed.values())
        for place, file in enumerate(files):
            sender = self._senders.setdefault(file, Sender(self._connection, file, self._destination))
            try:
                sender.send()
                if with_heartbeat:
                    sender.send_heartbeat()
                self._failed.pop(file, None)
            except FileNotFoundError:  # its folder is being replaced, or was removed
                if file.parent.exists() or file not in self._failed:
                    self._failed[file] = ""
                else:
                    del self._failed[file]
            except Exception as error:  # nothing may end this thread
                cause = self._connection.without_key(str(error))
                if not any(self._failed.values()):
                    self._warn(f"Cannot upload: {cause} The runs are stored here, and are sent when that passes.")
                is_general = isinstance(error, UploadError) and error.lasting
                self._failed.update(dict.fromkeys(files[place:] if is_general else [file], cause))
                if is_general:
                    return
        if was_failing and not self._failed:
            self._warn("The server has caught up.")
