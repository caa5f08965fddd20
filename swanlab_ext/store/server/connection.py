"""Requests to a SwanLab server. One that returns has succeeded: all else is retried here, or raised."""

import hashlib
import inspect
import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.sdk import current_settings, internal

_CLIENT = "swanlab.sdk.internal.pkg.client"
_PASSING = (408, 425, 429)
_LONGEST_PAUSE_S = 15
_LONGEST_REQUEST_S = 60


class UploadError(SwanLabExtError):
    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting  # other runs would fare no better


class TooLarge(UploadError):
    """The server, or a proxy before it, answered 413."""


class Unconfirmed(Exception):
    """A request failed in a way that passes, and may have been carried out all the same."""


class Connection:
    def __init__(self, timeout: float) -> None:
        """Nothing is sent yet. `timeout` is how long one request may be retried."""
        try:
            settings = current_settings()
        except ValueError as error:
            raise SwanLabExtError(
                f"SwanLab's settings are not valid ({type(error).__name__}). Check SWANLAB_*."
            ) from None
        if not settings.api_key:
            raise SwanLabExtError(
                "There is no API key. Run `swanlab login`, or set SWANLAB_API_KEY (and SWANLAB_API_HOST)."
            )
        self.timeout = timeout
        self.host = settings.api_host.rpartition("@")[2]
        self.account = hashlib.sha256(settings.api_key.encode()).hexdigest()[:8]
        self._key, self._base = settings.api_key, settings.api_host.rstrip("/") + "/api"
        self._session = requests.Session()
        self._session.headers.update(internal(f"{_CLIENT}.session", "create")().headers)
        self._environment = self._session.merge_environment_settings(self._base, {}, None, None, None)
        self._username = self._cookie = ""

    @property
    def username(self) -> str:
        if not self._cookie:
            self._log_in()
        return self._username

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "***")

    def call(
        self, method: str, path: str, body: Any = None, needs: str = "", may_fail_with: int = 0
    ) -> requests.Response:
        """A request that is safe to repeat. Its answer must have the field `needs`."""
        for attempt in self.attempts():
            with attempt:
                return self.call_once(attempt, method, path, json.dumps(body) if body else None, needs, may_fail_with)
        raise AssertionError("attempts end only by an error")

    def call_once(
        self, attempt: "Attempt", method: str, path: str, body: str | None, needs: str = "", may_fail_with: int = 0
    ) -> requests.Response:
        name = f"{method} /api{path.partition('?')[0]}"
        for logins_left in (2, 1, 0):
            if not self._cookie:
                self._log_in()
            headers = {**self._session.headers, "Cookie": self._cookie, "Content-Type": "application/json"}
            request = requests.Request(method, self._base + path, headers, data=body and body.encode()).prepare()
            response = attempt.send(
                name,
                self._base,
                lambda seconds, request=request: self._session.send(  # type: ignore[misc]
                    request, timeout=seconds, allow_redirects=False, **self._environment
                ),
            )
            if response.status_code != 401 or not logins_left:
                break
            self._cookie = ""
        if response.status_code != may_fail_with:
            attempt.check(name, response)
            _check_is_swanlab(name, response, needs)
        return response

    def put_file(self, url: str, content: Callable[[], Any], kind: str) -> requests.Response:
        """To the storage, which gets no login. `content` gives the body anew for each attempt."""
        for attempt in self.attempts():
            with attempt:
                response = attempt.send(
                    "PUT of a file",
                    url,
                    lambda seconds: requests.put(url, content(), headers={"Content-Type": kind}, timeout=seconds),
                )
                attempt.check("PUT of a file", response)
                return response
        raise AssertionError("attempts end only by an error")

    def attempts(self) -> Iterator["Attempt"]:
        """Use each in a `with`, which pauses after a passing fault, and gives up when the time is over."""
        attempt = Attempt(self.timeout)
        while True:
            yield attempt

    def _log_in(self) -> None:
        """Through the SDK's own call, without its retries and its messages."""
        log_in = inspect.unwrap(internal(f"{_CLIENT}.bootstrap", "login_by_api_key"))
        internal(f"{_CLIENT}.session", "request_retries_ctx").set(0)
        answer: dict[str, Any] = {}

        def send(seconds: float) -> requests.Response:
            quiet = internal(f"{_CLIENT}.session", "request_log_error_ctx").set(False)
            try:
                answer.update(log_in(self._base, self._key, timeout=seconds))
            except internal("swanlab.exceptions", "ApiError") as error:
                return error.response.history[0] if error.response.history else error.response
            except (ValueError, TypeError) as error:
                if isinstance(error, requests.RequestException) and not isinstance(error, requests.JSONDecodeError):
                    raise
            finally:
                quiet.var.reset(quiet)
            return _success()

        name = "POST /api/login/api_key"
        for attempt in self.attempts():
            with attempt:
                attempt.check(name, attempt.send(name, self._base, send), lasting=True)
                break
        try:
            self._cookie, self._username = f"sid={answer['sid']}", answer["userInfo"]["username"]
        except (KeyError, TypeError):
            _refuse_stranger(name, "no login in it")


class Attempt:
    """The tries of one request."""

    def __init__(self, timeout: float) -> None:
        self.timed_out = False
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._pause, self._asked_to_wait = 0.25, 0.0

    def __enter__(self) -> None:
        self._asked_to_wait = 0.0

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Unconfirmed):
            return False
        left = self._deadline - time.monotonic()
        if left < 0.2 or self._asked_to_wait > left:
            asked = f" and asks to wait {self._asked_to_wait:g} s" if self._asked_to_wait else ""
            message = f"{error}{asked}. Gave up with no progress in the --timeout of {self._timeout:g} s."
            raise UploadError(message, lasting=True) from None
        time.sleep(max(min(self._pause, left - 0.1), self._asked_to_wait))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
        return True

    def send(self, name: str, url: str, send: Callable[[float], requests.Response]) -> requests.Response:
        host = urlsplit(url).hostname
        try:
            return send(max(min(self._deadline - time.monotonic(), self._timeout / 2, _LONGEST_REQUEST_S), 0.1))
        except requests.exceptions.SSLError:
            raise Unconfirmed(f"The TLS connection to {host} failed (REQUESTS_CA_BUNDLE sets the CAs)") from None
        except requests.RequestException as error:
            # The SDK's login wraps a timeout in a connection error.
            self.timed_out = isinstance(error, requests.Timeout) or "timed out" in str(error)
            what = "timed out" if self.timed_out else "was refused or lost"
            raise Unconfirmed(f"The connection to {host} {what} ({name})") from None

    def check(self, name: str, response: requests.Response, lasting: bool = False) -> None:
        status = response.status_code
        cause = f"The server answered {status} {response.reason} to {name}"
        if status >= 500 or status in _PASSING:
            with suppress(InvalidHeader):
                self._asked_to_wait = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
            raise Unconfirmed(cause)
        if status == 413:
            raise TooLarge(f"The server refuses {name} as too large (413). Raise its proxy's body limit.")
        if status >= 300:
            advice = ". Check the key and its rights with `swanlab login`" if status in (401, 403) else ""
            advice = ". Check the host, and any proxy's login" if status < 400 else advice
            raise UploadError(f"{cause}{advice}.", lasting or status == 401)


def _success() -> requests.Response:
    response = requests.Response()
    response.status_code = 200
    return response


def _check_is_swanlab(name: str, response: requests.Response, needs: str) -> None:
    text = response.content.decode(errors="replace").strip()
    try:
        answer = json.loads(text or "null")
        is_error = isinstance(answer, dict) and (
            answer.get("error") or answer.get("success") is False or answer.get("code") in range(400, 600)
        )
    except ValueError:
        answer, is_error = None, text.lower() not in ("ok", "created", "success", "accepted")
    if is_error or (needs and not (isinstance(answer, dict) and (needs == "*" or needs in answer))):
        _refuse_stranger(name, f"{response.status_code}, {response.headers.get('Content-Type', 'no content type')}")


def _refuse_stranger(name: str, details: str) -> NoReturn:
    raise UploadError(f"The answer to {name} is not SwanLab's ({details}). It may be a proxy's login page.", True)
