"""Stands between `swanlab.sync` and the network. The SDK sees only successes: the rest is retried here, or fatal."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

_send = HTTPAdapter.send
_PASSING = (408, 425, 429)
_CLOCK_SKEW_S = 3600
_LONGEST_PAUSE_S = 15
_LONGEST_REQUEST_S = 60
# The SDK asks for these expecting that they may not exist yet, or not on an older server.
_MAY_BE_MISSING = re.compile(r"GET .*/project/[^/]+/[^/]+|POST .*/projects/[^/]+")
_NEEDED_IN_ANSWER = (("/login/api_key", "sid"), ("/experiment", "cuid"), ("/presigned/put", "urls"))


@dataclass
class Tally:
    """What the server confirmed for one run."""

    held: dict[str, int] = field(default_factory=dict)  # each key's latest step before this upload
    points: int = 0
    config: bool = False
    state: bool = False


class _TooLarge(Exception):
    pass


class Guard:
    def __init__(self, timeout: float, tell: Callable[..., None], fail: Callable[[str, bool], NoReturn]) -> None:
        """`fail(cause, lasting)` must end the process: nothing may be sent after a refused batch, or a hole stays."""
        self.tally = Tally()
        self._timeout, self._tell, self._fail = timeout, tell, fail
        self._adapter = HTTPAdapter(max_retries=0)
        self._login: requests.PreparedRequest | None = None
        self._session_id: str | None = None
        self._batch = 5000
        self._created_at = 0  # the server looks for rows stored since

    def install(self) -> None:
        HTTPAdapter.send = lambda adapter, request, **options: self._handle(request, options)  # type: ignore[method-assign, assignment, misc]

    def _handle(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        path = _path(request)
        if path.endswith("/house/metrics"):
            return self._send_points(request, options)
        if path.endswith("/login/api_key"):
            self._login, self._session_id = request.copy(), None
        try:
            response = self._deliver(request, options)
        except _TooLarge:
            response = self._send_in_halves(request, options)
        if path.endswith("/experiment"):
            self._created_at = int(time.time()) - _CLOCK_SKEW_S
            self._tell(begun=True)
        elif "/house/metrics/summaries/" in path:
            self.tally.held = _latest_steps(response.json())
        elif path.endswith("/profile"):
            self.tally.config |= "config" in _body(request)
        elif path.endswith("/state"):
            self.tally.state = True
        return response

    def _send_in_halves(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        """Column declarations are the only other request that is a list."""
        body = _body(request) if _path(request).endswith(("/series", "/columns")) else None
        items = body.get("series") if isinstance(body, dict) else body
        if not items or len(items) < 2:
            self._fail(f"The server refuses {_name(request)} as too large (413); raise its proxy's body limit.", False)
        for half in (items[: len(items) // 2], items[len(items) // 2 :]):
            response = self._handle(_with_body(request, {"series": half} if isinstance(body, dict) else half), options)
        return response

    def _send_points(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        body = _body(request)
        rows, response = body["metrics"], None
        while rows:
            batch = {**body, "metrics": rows[: self._batch]}
            count = len(batch["metrics"])
            try:
                whole = count == len(body["metrics"])
                response = self._deliver(request if whole else _with_body(request, batch), options, batch)
            except _TooLarge:
                if count == 1:
                    self._fail("The server refuses even one point as too large (413); check its proxy.", True)
                self._batch = count // 2
                continue
            rows = rows[count:]
            if body["type"] != "log":
                self.tally.points += count
                self._tell(points=count)
        assert response is not None
        return response

    def _deliver(
        self, request: requests.PreparedRequest, options: dict[str, Any], batch: dict[str, Any] | None = None
    ) -> requests.Response:
        deadline, pause, logins = time.monotonic() + self._timeout, 0.25, 0
        while True:
            response, cause = self._try(request, options, deadline)
            status = response.status_code if response is not None else None
            if response is not None and status is not None:
                if status < 300 or (status == 404 and _MAY_BE_MISSING.fullmatch(_name(request))):
                    self._check_is_swanlab(request, response)
                    self._tell()
                    return response
                if status == 413:
                    raise _TooLarge
                if status == 401 and logins < 2 and self._log_in_again(request, options):
                    logins += 1
                    continue
                if status < 500 and status not in _PASSING:
                    advice = "; check the key and its rights with `swanlab login`" if status in (401, 403) else ""
                    advice = "; check the host, and any proxy's login" if status < 400 else advice
                    self._fail(f"{cause}{advice}.", status == 401 or _path(request).endswith("/login/api_key"))
            wait = max(pause, _retry_after(response))
            left = deadline - time.monotonic()
            if left < 0.2 or _retry_after(response) > left:
                asked = f" and asks to wait {_retry_after(response):g} s" if _retry_after(response) else ""
                self._fail(f"{cause}{asked}; gave up with no progress in the --timeout of {self._timeout:g} s.", True)
            time.sleep(min(wait, max(left - 0.1, _retry_after(response))))
            pause = min(2 * pause, _LONGEST_PAUSE_S)
            if batch and status in (None, 408, 502, 504):
                if self._has_arrived(request, options, batch, deadline):
                    self._tell()
                    return _empty_success(request)
                if status in (None, 408) and len(batch["metrics"]) > 500:
                    self._batch = len(batch["metrics"]) // 2  # a slow link: later batches are smaller

    def _try(
        self, request: requests.PreparedRequest, options: dict[str, Any], deadline: float
    ) -> tuple[requests.Response | None, str]:
        if self._session_id and "Cookie" in request.headers:
            request.headers["Cookie"] = re.sub(
                r"\bsid=[^;]*", lambda _: f"sid={self._session_id}", request.headers["Cookie"]
            )
        if hasattr(request.body, "seek"):
            request.body.seek(0)  # type: ignore[union-attr]
        patience = max(min(deadline - time.monotonic(), self._timeout / 2, _LONGEST_REQUEST_S), 0.1)
        try:
            response = _send(self._adapter, request, **{**options, "timeout": patience})
            _ = response.content  # a reply that breaks off is a fault of this attempt
        except requests.exceptions.SSLError:
            return (
                None,
                f"The TLS connection to {urlsplit(request.url).hostname!s} failed (REQUESTS_CA_BUNDLE sets the CAs)",
            )
        except requests.RequestException as error:
            kind = "timed out" if isinstance(error, requests.Timeout) else "was refused or lost"
            return None, f"The connection to {urlsplit(request.url).hostname!s} {kind} ({_name(request)})"
        return response, f"The server answered {response.status_code} {response.reason} to {_name(request)}"

    def _check_is_swanlab(self, request: requests.PreparedRequest, response: requests.Response) -> None:
        if response.status_code == 404:
            return
        path, text = _path(request), response.text.strip()
        try:
            answer = json.loads(text or "null")
            genuine = not isinstance(answer, dict) or not (
                answer.get("error") or answer.get("success") is False or answer.get("code") in range(400, 600)
            )
        except ValueError:
            answer, genuine = None, text.lower() in ("ok", "created", "success", "accepted")
        needed = next((name for ending, name in _NEEDED_IN_ANSWER if path.endswith(ending)), None)
        if needed or "/summaries/" in path:
            genuine = genuine and isinstance(answer, dict) and (not needed or needed in answer)
        if not genuine:
            kind = response.headers.get("Content-Type", "no content type")
            cause = f"The answer to {_name(request)} is not SwanLab's ({response.status_code}, {kind})"
            self._fail(f"{cause}; it may be a proxy's login page.", True)

    def _log_in_again(self, request: requests.PreparedRequest, options: dict[str, Any]) -> bool:
        if self._login is None or "Cookie" not in request.headers:
            return False
        self._session_id = self._deliver(self._login, options).json()["sid"]
        return True

    def _has_arrived(
        self, request: requests.PreparedRequest, options: dict[str, Any], batch: dict[str, Any], deadline: float
    ) -> bool:
        """When only the reply was lost, sending the batch again would store it twice."""
        if batch["type"] == "log":
            return False
        url = f"{request.url}/summaries/{batch['projectId']}/{batch['experimentId']}"
        cookie = {"Cookie": request.headers.get("Cookie", "")}
        question = requests.Request("GET", url, cookie, params={"all": True, "createdAt": self._created_at}).prepare()
        response, _ = self._try(question, options, deadline)
        try:
            latest = _latest_steps(response.json()) if response is not None and response.ok else {}
        except (ValueError, AttributeError, KeyError, TypeError):
            return False
        return all(row["index"] <= latest.get(row["key"], -1) for row in batch["metrics"])


def _path(request: requests.PreparedRequest) -> str:
    return urlsplit(request.url or "").path


def _name(request: requests.PreparedRequest) -> str:
    return f"{request.method} {_path(request)}"


def _body(request: requests.PreparedRequest) -> Any:
    return json.loads(request.body or "null")


def _with_body(request: requests.PreparedRequest, body: Any) -> requests.PreparedRequest:
    copy = request.copy()
    copy.prepare_body(None, None, body)
    return copy


def _empty_success(request: requests.PreparedRequest) -> requests.Response:
    response = requests.Response()
    response.status_code, response.request, response._content = 200, request, b"{}"
    return response


def _latest_steps(summary: dict[str, Any]) -> dict[str, int]:
    return {row["key"]: row["step"] for kind in ("scalar", "media", "histogram") for row in summary.get(kind) or []}


def _retry_after(response: requests.Response | None) -> float:
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0")) if response is not None else 0
    return 0
