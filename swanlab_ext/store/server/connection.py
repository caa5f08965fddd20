"""Requests to a SwanLab server. One that returns has succeeded: all else is retried here, or raised."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from swanlab_ext.errors import SwanLabExtError, text_of
from swanlab_ext.language import say
from swanlab_ext.store.sdk import current_settings, internal

HURRIED_S = 0.5  # for which a 500 is retried once some run has failed
_PASSING = (408, 425, 429)
_LOGIN = "/login/api_key"
_LOGINS = 3  # for one request, before a 401 counts
_BACK_OFF = wait_exponential(0.25, max=15)
_LONGEST_REQUEST_S = 60
_SHORTEST_REQUEST_S = 0.1

T = TypeVar("T")


class UploadError(SwanLabExtError):
    """A request failed. `is_general`: other runs would fare no better."""

    def __init__(self, message: str, is_general: bool = False) -> None:
        super().__init__(message)
        self.is_general = is_general


class TooLarge(UploadError):
    """The server, or a proxy before it, answered 413."""


class PassingFault(UploadError):
    """One try of a request failed in a way that passes. It may have been carried out all the same."""

    def __init__(self, cause: str, status: int = 0, retry_after_s: float = 0, timed_out: bool = False) -> None:
        super().__init__(cause, is_general=status != HTTPStatus.INTERNAL_SERVER_ERROR)
        self.status = status  # 0 if there was no answer
        self.retry_after_s = retry_after_s
        self.timed_out = timed_out


class Connection:
    """One login to the server that SwanLab's settings name."""

    def __init__(self, timeout: float) -> None:
        """Nothing is sent yet. `timeout` is how long one request may be retried."""
        try:
            settings = current_settings()
        except ValueError as error:
            raise SwanLabExtError(
                say("SwanLab's settings are not valid ({kind}). Check SWANLAB_*.", kind=type(error).__name__)
            ) from None
        if not settings.api_key:
            raise SwanLabExtError(
                say("There is no API key. Run `swanlab login`, or set SWANLAB_API_KEY (and SWANLAB_API_HOST).")
            )
        self.timeout = timeout
        self.timeout_of_500 = timeout  # a 500 may concern one experiment only, so the others need not wait as long
        self.host = settings.api_host.rpartition("@")[2]
        page = urlsplit(settings.web_host)
        self.web_host = page._replace(netloc=page.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self.account = hashlib.sha256(settings.api_key.encode()).hexdigest()[:8]
        self.projects: dict[tuple[str, str], dict[str, Any]] = {}  # the server's answers, by workspace and name
        self._key = settings.api_key
        self._base = settings.api_host.rstrip("/") + "/api"
        self._session = requests.Session()
        self._session.headers.update(internal("swanlab.sdk.internal.pkg.client.session", "create")().headers)
        self._environment = self._session.merge_environment_settings(self._base, {}, None, None, None)
        self._username = ""
        self._cookie = ""

    @property
    def username(self) -> str:
        if not self._cookie:
            self.retry(self._log_in)
        return self._username

    def without_key(self, text: str) -> str:
        return text.replace(self._key, "***")

    def retry(self, try_once: Callable[[], T]) -> T:
        """Call `try_once` until it raises no `PassingFault`, or the time is up."""
        return Retrying(retry=retry_if_exception_type(PassingFault), wait=self._pause_or_give_up)(try_once)

    def _pause_or_give_up(self, tries: RetryCallState) -> float:
        fault: Any = tries.outcome and tries.outcome.exception()
        timeout = self.timeout if fault.is_general else min(self.timeout, self.timeout_of_500)
        left = timeout - (tries.seconds_since_start or 0)
        if left >= max(2 * _SHORTEST_REQUEST_S, fault.retry_after_s):
            return max(min(_BACK_OFF(tries), left - _SHORTEST_REQUEST_S), fault.retry_after_s)
        cause = text_of(fault)
        if fault.retry_after_s:
            cause = say("{cause} and asks to wait {seconds:g} s", cause=cause, seconds=fault.retry_after_s)
        message = say(
            "{cause}. Gave up with no progress in the --timeout of {seconds:g} s.", cause=cause, seconds=timeout
        )
        raise UploadError(message if timeout == self.timeout else say("{clause}.", clause=cause), fault.is_general)

    def call(
        self, method: str, path: str, body: Any = None, needs: str = "", may_fail_with: tuple[int, ...] = ()
    ) -> requests.Response:
        """Make a request that is safe to repeat. Its answer must have the field `needs`; "*" stands for any."""
        text = json.dumps(body) if body else ""
        return self.retry(partial(self.call_once, method, path, text, needs, may_fail_with))

    def call_once(
        self, method: str, path: str, body: str, needs: str = "", may_fail_with: tuple[int, ...] = ()
    ) -> requests.Response:
        """Make one try of a request, with a new login if the old one has run out."""
        name = f"{method} /api{path.partition('?')[0]}"
        for _ in range(_LOGINS):
            if not self._cookie:
                self._log_in()
            headers = {**self._session.headers, "Cookie": self._cookie, "Content-Type": "application/json"}
            response = self._send(name, requests.Request(method, self._base + path, headers, data=body.encode()))
            if response.status_code != HTTPStatus.UNAUTHORIZED:
                break
            self._cookie = ""
        if response.status_code not in may_fail_with:
            _check_status(name, response)
            _check_is_swanlab(name, response, needs)
        return response

    def put_file(self, url: str, content: bytes, kind: str) -> requests.Response:
        """Send a file to the storage, which gets no login."""
        name = say("PUT of a file")
        request = requests.Request("PUT", url, {"Content-Type": kind}, data=content)
        return self.retry(lambda: _check_status(name, self._send(name, request, is_to_storage=True)))

    def _log_in(self) -> None:
        """Make one try. The SDK's own call is not used, because it prints a refusal to standard output."""
        name = f"POST /api{_LOGIN}"
        request = requests.Request("POST", self._base + _LOGIN, {**self._session.headers, "authorization": self._key})
        try:
            answer = _check_status(name, self._send(name, request)).json()
            self._username = answer["userInfo"]["username"]
            self._cookie = f"sid={answer['sid']}"
        except UploadError as error:
            error.is_general = True
            raise
        except (KeyError, TypeError, ValueError):
            _refuse_stranger(name, say("no login in it"))

    def _send(self, name: str, request: requests.Request, is_to_storage: bool = False) -> requests.Response:
        """Return the answer, whatever its status."""
        host = urlsplit(request.url).hostname
        seconds = max(min(self.timeout / 2, _LONGEST_REQUEST_S), _SHORTEST_REQUEST_S)
        environment = self._environment
        if is_to_storage:  # another host, for which other proxies may be set
            environment = self._session.merge_environment_settings(request.url, {}, None, None, None)
        try:
            return self._session.send(request.prepare(), timeout=seconds, allow_redirects=is_to_storage, **environment)
        except requests.exceptions.SSLError:
            cause = say("The TLS connection to {host} failed (REQUESTS_CA_BUNDLE sets the CAs)", host=host)
        except requests.RequestException as error:
            # A timeout while the body is sent or read comes as a connection error.
            if isinstance(error, requests.Timeout) or "timed out" in str(error):
                cause = say("The connection to {host} timed out ({request})", host=host, request=name)
                raise PassingFault(cause, timed_out=True) from None
            cause = say("The connection to {host} was refused or lost ({request})", host=host, request=name)
        raise PassingFault(cause)


def _check_status(name: str, response: requests.Response) -> requests.Response:
    """Return the answer if it is a success."""
    status = response.status_code
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return response
    cause = say("The server answered {status} to {request}", status=f"{status} {response.reason}", request=name)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING:
        with suppress(InvalidHeader):
            raise PassingFault(cause, status, Retry().parse_retry_after(response.headers.get("Retry-After", "0")))
        raise PassingFault(cause, status)
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        raise TooLarge(
            say("The server refuses {request} as too large (413). Raise its proxy's body limit.", request=name)
        )
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        message = say("{cause}. Check the key and its rights with `swanlab login`.", cause=cause)
        raise UploadError(message, is_general=status == HTTPStatus.UNAUTHORIZED)
    if status < HTTPStatus.BAD_REQUEST:
        raise UploadError(say("{cause}. Check the host, and any proxy's login.", cause=cause))
    raise UploadError(say("{clause}.", clause=cause))


def _check_is_swanlab(name: str, response: requests.Response, needs: str) -> None:
    """Refuse a success that something else has answered, or that holds an error."""
    text = response.content.decode(errors="replace").strip()
    try:
        answer = json.loads(text or "null")
        is_error = isinstance(answer, dict) and (
            answer.get("error") or answer.get("success") is False or answer.get("code") in range(400, 600)
        )
    except ValueError:
        answer = None
        is_error = text.lower() not in ("ok", "created", "success", "accepted")
    is_nothing = text == "null" or response.status_code == HTTPStatus.NO_CONTENT
    has_field = needs in ("*", *answer) if isinstance(answer, dict) else needs == "*" and is_nothing
    if is_error or (needs and not has_field):
        _refuse_stranger(name, f"{response.status_code}, {response.headers.get('Content-Type', '-')}")


def _refuse_stranger(name: str, details: str) -> NoReturn:
    message = say(
        "The answer to {request} is not SwanLab's ({details}). It may be a proxy's login page.",
        request=name,
        details=details,
    )
    raise UploadError(message, is_general=True)
