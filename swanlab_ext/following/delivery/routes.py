"""Which addresses and rules apply to which job: the flags, and the entries of `--alerts FILE`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext.analysis.findings.finding import SEVERITIES, Severity
from swanlab_ext.errors import UsageError, show_traceback, text_of
from swanlab_ext.following.delivery.channels import AppriseChannel, Channel, CommandChannel, Message, NotDelivered
from swanlab_ext.following.delivery.chats import chat_bot
from swanlab_ext.following.options import AlertOptions
from swanlab_ext.following.rules import TeamRule
from swanlab_ext.language import say, translated

_ENTRY_KEYS = ("jobs", "notify", "level", "rules", "mention")
_MENTION = re.compile(r"[\w@.+:<>!^-]{1,80}")

Recipients = dict[Channel, list[str]]  # an alert's channels, and whom it calls in each


@dataclass(frozen=True)
class Route:
    """The jobs that match `jobs` have these rules, and their alerts from `level` up go to these channels."""

    jobs: str
    channels: Sequence[Channel]
    level: Severity
    rules: Sequence[TeamRule] = ()
    mentions: Sequence[str] = ()  # whom a critical alert calls: in these channels, or in any if there is none


class Routes:
    """All routes. Making it checks every address, rule and entry, and raises `UsageError` for a bad one."""

    def __init__(self, options: AlertOptions, clock: Callable[[], float], warn: Callable[[str], None]) -> None:
        self._clock = clock
        self._channels: dict[str, Channel] = {}  # by digest, so that an address that is given twice gets an alert once
        self._counts: Counter[str] = Counter()  # of the channels of each service
        self._level = options.notify_level
        self._routes = [self._route({"jobs": "*", "notify": list(options.notify), "rules": list(options.rules)})]
        for number, entry in enumerate(_entries_in(Path(options.alerts_file)) if options.alerts_file else [], 1):
            try:
                self._routes.append(self._route(entry))
            except UsageError as error:
                where = {"file": options.alerts_file, "number": number}
                raise UsageError(say("{file}, entry {number}: {problem}", **where, problem=text_of(error))) from None
        if options.on_alert:
            self._routes.append(Route("*", (self._shared(CommandChannel(options.on_alert, warn)),), "info"))

    @property
    def channels(self) -> list[Channel]:
        return list(self._channels.values())

    def recipients(self, places: Iterable[str], severity: Severity) -> Recipients:
        """Return where an alert goes. The globs are matched against `places`."""
        routes = self._matching(places)
        levels = SEVERITIES[SEVERITIES.index(severity) :]
        called: Recipients = {channel: [] for route in routes if route.level in levels for channel in route.channels}
        for route in routes if severity == "critical" else []:
            for channel in route.channels or called:
                called[channel] += route.mentions
        return called

    def rules_for(self, places: Iterable[str]) -> list[TeamRule]:
        return list(dict.fromkeys(rule for route in self._matching(places) for rule in route.rules))

    def send_test(self, language: str) -> list[tuple[bool, str]]:
        """Send one message to each address, at once. Returns whether it arrived, and a line that says what came back.

        The command of `--on-alert` is not run, since it may stop or resubmit a job.
        """
        channels = [channel for channel in self.channels if channel.is_for_people]
        if not channels:
            raise UsageError(say("--test-alert needs an address. Give --notify, or --alerts with a `notify` entry."))
        title = translated(say("Test"), language)
        body = translated(say("This is a test. Alerts about training runs will arrive here."), language)
        results: list[tuple[bool, str]] = []
        for channel in channels:
            try:
                answer = channel.send(Message(title, body))
                results.append((True, say("{address}: delivered ({answer}).", address=channel.name, answer=answer)))
            except NotDelivered as error:
                show_traceback(error)
                line = say("{address}: not delivered, since {answer}.", address=channel.name, answer=text_of(error))
                results.append((False, line))
        return results

    def _matching(self, places: Iterable[str]) -> list[Route]:
        return [route for route in self._routes if any(fnmatchcase(place, route.jobs) for place in places)]

    def _shared(self, channel: Channel) -> Channel:
        """Return the one channel for this address. The second of a service is shown with its number."""
        if channel.digest not in self._channels:
            self._counts[channel.name] += 1
            if (number := self._counts[channel.name]) > 1:
                channel.name = f"{channel.name} ({number})"
        return self._channels.setdefault(channel.digest, channel)

    def _route(self, entry: Any) -> Route:
        """Check an entry of the file. The flags are one too."""
        # No message quotes a key or a value: a slip of the hand may have put an address anywhere.
        if not isinstance(entry, dict) or not entry.keys() <= set(_ENTRY_KEYS):
            raise UsageError(say("An entry may only have the keys {keys}.", keys=", ".join(_ENTRY_KEYS)))
        jobs = entry.get("jobs")
        if not isinstance(jobs, str) or not jobs or jobs.startswith("/"):
            raise UsageError(say('`jobs` must be a glob over paths below the followed folder, such as "rl-team/*".'))
        level = entry.get("level", self._level)
        if level not in SEVERITIES:
            raise UsageError(say("`level` must be one of {levels}.", levels=", ".join(SEVERITIES)))
        mentions = _texts(entry, "mention")
        if not all(map(_MENTION.fullmatch, mentions)):
            raise UsageError(say("`mention` must list phone numbers, user ids or `all`, each without spaces."))
        channels = [self._shared(chat_bot(url, self._clock) or AppriseChannel(url)) for url in _texts(entry, "notify")]
        rules = [TeamRule.parse(rule) for rule in _texts(entry, "rules")]
        return Route(jobs.rstrip("/"), channels, level, rules, mentions)


def _entries_in(file: Path) -> list[Any]:
    try:
        entries = yaml.safe_load(file.expanduser().read_bytes())
    except OSError as error:
        raise UsageError(
            say("{file} cannot be read ({cause}). Check the path of --alerts.", file=str(file), cause=error.strerror)
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text would quote the line, with its secret
        raise UsageError(
            say(
                "{file} is not valid YAML, near line {line}. Put globs, URLs and rules in quotes.",
                file=str(file),
                line=mark.line + 1 if mark else 1,
            )
        ) from None
    if not isinstance(entries, list) or not entries:
        raise UsageError(say("{file} must be a list of entries, each of which begins with `- jobs:`.", file=str(file)))
    return entries


def _texts(entry: dict[str, Any], key: str) -> list[str]:
    value = entry.get(key, [])
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise UsageError(say("`{key}` must be a list of texts in quotes.", key=key))
    return texts
