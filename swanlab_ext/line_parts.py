"""Pieces of log lines that many formats share: numbers, clocks and launchers' prefixes."""

import re
from datetime import datetime, timezone
from functools import lru_cache
from typing import NamedTuple

from swanlab_ext.lazy_regex import lazy_regex

# Ends a line whose own end is missing, so that its last number may be incomplete.
CUT = "\0"

NUMBER = r"[-+]?(?:\d{1,40}(?:\.\d{0,40})?(?:[eE][-+]?\d{1,4})?|\.\d{1,40}|[nN][aA][nN]|[iI][nN][fF](?:inity)?)"

_WRAPPED = lazy_regex(rf"(?:[\w.]{{1,30}}\(|\[ ?)({NUMBER})(?:,[^()]{{0,80}})?[)\]]")
_BARE = lazy_regex(NUMBER)
_YEAR_GLUED = lazy_regex(rf"({NUMBER}?)20\d\d-\d\d-\d\d[ T]")
DATE_AND_TIME = lazy_regex(r"(2\d{3}-\d\d-\d\d \d\d:\d\d):(\d\d)(?:[.,](\d{1,6}))?")
_LOOSE_CLOCK = lazy_regex(r"(2\d{3})[-/](\d\d)[-/](\d\d)[ T_-](\d\d:\d\d):(\d\d)(?:[.,](\d{1,3}))?")
_CONSTANTS = {"True": 1.0, "False": 0.0}

_PROCESS = (
    r"\[(?:default|rank)\d+\]: ?"  # torchrun
    r"|\((?:[\w.]{1,80} )?pid=\d+(?:, ip=[\d.]+)?\) ?"  # Ray
)
_GLUED_PROCESS = lazy_regex(_PROCESS)
_LAUNCHER = lazy_regex(
    rf"(?:{_PROCESS}"
    r"|\[\d+,\d+\]<std(?:out|err)>:"  # mpirun
    r"|\[pod/[^\]\s]{1,400}\] "  # kubectl logs --prefix
    r"|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+][\d:]+) (?:std(?:out|err) [FP] )?"  # container runtimes
    r"| {0,6}\d{1,6}: "  # srun
    r"){0,4}"
)
_HOST = lazy_regex(r"[A-Za-z0-9][\w.-]{0,80}: ")
# Unlike `RuntimeError: ` or `wandb: `, a host's name has a digit in it.
_HOST_BEFORE_TEXT = lazy_regex(
    r"(localhost|(?=[\w.-]{0,60}\d)(?![\w.]*(?:Error|Exception)|E[A-Z\d]\d{4}|\d+:)[\w.-]{2,60}): "
)
_RANK_IN_PREFIX = lazy_regex(r"\[rank(\d{1,7})\]|\[\d+,(\d{1,7})\]<")
_STAMP = lazy_regex(r"\d{4}-\d\d-\d\dT[\d:.]+")


def number(text: str) -> float | None:
    """Read all of `text` as a number: bare, `[1.5]`, `np.float64(1.5)`, `tensor(1.5, device=...)` or a boolean."""
    text = text.strip()
    if _BARE.fullmatch(text):
        return float(text)
    wrapped = _WRAPPED.fullmatch(text)
    return float(wrapped[1]) if wrapped else _CONSTANTS.get(text)


def last_number(text: str) -> float | None:
    """Read the number that ends a line, to which other output may be glued. None if it may be incomplete."""
    text = text.lstrip()
    if found := _WRAPPED.match(text):
        return float(found[1])
    if (found := _YEAR_GLUED.match(text)) and "." in found[1]:
        return float(found[1])
    found = _BARE.match(text)
    if not found:
        return None
    rest = text[found.end() :]
    if re.match(r"(?:[eE][-+]?)?[\0\ufffd]|[-.\d]|[eE][-+]?(?![A-Za-z])|[A-Za-z]\d", rest):
        return None
    return float(found[0])


def clock_in(text: str) -> float | None:
    """Read the last date and time in `text`, in seconds, as if it were UTC. The log's zone is applied later."""
    found = DATE_AND_TIME.findall(text)
    if not found:
        return None
    minute, second, fraction = found[-1]
    start = _minute_start(minute)
    return None if start is None else start + int(second) + (float("0." + fraction) if fraction else 0.0)


def loose_clock_in(text: str) -> float | None:
    """As `clock_in`, but the first date and time, and also as launchers and CANN write them."""
    found = _LOOSE_CLOCK.search(text)
    start = found and _minute_start("{}-{}-{} {}".format(*found.groups()))
    return start + int(found[5]) + float(f"0.{found[6] or 0}") if found and start else None


@lru_cache(maxsize=64)
def _minute_start(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=timezone.utc).timestamp() if moment.year <= 2200 else None


def without_launcher(line: str) -> str:
    found = _LAUNCHER.match(line)
    return line[found.end() :] if found else line


class PrefixedLine(NamedTuple):
    """A line, taken apart from its launcher's prefix."""

    prefix: str  # without time stamps, so the same for all lines of one process
    text: str
    rank: int | None
    host: str | None
    is_worker: bool  # of Ray, whose driver prints without a prefix


def split_prefix(line: str) -> PrefixedLine:
    host = _HOST_BEFORE_TEXT.match(line)
    text = without_launcher(line[host.end() :] if host else line)
    prefix = line[: len(line) - len(text)]
    if not prefix:
        return PrefixedLine("", line, None, None, False)
    if "<std" in prefix:  # mpirun repeats its tag in the middle of a line
        text = text.replace(prefix, "")
    rank = _RANK_IN_PREFIX.search(prefix)
    address = re.search(r"ip=([\d.]+)", prefix)
    name = host[1] if host else address[1] if address else None
    return PrefixedLine(
        _STAMP.sub("", prefix).strip(), text, int(rank[1] or rank[2]) if rank else None, name, "pid=" in prefix
    )


def without_glued_line(text: str) -> str:
    found = _GLUED_PROCESS.search(text)
    return text[: found.start()] if found else text


class Process:
    """The process that printed a line, known by its launcher's prefix. Finds its later lines among other ranks'."""

    def __init__(self, before: str) -> None:
        """`before` is what precedes the framework's own text."""
        rest = without_launcher(before)
        host = _HOST.match(rest) if rest == before else None
        if host:
            rest = without_launcher(before[host.end() :])
        prefix = before[: len(before) - len(rest)]
        self._pattern = re.compile(_STAMP.pattern.join(map(re.escape, _STAMP.split(prefix))))

    def own_text(self, line: str) -> str | None:
        """Return the line's text if this process printed it, without another's line that is glued to its end."""
        found = self._pattern.match(line)
        return without_glued_line(line[found.end() :]) if found else None
