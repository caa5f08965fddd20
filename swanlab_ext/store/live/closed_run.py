"""Open a run again that the server has closed for being quiet. The SDK would go on sending rows that nobody sees."""

import time
from datetime import datetime, timezone
from typing import Any

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.store.server import experiment


class Reopening:
    """Goes around the requests of the SDK's client, which its own threads make."""

    def __init__(self, client: Any, identity: dict[str, Any]) -> None:
        self.has_lost_rows = False  # the run was found closed at its end, though we were never quiet for long
        self._client = client
        self._send = client.request
        self._project_path = f"/project/{identity['workspace']}/{identity['project']}"
        self._id = identity["id"]
        self._last_rows_at = time.time()
        client.request = self._request

    def remove(self) -> None:
        if self._client.request == self._request:
            self._client.request = self._send

    def _request(self, method: str, url: str, **options: Any) -> Any:
        sends_rows = url.endswith("/house/metrics")
        was_quiet = time.time() - self._last_rows_at > experiment.QUIET_LIMIT_S
        if (sends_rows and was_quiet) or url.endswith(f"/{self._id}/state"):
            with ignoring_errors():  # the request itself will meet the same trouble
                held = self._client.get(f"{self._project_path}/runs/{self._id}", retries=0).data
                if held["state"] == "CRASHED" and was_quiet:
                    body = {name: held[name] for name in ("cuid", "name", "description", "colors") if held.get(name)}
                    now = datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
                    self._client.post(f"{self._project_path}/experiment", body | {"createdAt": now})
                elif held["state"] == "CRASHED":
                    self.has_lost_rows = True
        response = self._send(method, url, **options)
        if sends_rows:
            self._last_rows_at = time.time()
        return response
