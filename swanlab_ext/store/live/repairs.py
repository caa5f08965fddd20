"""What we change inside SwanLab's SDK, each to prevent a loss or a leak that it offers no switch for.

A repair first looks up all that it needs. If something is missing, it changes nothing, and stands down.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from operator import attrgetter
from typing import Any

import requests

from swanlab_ext.store.live.run import IS_07, LiveRun
from swanlab_ext.store.sdk import release

Mask = Callable[[str], str]
Warn = Callable[[str, str], None]  # takes a topic and a message

_FLUSH_S = 2.0
_WAIT_S = 5.0  # the longest that a checkpoint waits for the disk, and then for the server
_STALL_S = 30.0
_MOST_UNSENT = 50_000  # records, of about 500 bytes each
_FINISH_NUMBER = -2
_NUMBERS = {float, int, bool}
_SDK = "swanlab.sdk.internal"
_NOT_FOUND = (ImportError, AttributeError)


def _find(module: str, *names: str) -> Any:
    found = import_module(module)
    attrgetter(*names)(found)
    return found


@cache
def mask_console(mask: Mask) -> bool:
    """Keep secrets out of the console log from now on. False if that can't be done: capture must then be off."""
    try:
        if IS_07:
            _mask_console_07(mask)
            return True
        proxy = _find(f"{_SDK}.run.components.terminal", "TerminalProxy._emit_line").TerminalProxy
    except _NOT_FOUND:
        return False
    emit = proxy._emit_line
    proxy._emit_line = lambda self, line, *args, **kwargs: emit(self, mask(line), *args, **kwargs)
    return True


def _mask_console_07(mask: Mask) -> None:
    console = _find("swanlab.log", "swanlog.start_proxy", "swanlog.stop_proxy").swanlog
    start = console.start_proxy

    def start_masked(*, handler: Callable[[Any], Any], **options: Any) -> None:
        def masked(data: Any) -> None:
            handler({**data, "contents": [{**line, "message": mask(line["message"])} for line in data["contents"]]})

        start(handler=masked, **options)

    console.start_proxy = start_masked
    console.stop_proxy()  # a capture that is under way can't be masked any more


@cache
def mask_command_line(mask: Mask) -> bool:
    """The same for the command line and the git remote, which SwanLab reads when a run opens."""
    folder = "swanlab.data.run.metadata" if IS_07 else f"{_SDK}.probe_python.environment"
    homes = {"_get_command" if IS_07 else "get_command": "runtime", "get_remote_url": "runtime" if IS_07 else "git"}
    try:
        modules = {name: _find(f"{folder}.{home}", name) for name, home in homes.items()}
    except _NOT_FOUND:
        return False
    for name, module in modules.items():
        setattr(module, name, _masking(getattr(module, name), mask))
    return True


def _masking(read: Callable[[], str | None], mask: Mask) -> Callable[[], str | None]:
    @wraps(read)
    def masked() -> str | None:
        text = read()
        return text and mask(text)

    return masked


def clear_failed_opening() -> None:
    """After an `init` that failed, 0.7 refuses to open any run, even an offline one."""
    if IS_07:
        with suppress(*_NOT_FOUND):
            _find("swanlab.data.porter", "DataPorter._reset").DataPorter._reset()
            _find("swanlab.data.store", "reset_run_store").reset_run_store()


def set_config(run: LiveRun, config: dict[str, Any]) -> None:
    """As `run.config.update`, which from 0.8 on would store None as `{}`."""
    held = run.config
    if IS_07 or not all(hasattr(held, name) for name in ("_config", "_set_value", "_flush")):
        held.update(config)
        return
    for key, value in config.items():
        held._set_value(key, None)  # gives the key its place
        held._config[key] = value
    if run.mode != "disabled":
        held._flush()


class Repairs:
    """The repairs of one open run."""

    def __init__(self, run: LiveRun, warn: Warn) -> None:
        self._run, self._warn = run, warn
        self._file: _RunFile | _RunFile07 | None = None
        self._upload: _Upload | None = None
        self.missing: list[str] = []  # what each repair that stood down would have done
        with self._tried("saving points promptly, and surviving a full disk"):
            self._file = _RunFile07(run) if IS_07 else _RunFile(run, warn)
        if run.mode == "online" and not IS_07:
            with self._tried("giving up on a dead server"):
                self._upload = _Upload(run, warn)
        if run.mode == "local" and release() >= (0, 10):
            with self._tried("keeping the dashboard's table right"):
                from swanlab_ext.store.dashboard import live_charts

                live_charts.arrange(run.sdk_run, lambda message: warn("disk", message))

    @contextmanager
    def _tried(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except (*_NOT_FOUND, StopIteration):
            self.missing.append(purpose)

    def flush(self, to_server: bool = False) -> None:
        """Return once all that was logged is in the run file."""
        if self._file:
            self._file.flush()
        if self._upload and to_server:
            self._upload.wait_until_sent()

    def mark_aborted(self, reason: str) -> None:
        """Store all that was logged, and the final state, but leave the run open: its process may go on."""
        self.flush()
        if isinstance(self._file, _RunFile):
            self._file.end_as_aborted(reason)

    @contextmanager
    def while_finishing(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._upload:
                stack.enter_context(self._upload.given_up_if_stalled())
            yield


class _Bursts:
    """SwanLab's event queue as its writing thread sees it: emptied every two seconds, and then flushed.

    That thread writes only when the queue runs dry or a hundred records wait, so a trickle would stay in memory.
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
            self._idle.wait(_WAIT_S)


class _RunFile:
    """Keeps the run file current, and takes a full disk with one warning. The SDK flushes only when it finishes."""

    def __init__(self, run: LiveRun, warn: Warn) -> None:
        self._run, self._warn = run, warn
        self._record = _find("swanlab.proto.swanlab.record.v1.record_pb2", "Record").Record
        store, parts = run.sdk_run._core._store, run.sdk_run._components
        self._write, close, self._to_disk = store.write, store.close, store.ensure_flushed
        attrgetter("emitter.emit", "consumer._queue")(parts)
        self._events = _Bursts(parts.emitter.queue, self._flush_file)
        self._finish_start = self._record(num=_FINISH_NUMBER).SerializeToString()
        self._broken = self._ended = False
        self._lock = threading.Lock()
        store.write, store.close = self._write_guarded, lambda: self._guarded(close, even_if_broken=True)
        parts.consumer._queue, parts.emitter.emit = self._events, self._events.put

    def _guarded(self, action: Callable[..., None], *args: Any, even_if_broken: bool = False) -> None:
        """Every write to the file goes through here, one at a time."""
        with self._lock:
            if self._broken and not even_if_broken:
                return  # more records after a partial one would only damage the file
            try:
                action(*args)
                return
            except OSError as error:
                self._broken, cause = True, error.strerror
        self._warn("disk", f"cannot write to {self._run.folder} ({cause}). Training goes on, but is not recorded there")

    def _write_guarded(self, record: bytes) -> None:
        if record.startswith(self._finish_start):
            if self._ended:
                return
            self._ended = True
        self._guarded(self._write, record)

    def _flush_file(self) -> None:
        with suppress(AssertionError, ValueError):  # it was closed meanwhile
            self._guarded(self._to_disk)

    def flush(self) -> None:
        self._events.drain()

    def end_as_aborted(self, reason: str) -> None:
        record = self._record(num=_FINISH_NUMBER, finish={"state": "RUN_STATE_ABORTED", "error": reason})
        record.finish.finished_at.GetCurrentTime()
        self._write_guarded(record.SerializeToString())
        self._flush_file()


class _RunFile07:
    def __init__(self, run: LiveRun) -> None:
        porter = _find("swanlab.data.porter", "DataPorter._instance._f.ensure_flushed").DataPorter._instance
        self._to_disk, self._writer = porter._f.ensure_flushed, porter._executor
        threading.Thread(target=self._keep_flushing, args=(run,), name="swanlab-ext flush", daemon=True).start()

    def _keep_flushing(self, run: LiveRun) -> None:
        while run.alive:
            self.flush()
            time.sleep(_FLUSH_S)

    def flush(self) -> None:
        with suppress(Exception):  # the run has ended meanwhile, or the disk is full
            if self._writer:
                self._writer.submit(self._to_disk).result(_WAIT_S)
            else:
                self._to_disk()


class _Upload:
    """While the server is down, the SDK keeps every record in memory, and `finish` waits for ever."""

    def __init__(self, run: LiveRun, warn: Warn) -> None:
        self._run, self._warn = run, warn
        core = run.sdk_run._core
        self._stats = core.get_operation_stats
        self._put, self._waiting, self._news = attrgetter("put", "_buf", "_cond")(core._transport)
        self._client = _find(f"{_SDK}.core_python.client", "_get_client")._get_client
        self._error = _find("swanlab.exceptions", "ApiError").ApiError
        self._progress = _find(f"{_SDK}.run.progress", "_print_summary")
        self._has_local_copy = not getattr(core._ctx.config, "skip_store", False)
        self._gave_up = False
        self._stuck_at: int | None = None
        core._transport.put = self._put_unless_behind

    def _put_unless_behind(self, records: list[Any]) -> Any:
        """Once one record is left out, all later ones are: an upload can add to the end, but can't see a hole."""
        if not self._gave_up and self._has_local_copy and len(self._waiting) > _MOST_UNSENT:
            self._gave_up = True
            message = "the server does not answer, so the rest of this run is only saved on disk. Send it later with"
            self._warn("server", f"{message}: {self._run.upload_command}")
        return self._gave_up or self._put(records)

    def wait_until_sent(self) -> None:
        """A resumed launch adds its own steps only. A server that failed the last wait is not waited for again."""
        with self._news:
            self._news.notify_all()
        deadline, total = time.monotonic() + _WAIT_S, self._stats().stats.total_records
        while (sent := self._stats().stats.uploaded_records) < total and sent != self._stuck_at:
            if time.monotonic() > deadline:
                self._stuck_at = sent
            time.sleep(0.01)

    @contextmanager
    def given_up_if_stalled(self) -> Iterator[None]:
        finished, print_summary = threading.Event(), self._progress._print_summary
        threading.Thread(target=self._watch, args=(finished,), daemon=True).start()
        # It would say "Upload complete".
        self._progress._print_summary = lambda *args, **kwargs: self._gave_up or print_summary(*args, **kwargs)
        try:
            yield
        finally:
            finished.set()
            self._progress._print_summary = print_summary
            if self._gave_up:
                way_out = f"Send the rest with: {self._run.upload_command}"
                lost = "The rest is lost, because SwanLab was set to keep no local copy"
                self._warn(
                    "unsent", f"the server has only part of this run. {way_out if self._has_local_copy else lost}"
                )

    def _watch(self, finished: threading.Event) -> None:
        progress, since = None, time.monotonic()
        while not finished.wait(0.5):
            stats = self._stats().stats
            if (now := (stats.uploaded_number, stats.uploaded_records, stats.uploaded_size)) != progress:
                progress, since = now, time.monotonic()
            elif time.monotonic() - since > _STALL_S:
                self._gave_up = True
                self._client().request = self._refuse
                return

    def _refuse(self, method: str, url: str, **options: Any) -> None:
        """The SDK drops what is refused with a 4xx, and so comes to an end. The run file still has it all."""
        response = requests.Response()
        response.status_code, response.url = 400, url
        raise self._error(response, method=method, trace_id="-", code=400, message="given up")
