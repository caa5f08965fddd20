"""Repairs to a live SwanLab run that the SDK offers no switch for. Each is tried apart: callers guard them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any

import requests

from swanlab_ext.redact import redact_text
from swanlab_ext.store.sdk import internal, record_class
from swanlab_ext.store.writer import FINISH_NUMBER, timestamp

Warn = Callable[[str], None]

_FLUSH_S = 1.0
_STALL_S = 30.0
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
    run.config.update(config)
    nones = [key for key, value in config.items() if value is None]
    if nones and run.mode != "disabled":
        with suppress(AttributeError):
            run.config._config.update(dict.fromkeys(nones))
            run.config._flush()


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
        self._store.close = lambda: self._guarded(close, even_if_broken=True)
        run._components.consumer._batch_size = 1  # else a steady trickle waits for a hundred records
        threading.Thread(target=self._keep_flushing, name="swanlab-ext flush", daemon=True).start()

    def _guarded(self, action: Callable[..., None], *args: Any, even_if_broken: bool = False) -> None:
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
        self._guarded(self._write, record)

    def _flush(self) -> None:
        with suppress(AssertionError, ValueError):  # it was closed meanwhile
            self._guarded(self._store.ensure_flushed)

    def _keep_flushing(self) -> None:
        while self._run.alive:
            self._flush()
            time.sleep(_FLUSH_S)

    def mark_aborted(self, reason: str) -> None:
        """Store all that was logged, and the final state, but leave the run open: its process may or may not go on."""
        waiting, deadline = self._run._components.emitter.queue, time.monotonic() + 10
        while not waiting.empty() and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)  # for the last event, which has left the queue but not yet reached the file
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
