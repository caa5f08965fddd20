"""Say each kind of thing once, with a count."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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

_MOST_OF_A_KIND = 5  # that are told in full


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
    """Return what notices of one kind share: their code, and those of the messages in them."""
    if not isinstance(notice, Message):
        return notice
    inner = "".join(kind_of(value) for value in notice.parts or notice.values.values() if isinstance(value, Message))
    return inner if notice.parts is not None else (notice.plural_code or notice.code).template + inner


def by_kind(items: Iterable[T], text_of: Callable[[T], str]) -> list[list[T]]:
    """Group the items whose texts differ only in their values."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(kind_of(text_of(item)), []).append(item)
    return list(groups.values())


def told_and_untold(items: Iterable[T], text_of: Callable[[T], str]) -> Iterator[tuple[list[list[T]], list[T]]]:
    """Yield for each kind a few groups of items with the very same text, and the items that have yet other texts."""
    for of_kind in by_kind(items, text_of):
        by_text: dict[str, list[T]] = {}
        for item in of_kind:
            by_text.setdefault(text_of(item), []).append(item)
        groups = list(by_text.values())
        yield groups[:_MOST_OF_A_KIND], [item for group in groups[_MOST_OF_A_KIND:] for item in group]


def once_each(notices: Iterable[str]) -> list[str]:
    """Return the first few notices of each kind, the last of them with the number of the others."""
    kept = []
    for groups, others in told_and_untold(dict.fromkeys(notices), lambda notice: notice):
        *first, last = (group[0] for group in groups)
        kept += [
            *first,
            say("{notice} (and {count:,} more like it)", notice=last, count=len(others)) if others else last,
        ]
    return kept
