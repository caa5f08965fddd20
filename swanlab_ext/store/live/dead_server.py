"""Give up on a server that does not answer. The SDK would keep every record in memory, and never finish."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import requests

from swanlab_ext.store.live import internals
from swanlab_ext.store.live.closed_run import Reopening
from swanlab_ext.store.live.internals import find
from swanlab_ext.store.live.run import LiveRun, Warn

_WAIT_S = 5.0  # the longest that a checkpoint waits for the server
_STALL_S = 30.0  # the longest that finishing waits without progress
_MOST_UNSENT = 50_000  # records, of about 500 bytes each


class BoundedUpload:
    """The upload of one online run, with limits on its memory and on its waits."""

    def __init__(self, run: LiveRun, warn: Warn) -> None:
        self._run = run
        self._warn = warn
        core = run.sdk_run._core
        self._stats = core.get_operation_stats
        self._put = core._transport.put
        self._waiting = core._transport._buf
        self._news = core._transport._cond
        self._client = find(f"{internals.PACKAGE}.core_python.client", "_get_client")._get_client
        self._error = find("swanlab.exceptions", "ApiError").ApiError
        self._progress = find(f"{internals.PACKAGE}.run.progress", "_print_summary")
        self._has_local_copy = not getattr(core._ctx.config, "skip_store", False)
        self._gave_up = False
        self._stuck_at: int | None = None
        self._reopening = Reopening(self._client(), run.identity())
        core._transport.put = self._put_unless_behind

    def _put_unless_behind(self, records: list[Any]) -> Any:
        """Queue records. Once some are left out, all later ones are: `upload` can add an end, but not fill a hole."""
        if not self._gave_up and self._has_local_copy and len(self._waiting) > _MOST_UNSENT:
            self._gave_up = True
            message = "the server does not answer, so the rest of this run is only saved on disk. Send it later with"
            self._warn("server", message, self._run.upload_command)
        return self._gave_up or self._put(records)

    def wait_until_sent(self) -> None:
        """Wait briefly until the server has every record. One that has taken none since the last wait gets none."""
        with self._news:
            self._news.notify_all()
        deadline = time.monotonic() + _WAIT_S
        total = self._stats().stats.total_records
        while (sent := self._stats().stats.uploaded_records) < total and sent != self._stuck_at:
            if time.monotonic() > deadline:
                self._stuck_at = sent
            time.sleep(0.01)

    @contextmanager
    def given_up_if_stalled(self) -> Iterator[None]:
        """Go around the run's finish, and say what is left to send if that had to be cut short."""
        finished = threading.Event()
        print_summary = self._progress._print_summary
        threading.Thread(target=self._watch, args=(finished,), daemon=True).start()

        def print_if_true(*args: Any, **kwargs: Any) -> None:
            """The SDK's summary says "Upload complete"."""
            self._gave_up = self._gave_up or self._reopening.is_closed()
            if not self._gave_up:
                print_summary(*args, **kwargs)

        self._progress._print_summary = print_if_true
        try:
            yield
        finally:
            finished.set()
            self._reopening.remove()
            self._progress._print_summary = print_summary
            partial = "the server has only part of this run"
            if self._gave_up and self._has_local_copy:
                self._warn("unsent", f"{partial}. Send the rest with", self._run.upload_command)
            elif self._gave_up:
                self._warn("unsent", f"{partial}. The rest is lost, because SwanLab was set to keep no local copy")

    def _watch(self, finished: threading.Event) -> None:
        progress = None
        since = time.monotonic()
        while not finished.wait(0.5):
            stats = self._stats().stats
            if (now := (stats.uploaded_number, stats.uploaded_records, stats.uploaded_size)) != progress:
                progress = now
                since = time.monotonic()
            elif time.monotonic() - since > _STALL_S:
                self._gave_up = True
                self._client().request = self._refuse
                return

    def _refuse(self, method: str, url: str, **options: Any) -> None:
        """Answer in the server's place. The SDK drops what gets a 4xx, and so ends. The run file still has it all."""
        response = requests.Response()
        response.status_code = HTTPStatus.BAD_REQUEST.value
        response.url = url
        raise self._error(response, method=method, trace_id="-", code=response.status_code, message="given up")
