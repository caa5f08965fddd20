"""A failure in few words, for a terminal, a table or an alert."""

import re

from swanlab_ext.failures.known_errors import signature_of
from swanlab_ext.failures.signature import Role
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.run import Run

CAUSES = {
    "device_memory": say("out of device memory"),
    "host_memory": say("out of host memory"),
    "communication": say("a communication failure"),
    "device": say("a device error"),
    "numerical": say("a NaN or an overflow"),
    "storage": say("a storage error"),
    "environment": say("a software environment error"),
    "exception": say("an exception in the code"),
    "killed": say("a killed process"),
    "cancelled": say("a request to stop"),
}
_HEADLINE_CHARS = 300
_CUT_MARK = "..."
_LONGEST_WORD = 50  # that a cut keeps whole
_NAMES_ERROR = re.compile(r"\w(?:Error|Exception): \S")
_ONLY_MARKS = re.compile(r"[\s^~]*")  # Python underlines the failing part of a line with these


def is_wait(failure: Failure) -> bool:
    """Tell whether the failure's rank is the one that others wait for, and not the one that printed its message."""
    signature = signature_of(failure.message)
    return signature is not None and signature.role is Role.WAIT


def died_at_start(run: Run) -> bool:
    """Tell whether the log of a job without steps proves that it made none. Else they may only be unreadable."""
    is_of_set_up = run.failure is not None and run.failure.kind == "environment"
    return not run.has_unread_steps and (bool(run.format) or is_of_set_up)


def cause_and_rank(failure: Failure) -> str:
    """Return words like `a device error, on rank 3`."""
    cause = CAUSES.get(failure.kind, failure.kind)
    if failure.rank is None:
        return cause
    if is_wait(failure):
        return joined(COMMA, [cause, say("waiting for rank {rank}", rank=failure.rank)])
    return joined(COMMA, [cause, say("on rank {rank}", rank=failure.rank)])


def headline(failure: Failure) -> str:
    """Return a failure in one line: its kind, its rank and the words that state its cause."""
    cause = cause_and_rank(failure)
    if not failure.is_certain:
        cause = say("probably {cause}", cause=cause)
    (line,) = shortened(failure.message, most_lines=1, line_chars=_HEADLINE_CHARS) or [""]
    return say("{cause}: {lines}", cause=cause, lines=repr(line))


def shortened(message: str, most_lines: int, line_chars: int) -> list[str]:
    """Return a few lines of a failure's message, each cut to a length. The words that state the cause stay."""
    lines = [" ".join(line.split()) for line in message.splitlines() if not _ONLY_MARKS.fullmatch(line)]
    if not lines:
        return []
    telling_line, _, _ = _place_of_cause(lines)
    others = [place for place in range(len(lines)) if place != telling_line]
    kept = sorted([telling_line, *others[: most_lines - 1]])
    return _each_cut([lines[place] for place in kept], line_chars)


def within(lines: list[str], most_chars: int) -> list[str]:
    """Cut the longest lines until all fit, with their line ends. The words that state the cause stay."""
    room = most_chars - len(lines)
    lengths = sorted(map(len, lines))
    for place, length in enumerate(lengths):
        share = room // (len(lengths) - place)
        if length > share:
            return _each_cut(lines, share)
        room -= length
    return lines


def _each_cut(lines: list[str], line_chars: int) -> list[str]:
    telling_line, words_start, words_end = _place_of_cause(lines)
    cut = [_cut_around(line, 0, 0, line_chars) for line in lines]
    cut[telling_line] = _cut_around(lines[telling_line], words_start, words_end, line_chars)
    return cut


def _place_of_cause(lines: list[str]) -> tuple[int, int, int]:
    """Return the line that states the cause, and where its telling words begin and end."""
    signature = signature_of("\n".join(lines))
    # Below an exception, a verdict's words tell less than the exception's own.
    if signature and not (signature.role is Role.VERDICT and any(map(_NAMES_ERROR.search, lines))):
        for place, line in enumerate(lines):
            if found := signature.regex.search(line):
                return place, found.start(), found.end()
    for place, line in enumerate(lines):
        if (found := _NAMES_ERROR.search(line)) and ": Caught " not in line:  # a data loader's quotes the real one
            return place, found.start(), found.end()
    return 0, 0, 0


def _cut_around(line: str, start: int, end: int, most_chars: int) -> str:
    """Cut the line's end, and its beginning too if `line[start:end]` would be lost otherwise. Words stay whole."""
    if len(line) <= most_chars:
        return line
    room = most_chars - len(_CUT_MARK)
    if end + most_chars // 4 > room:  # what follows the words often gives the particulars
        first = min(max(start - most_chars // 4, 0), len(line) - room)
        if first > 0:
            next_word = line.find(" ", first - 1, min(first + _LONGEST_WORD, start)) + 1
            word = line.rfind(" ", max(first - _LONGEST_WORD, 0), first) + 1
            line = _CUT_MARK + line[next_word or word or first :]
    if len(line) <= most_chars:
        return line
    last = line.rfind(" ", max(room - _LONGEST_WORD, room // 2), room + 1)
    return line[: room if last < 0 else last] + _CUT_MARK
