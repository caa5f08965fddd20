"""Say each kind of thing once, with a count."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

# What differs between two notices of one kind: quoted text, places in files, paths, and numbers.
_PARTICULARS = re.compile(r"""(?<!\w)'.*'|".*"|(?:\S+:\d+(?:, |\b))+(?:\.\.\.)?|(?<!\S)/\S+|\d[\d,.]*(?: \d[\d,.]*)*""")


def count(number: int, noun: str, plural: str = "") -> str:
    """`1 line`, `1,200 lines`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def duration(seconds: float) -> str:
    """`4.4 s`, `12 min`, `6.1 h`, `3.5 days`."""
    for unit, size, least in (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= least * size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"


def some(names: Sequence[object], most: int = 3) -> str:
    """`a, b, c and 5 more`."""
    listed = ", ".join(map(str, names[:most]))
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


@lru_cache(maxsize=1024)
def kind_of(notice: str) -> str:
    """The notice without its particulars, and without plurals."""
    return re.sub(r"s\b", "", _PARTICULARS.sub("", notice))


def by_kind(items: Iterable[T], text_of: Callable[[T], str]) -> list[list[T]]:
    """Group the items whose texts differ only in their particulars."""
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(kind_of(text_of(item)), []).append(item)
    return list(groups.values())


def once_each(notices: Iterable[str]) -> list[str]:
    """The first notice of each kind, with the number of the others."""
    groups = by_kind(dict.fromkeys(notices), str)
    return [f"{first} (and {len(others):,} more like it)" if others else first for first, *others in groups]
