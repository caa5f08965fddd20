"""What an address is to the outbox, and two kinds of it: a service that Apprise knows, and the team's own command."""

import hashlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import IO, Any

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say

_DIGEST_ROUNDS = 20_000  # an address may hold a short password, which must stay hard to guess from its digest
_COMMAND_TIMEOUT_S = 300
_STANDARD_ERROR = 2
_APPRISE_TYPES = {"failure": "failure", "finished": "success"}


class NotDelivered(Exception):
    """The message did not arrive. The text says why, and holds no part of the address."""


class Refused(NotDelivered):
    """The service answered that it does not take the message."""


@dataclass(frozen=True)
class Message:
    """One message, as plain text in the reader's language."""

    title: str
    body: str
    kind: str = ""  # of its worst alert
    mentions: tuple[str, ...] = ()  # whom it calls, as the service names them, or `all`


class Channel(ABC):
    """One address. It holds a secret, so only `name` is ever shown, and only `digest` is stored."""

    gap_s: float = 1  # between two messages
    most_bytes = 4000  # of one message's body
    is_for_people = True  # it gets text, in groups. A program gets each alert's JSON.

    def __init__(self, name: str, address: str) -> None:
        self.name = name
        secret = address.encode(errors="backslashreplace")
        self.digest = hashlib.pbkdf2_hmac("sha256", secret, b"swanlab-ext outbox", _DIGEST_ROUNDS).hex()[:16]

    @abstractmethod
    def send(self, message: Message) -> str:
        """Return what came back, or raise `NotDelivered`."""


class AppriseChannel(Channel):
    """Slack, mail, and the many other services of Apprise."""

    def __init__(self, url: str) -> None:
        scheme, separator, _ = url.partition("://")
        super().__init__(f"{scheme}://..." if separator and scheme.isalnum() else say("the address"), url)
        if not find_spec("apprise"):
            raise UsageError(
                say(
                    "{address} is no webhook of DingTalk, Feishu or WeCom. Other services need the notify extra:"
                    " pip install 'swanlab-ext[notify]'.",
                    address=self.name,
                )
            )
        import apprise

        logging.getLogger("apprise").disabled = True  # its messages quote the address
        self._service: Any = apprise.Apprise()
        is_known = False
        with suppress(ValueError):
            is_known = self._service.add(url)
        if not is_known:
            raise UsageError(
                say(
                    "Alerts cannot be sent to {address}. Give the webhook URL of a DingTalk, Feishu or WeCom bot,"
                    " or a URL in one of Apprise's forms.",
                    address=self.name,
                )
            )
        # A service would cut a longer group, and lose its last alerts.
        self.most_bytes = min(self.most_bytes, *(service.body_maxlen for service in self._service))

    def send(self, message: Message) -> str:
        kind = _APPRISE_TYPES.get(message.kind, "warning")
        body = "\n".join([message.body, *message.mentions])
        if not self._service.notify(body, message.title, notify_type=kind, body_format="text"):
            raise NotDelivered(say("it cannot be reached, or it refused the message"))
        return say("it took the message")


class CommandChannel(Channel):
    """`--on-alert`. The shell gets the user's own words only, and the alert comes on standard input."""

    gap_s = 0
    is_for_people = False

    def __init__(self, command: str, warn: Callable[[str], None]) -> None:
        super().__init__("--on-alert", f"command {command}")
        self._command = command
        self._warn = warn

    def send(self, message: Message) -> str:
        """A command that fails is not run again: it may have resubmitted a job already."""
        # A terminal may show the live table, above which only `sys.stderr` can print.
        with tempfile.TemporaryFile("w+", errors="replace") if os.isatty(_STANDARD_ERROR) else nullcontext() as output:
            status = self._run(message, output or _STANDARD_ERROR)
            if output:
                with suppress(OSError):
                    output.seek(0)
                    sys.stderr.writelines(line.rstrip("\n") + "\n" for line in output)
        return str(status)

    def _run(self, message: Message, output: IO[str] | int) -> int:
        try:
            process = subprocess.Popen(
                self._command, shell=True, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise NotDelivered(say("it cannot be started ({cause})", cause=error.strerror)) from None
        try:
            process.communicate(f"{message.body}\n".encode(), _COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._warn(
                say(
                    "The command of --on-alert was stopped after {seconds} s, for the alert {title!r}.",
                    seconds=_COMMAND_TIMEOUT_S,
                    title=message.title,
                )
            )
        else:
            if process.returncode:
                self._warn(
                    say(
                        "The command of --on-alert ended with status {status}, for the alert {title!r}."
                        " It is not run again for that alert.",
                        status=process.returncode,
                        title=message.title,
                    )
                )
        return process.returncode
