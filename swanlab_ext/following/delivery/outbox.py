"""Keep each alert until its channel has taken it, across restarts. Sending never holds up following."""

import json
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.findings.finding import SEVERITIES, Severity
from swanlab_ext.errors import show_traceback, text_of
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.delivery.channels import Channel, Message, NotDelivered, Refused
from swanlab_ext.following.delivery.routes import Recipients
from swanlab_ext.following.options import FollowOptions
from swanlab_ext.language import plural, say, translated
from swanlab_ext.plain import encodable
from swanlab_ext.store.followed import FollowerState

_INFO_EVERY_S = 3600
_FIRST_RETRY_S = 2
_LONGEST_RETRY_S = 300
_REFUSALS_IN_GROUPS = 5  # after so many, an alert goes alone: the service may object to another one's text
_FIRST_REFUSED_RETRY_S = 60
_LONGEST_REFUSED_RETRY_S = 3600  # a free DingTalk group is said to have 5,000 requests a month
_KEPT_WITHOUT_ADDRESS_S = 30 * 86_400
_ADOPT_EVERY_S = 60
_TICK_S = 0.25
_LONGEST_TITLE_BYTES = 200
# The start of <@all>, <at ...>, <!channel> or @name, by which the services mention someone. A link has /@workspace.
_MENTION = re.compile(r"<(?=[@!]|at\b)|(?<![\w/])@(?=\w)", re.ASCII)


@dataclass(eq=False)
class WaitingAlert:
    """One alert for one channel, in its final words. It is stored."""

    id: str
    title: str
    body: str
    kind: str
    severity: Severity
    posted_at: float
    mentions: list[str] = field(default_factory=list)
    refusals: int = 0

    @property
    def run(self) -> str:
        return self.title.rpartition(": ")[0]

    @property
    def is_gathered(self) -> bool:
        """Whether it waits for the hourly message. `finished` does not, since people wait for it."""
        return self.severity == "info" and self.kind != "finished"

    @property
    def text_in_group(self) -> str:
        return f"{self.title}\n{self.body}\n\n"


@dataclass
class LastSent:
    """When a channel last took a message, and one with the gathered alerts of severity `info`. It is stored."""

    at: float = 0
    info_at: float = 0


class Outbox:
    """A queue for each channel."""

    def __init__(
        self, channels: list[Channel], state: FollowerState, options: FollowOptions, warn: Callable[[str], None]
    ) -> None:
        self._state = state
        self._options = options
        self._warn = warn
        self._queues = {channel.digest: _Queue(channel, state, options, warn) for channel in channels}
        unwanted = 0
        for alert in self._adopt():
            if alert.posted_at < options.clock() - _KEPT_WITHOUT_ADDRESS_S:
                state.drop_alert(alert.id)
            else:
                unwanted += 1
        if unwanted:
            warn(
                plural(
                    unwanted,
                    "1 earlier alert waits for an address that is not given now. Give it again to have it sent.",
                    "{count:,} earlier alerts wait for an address that is not given now."
                    " Give it again to have them sent.",
                )
            )

    def send(self, alerts: Iterable[tuple[Alert, Recipients]] = ()) -> None:
        """Commit the state together with a poll's alerts, and only then let them go, as one message."""
        now, language = self._options.clock(), self._options.alerts.language
        new: dict[str, list[WaitingAlert]] = {address: [] for address in self._queues}
        for alert, recipients in alerts:
            what = say("{kind} ({severity})", kind=alert.label, severity=labels.SEVERITIES[alert.severity])
            title = f"{_cut(_as_text(alert.run), _LONGEST_TITLE_BYTES)}: {translated(what, language)}"
            for channel, mentions in recipients.items():
                body = _body(alert, language, channel)
                waiting = WaitingAlert(uuid.uuid4().hex, title, body, alert.kind, alert.severity, now, mentions)
                self._state.set_alert(waiting.id, channel.digest, waiting)
                new[channel.digest].append(waiting)
        self._state.commit()
        for address, queue in self._queues.items():
            queue.alerts.extend(new[address])
        if self._queues and now - self._adopted_at >= _ADOPT_EVERY_S:
            self._adopt()
        if not self._options.sends_in_background:
            for queue in self._queues.values():
                while queue.send_next():
                    pass

    def finish(self, seconds: float, is_last_chance: bool) -> None:
        """Send for so long at most, and leave the rest in the outbox.

        `is_last_chance`: no follower is expected to come after this one, so nothing waits for its hour.
        """
        deadline = time.monotonic() + seconds
        for queue in self._queues.values():
            queue.hurry(is_last_chance)
        if unsent := sum(queue.close(deadline) for queue in self._queues.values()):
            self._warn(
                plural(
                    unsent,
                    "1 alert was not delivered. It is kept, and is sent when this command runs again.",
                    "{count:,} alerts were not delivered. They are kept, and are sent when this command runs again.",
                )
            )

    def _adopt(self) -> list[WaitingAlert]:
        """Take over the alerts that dead followers have left. Return those that wait for other addresses."""
        self._adopted_at = self._options.clock()
        left = self._state.adopt_alerts(self._queues, WaitingAlert)
        for address, queue in self._queues.items():
            queue.alerts.extend([alert for its_address, alert in left if its_address == address])
        return [alert for address, alert in left if address not in self._queues]


class _Queue:
    """The alerts for one channel, with a thread that sends them at the channel's rate."""

    def __init__(
        self, channel: Channel, state: FollowerState, options: FollowOptions, warn: Callable[[str], None]
    ) -> None:
        self._channel = channel
        self._state = state
        self._clock = options.clock
        self._language = options.alerts.language
        self._warn = warn
        self.alerts: list[WaitingAlert] = []  # others only add to it, and only the thread removes from it
        self._note_name = f"sent to {channel.digest}"
        self._sent = state.note(self._note_name, LastSent) or LastSent()
        self._next_at = min(self._sent.at, self._clock()) + channel.gap_s
        self._retry_s = 0.0  # 0 while the channel works
        # Alerts that were often refused have a slower round of their own, which keeps no new one waiting.
        self._refused_retry_s = 0.0
        self._refused_next_at = 0.0
        self._holds_info = channel.is_for_people
        self._is_hurried = False
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="notify", daemon=True)
        if options.sends_in_background:
            self._thread.start()

    def hurry(self, with_info: bool) -> None:
        """Send what is due without a long wait between tries, and then end the thread."""
        self._holds_info = self._holds_info and not with_info
        self._next_at = min(self._next_at, self._clock() + self._channel.gap_s)
        self._retry_s = min(self._retry_s, _FIRST_RETRY_S)
        self._refused_next_at = 0
        self._is_hurried = True

    def close(self, deadline: float) -> int:
        """Wait for the thread. Returns how many alerts are due and were not sent."""
        if self._thread.is_alive():
            self._thread.join(max(deadline - time.monotonic(), 0))
        self._is_closed = True
        return len(self._due())

    def send_next(self) -> bool:
        """Send one message, if one is due. Returns whether it was taken."""
        group = self._next_group() if self._clock() >= self._next_at else []
        if not group:
            return False
        try:
            self._channel.send(_message(group, self._language))
        except Exception as error:  # nothing may end the thread
            self._note_failure(group, error)
            return False
        self._sent.at = self._clock()
        if any(alert.is_gathered and alert.posted_at >= self._sent.info_at for alert in group):
            self._sent.info_at = self._sent.at
        for alert in group:
            self.alerts.remove(alert)
        self._next_at = self._sent.at + self._channel.gap_s
        self._refused_next_at = 0  # whatever was wrong may be mended
        self._refused_retry_s = self._refused_retry_s if self.alerts else 0
        self._state.note_sent([alert.id for alert in group], self._note_name, self._sent)
        if self._retry_s:
            self._retry_s = 0
            self._warn(say("Alerts reach {address} again.", address=self._channel.name))
        return True

    def _work(self) -> None:
        while not self._is_closed and (not self._is_hurried or self._next_group()):
            if not self.send_next():
                time.sleep(_TICK_S)

    def _due(self) -> list[WaitingAlert]:
        alerts, info_at = self.alerts.copy(), self._sent.info_at
        if not self._holds_info or self._clock() >= info_at + _INFO_EVERY_S:
            return alerts
        # What was gathered for an hour's message, but did not fit into it, follows it at once.
        return [alert for alert in alerts if not alert.is_gathered or alert.posted_at < info_at]

    def _next_group(self) -> list[WaitingAlert]:
        """Return as many due alerts as fit into one message. The worst are chosen first, and all keep their order."""
        due = self._due()
        if not due or not self._channel.is_for_people:
            return due[:1]
        fresh = [alert for alert in due if alert.refusals < _REFUSALS_IN_GROUPS]
        if not fresh:
            return [min(due, key=lambda alert: alert.refusals)] if self._clock() >= self._refused_next_at else []
        chosen: set[WaitingAlert] = set()
        room = self._channel.most_bytes
        for alert in sorted(fresh, key=lambda alert: SEVERITIES.index(alert.severity)):
            room -= len(alert.text_in_group.encode())
            if chosen and room < 0:
                break
            chosen.add(alert)
        return [alert for alert in fresh if alert in chosen]

    def _note_failure(self, group: list[WaitingAlert], error: Exception) -> None:
        show_traceback(error)
        if isinstance(error, Refused):
            for alert in group:
                alert.refusals += 1
        if not self._retry_s:
            cause = text_of(error) if isinstance(error, NotDelivered) else type(error).__name__
            self._warn(
                say(
                    "Cannot send alerts to {address}: {cause}. They are kept, and sent when that passes.",
                    address=self._channel.name,
                    cause=cause,
                )
            )
        self._retry_s = min(max(2 * self._retry_s, _FIRST_RETRY_S), _LONGEST_RETRY_S)
        if isinstance(error, Refused) and group[0].refusals > _REFUSALS_IN_GROUPS:
            self._retry_s = _FIRST_RETRY_S
            wait_s = max(2 * self._refused_retry_s, _FIRST_REFUSED_RETRY_S)
            self._refused_retry_s = min(wait_s, _LONGEST_REFUSED_RETRY_S)
            self._refused_next_at = self._clock() + self._refused_retry_s
        self._next_at = self._clock() + max(self._retry_s, self._channel.gap_s)


def _message(group: list[WaitingAlert], language: str) -> Message:
    """Make one message of these alerts. The run with the worst one comes first, and each run's keep their order."""
    mentions = tuple(dict.fromkeys(name for alert in group for name in alert.mentions))
    if len(group) == 1:
        return Message(group[0].title, group[0].body, group[0].kind, mentions)
    worst_first = sorted(group, key=lambda alert: SEVERITIES.index(alert.severity))
    runs = dict.fromkeys(alert.run for alert in worst_first)
    body = "".join(alert.text_in_group for run in runs for alert in group if alert.run == run)
    title = translated(say("{count:,} alerts", count=len(group)), language)
    return Message(title, body.rstrip(), worst_first[0].kind, mentions)


def _body(alert: Alert, language: str, channel: Channel) -> str:
    """Return all that it takes to act on the alert from a phone. If that is too long, the path and the link stay."""
    if not channel.is_for_people:
        return json.dumps(alert.as_json())
    most_bytes = channel.most_bytes
    what = "\n".join(translated(part, language) for part in (alert.message, alert.advice) if part)
    local_time = datetime.fromisoformat(alert.time.replace("Z", "+00:00")).astimezone().isoformat(" ")
    where = _as_text("\n".join(part for part in (alert.path, alert.link, local_time) if part))
    room = max(most_bytes - len(where.encode()) - 1, most_bytes // 2)
    return _cut(f"{_cut(_as_text(what), room)}\n{where}", most_bytes)


def _as_text(text: str) -> str:
    """Return a text that may come from a log in a form that can be sent, and that mentions nobody."""
    return _MENTION.sub(r"\g<0> ", encodable(text))


def _cut(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= most_bytes else encoded[: most_bytes - 3].decode(errors="ignore") + "..."
