"""Give up on a server that does not answer, and open a run again that the server has closed for being quiet.

The SDK would keep every record in memory and never finish, or go on sending rows that nobody sees.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

import requests

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.store.live import internals
from swanlab_ext.store.live.internals import find
from swanlab_ext.store.server import experiment

_WAIT_S = 5.0  # the longest that a checkpoint waits for the server
_STALL_S = 30.0  # the longest that finishing waits without progress
_MOST_UNSENT = 50_000  # records, of about 500 bytes each


class BoundedUpload:
    """The upload of one online run, with limits on its memory and on its waits."""

    def __init__(self, core: Any, identity: dict[str, Any], upload_command: str, warn: Callable[..., None]) -> None:
        self._project_path = f"/project/{identity['workspace']}/{identity['project']}"
        self._id = identity["id"]
        self._upload_command = upload_command
        self._warn = warn
        self._stats = core.get_operation_stats
        self._put = core._transport.put
        self._waiting = core._transport._buf
        self._news = core._transport._cond
        self._client = find(f"{internals.PACKAGE}.core_python.client", "_get_client")._get_client()
        self._send = self._client.request
        self._error = find("swanlab.exceptions", "ApiError").ApiError
        self._progress = find(f"{internals.PACKAGE}.run.progress", "_print_summary")
        self._has_local_copy = not getattr(core._ctx.config, "skip_store", False)
        self._gave_up = False
        self._stuck_at: int | None = None
        self._last_rows_at = time.time()
        self._client.request = self._request
        core._transport.put = self._put_unless_behind

    def _request(self, method: str, url: str, **options: Any) -> Any:
        """Go around the requests of the SDK's client, which its own threads make."""
        if not url.endswith("/house/metrics"):
            return self._send(method, url, **options)
        if time.time() - self._last_rows_at > experiment.QUIET_LIMIT_S and (held := self._if_closed()):
            body = {name: held[name] for name in ("cuid", "name", "description", "colors") if held.get(name)}
            now = datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
            with ignoring_errors():  # then the run's end finds it closed, and says so
                self._client.post(f"{self._project_path}/experiment", body | {"createdAt": now})
        response = self._send(method, url, **options)
        self._last_rows_at = time.time()
        return response

    def _if_closed(self) -> dict[str, Any] | None:
        """Return the experiment if the server says that it has closed it."""
        with ignoring_errors():
            held = self._client.get(f"{self._project_path}/runs/{self._id}", retries=0).data
            return held if held["state"] == "CRASHED" else None
        return None

    def _put_unless_behind(self, records: list[Any]) -> Any:
        """Queue records. Once some are left out, all later ones are: `upload` can add an end, but not fill a hole."""
        if not self._gave_up and self._has_local_copy and len(self._waiting) > _MOST_UNSENT:
            self._gave_up = True
            message = "the server does not answer, so the rest of this run is only saved on disk. Send it later with"
            self._warn("server", message, self._upload_command)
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
            self._gave_up = self._gave_up or self._if_closed() is not None
            if not self._gave_up:
                print_summary(*args, **kwargs)

        self._progress._print_summary = print_if_true
        try:
            yield
        finally:
            finished.set()
            if self._client.request == self._request:
                self._client.request = self._send
            self._progress._print_summary = print_summary
            partial = "the server has only part of this run"
            if self._gave_up and self._has_local_copy:
                self._warn("unsent", f"{partial}. Send the rest with", self._upload_command)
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
                self._client.request = self._refuse
                return

    def _refuse(self, method: str, url: str, **options: Any) -> None:
        """Answer in the server's place. The SDK drops what gets a 4xx, and so ends. The run file still has it all."""
        response = requests.Response()
        response.status_code = HTTPStatus.BAD_REQUEST.value
        response.url = url
        raise self._error(response, method=method, trace_id="-", code=response.status_code, message="given up")
