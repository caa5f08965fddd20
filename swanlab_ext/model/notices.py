"""Say each kind of thing once, with a count."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from swanlab_ext.language import COMMA, Code, Message, joined, say

T = TypeVar("T")

# The notices that one layer gives and another acts on.
WITH_HINT = Code("{fact}. {hint}")
DIED_BEFORE_FIRST_STEP = Code("its job died, and no training step could be read from it. The cause is {cause}")
MAY_BE_CAUGHT = Code("It printed an error, which it may have caught: {error}")
CANNOT_COMPUTE = Code("Cannot compute {keys}: the log does not say enough")
NOT_FINITE = Code("A loss or gradient norm was not finite, or was hidden, at {steps}, first at {first:,}")
RESUMED = Code("Training resumed at step {steps}")
LINE_CUT = Code("ended too early, so the part that is cut short was left out")

# What differs between two notices of one kind: quoted text, places in files, paths, and numbers.
_PARTICULARS = re.compile(r"""(?<!\w)'.*'|".*"|(?:\S+:\d+(?:, |\b))+(?:\.\.\.)?|(?<!\S)/\S+|\d[\d,.]*(?: \d[\d,.]*)*""")


def count(number: int, noun: str, plural: str = "") -> str:
    """`1 line`, `1,200 lines`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def duration(seconds: float) -> str:
    """`4.4 s`, `12 min`, `6.1 h`, `3.5 days`."""

    def rounded(size: int) -> str:
        return f"{seconds / size:,.1f}".removesuffix(".0")

    if seconds >= 2 * 86_400:
        return say("{number} days", number=rounded(86_400))
    if seconds >= 2 * 3600:
        return say("{number} h", number=rounded(3600))
    return say("{number} min", number=rounded(60)) if seconds >= 120 else say("{number:.3g} s", number=seconds)


def with_hint(fact: str, hint: str) -> str:
    """Make a notice whose advice is about flags. A page shows only the fact."""
    return WITH_HINT.say(fact=fact, hint=hint)


def without_hint(notice: str) -> str:
    """Return a notice's fact alone."""
    if isinstance(notice, Message) and notice.code is WITH_HINT:
        return notice.values["fact"]
    return notice


def some(names: Sequence[object], most: int = 3) -> str:
    """`a, b, c and 5 more`."""
    listed = joined(COMMA, map(str, names[:most]))
    return say("{names} and {count:,} more", names=listed, count=len(names) - most) if len(names) > most else listed


def kind_of(notice: str) -> str:
    """Return what notices of one kind share: their codes, and the words that were filled in."""
    if not isinstance(notice, Message):
        return _PARTICULARS.sub("", notice)
    filled_in = notice.parts or notice.values.values()
    inner_kinds = [kind_of(value) for value in filled_in if isinstance(value, str)]
    if notice.parts is not None:
        return "".join(inner_kinds)
    return (notice.plural_code or notice.code).template + "".join(inner_kinds)


def by_kind(items: Iterable[T], text_of: Callable[[T], str]) -> list[list[T]]:
    """Group the items whose texts differ only in their particulars."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(kind_of(text_of(item)), []).append(item)
    return list(groups.values())


def once_each(notices: Iterable[str]) -> list[str]:
    """The first notice of each kind, with the number of the others."""
    groups = by_kind(dict.fromkeys(notices), str)
    return [
        say("{notice} (and {count:,} more like it)", notice=first, count=len(others)) if others else first
        for first, *others in groups
    ]
