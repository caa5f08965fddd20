"""A report as plain text in blocks. Each renderer translates and escapes all of it, so users' text stays text."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swanlab_ext.language import say, translated
from swanlab_ext.model.series import Series

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str
    tone: str = ""  # good, warn, bad, lead, note, or code


@dataclass
class Table:
    columns: list[str]  # empty for a table of names and values
    rows: list[list[str]]
    is_of_figures: bool = False  # its cells are short, and are better not broken
    spare_columns: list[str] = field(default_factory=list)  # a narrow terminal drops these, in this order


class Mark(NamedTuple):
    first_step: int
    last_step: int
    label: str
    tone: str = "bad"  # or event, or best


@dataclass
class Plot:
    title: str
    lines: dict[str, Series]
    marks: list[Mark] = field(default_factory=list)
    ceiling: float | None = None  # of the first view, so that one compile step does not flatten the rest
    saves: list[int] = field(default_factory=list)


@dataclass
class Bar:
    parts: list[tuple[str, float, str]]  # a name, its size, and that size in words


@dataclass
class Fold:
    """Closed until the reader opens it."""

    title: str
    blocks: list["Block"]


Block = Heading | Paragraph | Table | Plot | Bar | Fold


@dataclass
class Document:
    title: str
    blocks: list[Block]


def printable(text: object, language: str = "en") -> str:
    """Without the characters that would steer a terminal."""
    return _CONTROL.sub("\ufffd", translated(text, language))


def number(value: float | None) -> str:
    if value is None:
        return say("unknown")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def settings_table(names: list[str], changed: dict[str, list[Any]], most: int = 60) -> list[Block]:
    if not changed:
        return [Paragraph(say("None."))]

    def shown(value: Any) -> str:
        text = say("(not stated)") if value is None else str(value)
        return text if len(text) <= 80 else f"{text[:30]}...{text[-45:]}"

    rows = [[key, *map(shown, changed[key])] for key in list(changed)[:most]]
    more = Paragraph(say("{count:,} more settings differ.", count=len(changed) - most), "note")
    return [Table([say("Setting"), *names], rows), *[more] * (len(changed) > most)]
