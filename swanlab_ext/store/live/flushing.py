"""Keep a live run's file current. The SDK flushes it only when the run finishes, so a killed job would lose its end."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.store.live.internals import find

_FLUSH_S = 2.0
_WAIT_S = 5.0  # the longest that a checkpoint waits for the disk
_FINISH_NUMBER = -2  # the record number that the SDK gives to a run's final state
_NUMBERS = {float, int, bool}


class _Bursts:
    """SwanLab's event queue as its writing thread sees it: emptied every two seconds, and then flushed.

    That thread writes only when the queue runs dry or a hundred records wait, so a trickle would stay in memory.
    """

    def __init__(self, events: "queue.Queue[Any]", flush: Callable[[], None]) -> None:
        self._events = events
        self._flush = flush
        self._wake = threading.Event()
        self._idle = threading.Event()
        self._ran_dry = False

    def put(self, event: Any) -> None:
        """Queue an event. Only numbers and console lines can wait: a tensor or a file may change meanwhile."""
        self._events.put(event)
        values = getattr(event, "data", None)
        if not hasattr(event, "line") and not (values and _NUMBERS.issuperset(map(type, values.values()))):
            self._wake.set()

    def get(self, timeout: float) -> Any:
        if self._ran_dry:  # and the thread has written what it held
            self._flush()
            self._idle.set()
            self._wake.wait(_FLUSH_S)
            self._wake.clear()
        self._ran_dry = self._events.empty()
        if self._ran_dry:
            raise queue.Empty
        return self._events.get_nowait()

    def drain(self) -> None:
        """Return once the thread has written and flushed all events."""
        for _ in range(2):  # the burst under way may have looked before the last event came
            self._idle.clear()
            self._wake.set()
            self._idle.wait(_WAIT_S)


class FlushedFile:
    """Keeps the run file current, and takes a full disk with one warning."""

    def __init__(self, sdk_run: Any, warn: Callable[[str], None]) -> None:
        self._folder = sdk_run.dir
        self._warn = warn
        self._record = find("swanlab.proto.swanlab.record.v1.record_pb2", "Record").Record
        store = sdk_run._core._store
        parts = sdk_run._components
        close = store.close
        self._write = store.write
        self._to_disk = store.ensure_flushed
        attrgetter("emitter.emit", "consumer._queue")(parts)
        self._events = _Bursts(parts.emitter.queue, self._flush_file)
        self._finish_start = self._record(num=_FINISH_NUMBER).SerializeToString()
        self._broken = False
        self._ended = False
        self._lock = threading.Lock()
        store.write = self._write_guarded
        store.close = lambda: self._guarded(close, even_if_broken=True)
        parts.consumer._queue = self._events
        parts.emitter.emit = self._events.put

    def _guarded(self, action: Callable[..., None], *args: Any, even_if_broken: bool = False) -> None:
        """Do one write to the file at a time, and none after one has failed."""
        with self._lock:
            if self._broken and not even_if_broken:
                return  # more records after a partial one would only damage the file
            try:
                action(*args)
                return
            except OSError as error:
                self._broken = True
                cause = error.strerror
        self._warn(f"cannot write to {self._folder} ({cause}). Training goes on, but is not recorded there")

    def _write_guarded(self, record: bytes) -> None:
        if record.startswith(self._finish_start):
            if self._ended:  # by `end_as_aborted`
                return
            self._ended = True
        self._guarded(self._write, record)

    def _flush_file(self) -> None:
        with suppress(AssertionError, ValueError):  # it was closed meanwhile
            self._guarded(self._to_disk)

    def flush(self) -> None:
        self._events.drain()

    def end_as_aborted(self, reason: str) -> None:
        """Write the final state now, in the place of the one that the SDK may write later."""
        record = self._record(num=_FINISH_NUMBER, finish={"state": "RUN_STATE_ABORTED", "error": reason})
        record.finish.finished_at.GetCurrentTime()
        self._write_guarded(record.SerializeToString())
        self._flush_file()


class FlushedFile07:
    """Keeps the run file of swanlab 0.7 current."""

    def __init__(self, sdk_run: Any) -> None:
        porter = find("swanlab.data.porter", "DataPorter._instance._f.ensure_flushed").DataPorter._instance
        self._to_disk = porter._f.ensure_flushed
        self._writer = porter._executor
        threading.Thread(target=self._keep_flushing, args=(sdk_run,), name="swanlab-ext flush", daemon=True).start()

    def _keep_flushing(self, sdk_run: Any) -> None:
        while sdk_run.running:
            self.flush()
            time.sleep(_FLUSH_S)

    def flush(self) -> None:
        with ignoring_errors():  # the run has ended meanwhile, or the disk is full
            if self._writer:
                self._writer.submit(self._to_disk).result(_WAIT_S)
            else:
                self._to_disk()
