"""Repairs to a live SwanLab run that the SDK offers no switch for. Each is tried apart: callers guard them."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any

import requests

from swanlab_ext.redact import redact_text
from swanlab_ext.store.runfile.writer import FINISH_NUMBER, timestamp
from swanlab_ext.store.schema import record_class
from swanlab_ext.store.sdk import internal

Warn = Callable[[str], None]

_FLUSH_S = 2.0
_STALL_S = 30.0
_NUMBERS = {float, int, bool}
_INTERNAL = "swanlab.sdk.internal"

known_secrets: set[str] = set()


@cache
def redact_captured_text() -> None:
    """SwanLab stores the console, the command line and the git remote. Keep secrets out of all three."""
    proxy = internal(f"{_INTERNAL}.run.components.terminal", "TerminalProxy")
    emit = proxy._emit_line

    def emit_redacted(self: Any, line: str, *args: Any, **kwargs: Any) -> None:
        emit(self, redact_text(line, tuple(known_secrets)), *args, **kwargs)

    proxy._emit_line = emit_redacted
    for module_name, name in (("runtime", "get_command"), ("git", "get_remote_url")):
        module = import_module(f"{_INTERNAL}.probe_python.environment.{module_name}")
        setattr(module, name, _redacting(getattr(module, name)))


def _redacting(read: Callable[[], str | None]) -> Callable[[], str | None]:
    @wraps(read)
    def redacted() -> str | None:
        text = read()
        return text and redact_text(text, tuple(known_secrets))

    return redacted


def identity_of(run: Any) -> dict[str, Any]:
    settings = run._ctx.config.settings
    place = {"project": settings.project.name, "workspace": settings.project.workspace}
    return {"id": run.id, "name": run.name, "group": settings.experiment.group, **place}


def set_config(run: Any, config: dict[str, Any]) -> None:
    """As `run.config.update`, which would store None as `{}`."""
    held = run.config
    if not all(hasattr(held, name) for name in ("_config", "_set_value", "_flush")):
        held.update(config)
        return
    for key, value in config.items():
        held._set_value(key, None)  # gives the key its place
        held._config[key] = value
    if run.mode != "disabled":
        held._flush()


class _Bursts:
    """SwanLab's event queue as its writing thread sees it: emptied every two seconds.

    Waking for each event costs training three times as much. And the thread writes only when the queue runs dry or
    a hundred records wait, so that a steady trickle would stay in memory for long.
    """

    def __init__(self, events: "queue.Queue[Any]", flush: Callable[[], None]) -> None:
        self._events, self._flush = events, flush
        self._wake, self._idle = threading.Event(), threading.Event()
        self._ran_dry = False

    def put(self, event: Any) -> None:
        """Numbers and console lines can wait. A tensor or a file may have changed by the next burst."""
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
        for _ in range(2):  # the burst under way may have looked before the last event came
            self._idle.clear()
            self._wake.set()
            self._idle.wait(5)


class RunFile:
    """Keeps the run file current, and takes a full disk with one warning. The SDK flushes only when it finishes."""

    def __init__(self, run: Any, warn: Warn) -> None:
        self._run, self._warn = run, warn
        self._store = run._core._store
        self._write = self._store.write
        self._finish_start = record_class()(num=FINISH_NUMBER).SerializeToString()
        self._broken = self._ended = False
        self._lock = threading.Lock()
        self._store.write = self._write_guarded
        close = self._store.close
        self._store.close = lambda: self.guarded(close, even_if_broken=True)
        emitter = run._components.emitter
        self._events = run._components.consumer._queue = _Bursts(emitter.queue, self._flush)
        emitter.emit = self._events.put

    def guarded(self, action: Callable[..., None], *args: Any, even_if_broken: bool = False) -> None:
        """Every write to the file goes through here, one at a time."""
        with self._lock:
            if self._broken and not even_if_broken:
                return  # more records after a partial one would only damage the file
            try:
                action(*args)
                return
            except OSError as error:
                self._broken, cause = True, error.strerror
        self._warn(f"cannot write to {self._run.dir} ({cause}); training goes on, but its record there ends here")

    def _write_guarded(self, record: bytes) -> None:
        if record.startswith(self._finish_start):
            if self._ended:
                return
            self._ended = True
        self.guarded(self._write, record)

    def _flush(self) -> None:
        with suppress(AssertionError, ValueError):  # it was closed meanwhile
            self.guarded(self._store.ensure_flushed)

    def mark_aborted(self, reason: str) -> None:
        """Store all that was logged, and the final state, but leave the run open: its process may or may not go on."""
        self._events.drain()
        finish = {"state": "RUN_STATE_ABORTED", "error": reason, "finished_at": timestamp(time.time())}
        self._write_guarded(record_class()(num=FINISH_NUMBER, finish=finish).SerializeToString())
        self._flush()


def give_up_if_upload_stalls(run: Any, finished: threading.Event, warn: Warn) -> None:
    """`finish` waits for a dead server for ever, and the next training with it. Run this in a thread beside it."""
    progress, since = None, time.monotonic()
    while not finished.wait(0.5):
        stats = run._core.get_operation_stats().stats
        if (now := (stats.uploaded_number, stats.uploaded_records, stats.uploaded_size)) != progress:
            progress, since = now, time.monotonic()
        elif time.monotonic() - since > _STALL_S:
            warn(f"the server does not answer; send the rest later with: swanlab-ext upload {run.dir}")
            internal(f"{_INTERNAL}.core_python.client", "_get_client")().request = _refuse
            return


def _refuse(method: str, url: str, **options: Any) -> None:
    """The SDK drops what is refused with a 4xx, and so comes to an end. The run file still has it all."""
    response = requests.Response()
    response.status_code, response.url = 400, url
    raise internal("swanlab.exceptions", "ApiError")(
        response, method=method, trace_id="-", code=400, message="given up"
    )
