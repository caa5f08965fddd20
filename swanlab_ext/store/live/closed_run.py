"""Open a run again that the server has closed for being quiet. The SDK would go on sending rows that nobody sees."""

import time
from datetime import datetime, timezone
from typing import Any

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.store.server import experiment


class Reopening:
    """Goes around the requests of the SDK's client, which its own threads make."""

    def __init__(self, client: Any, identity: dict[str, Any]) -> None:
        self._client = client
        self._send = client.request
        self._project_path = f"/project/{identity['workspace']}/{identity['project']}"
        self._id = identity["id"]
        self._last_rows_at = time.time()
        client.request = self._request

    def remove(self) -> None:
        if self._client.request == self._request:
            self._client.request = self._send

    def _if_closed(self) -> dict[str, Any] | None:
        """Return the experiment if the server says that it has closed it."""
        with ignoring_errors():
            held = self._client.get(f"{self._project_path}/runs/{self._id}", retries=0).data
            return held if held["state"] == "CRASHED" else None
        return None

    def is_closed(self) -> bool:
        return self._if_closed() is not None

    def _request(self, method: str, url: str, **options: Any) -> Any:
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
