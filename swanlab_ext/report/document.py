"""A report as plain text in blocks. Each renderer translates and escapes all of it, so users' text stays text."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say, translated
from swanlab_ext.model.dates import seconds_of
from swanlab_ext.model.series import Series
from swanlab_ext.reading.options import zone_named

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_SETTINGS = 60


@dataclass
class Heading:
    """Level 2 begins a run or a section of its own, and level 3 a part of one."""

    text: str
    level: int = 2


@dataclass
class Paragraph:
    """Some sentences."""

    text: str
    tone: str = ""  # good, warn, bad, lead, note, or code


@dataclass
class Table:
    """Rows of text."""

    columns: list[str]  # empty for a table of names and values
    rows: list[list[str]]
    is_of_figures: bool = False  # its cells are short, and are better not broken
    spare_columns: list[str] = field(default_factory=list)  # a narrow terminal drops these, in this order
    marked_rows: int = 0  # so many of the first rows need attention
    is_of_prose: bool = False  # its cells are texts with lines of their own


@dataclass
class Index(Table):
    """A table with one row for each of the document's pages. On a page it sorts and filters."""

    sort_keys: dict[str, list[Any]] = field(default_factory=dict)  # by column; other columns sort by their text

    def order(self, column: int) -> list[int]:
        """Return the places of the rows that have a value in this column, from the lowest value."""
        keys = self.sort_keys.get(self.columns[column]) or [row[column].casefold() for row in self.rows]
        return sorted((place for place, row in enumerate(self.rows) if row[column] != "-"), key=keys.__getitem__)


class Tiles(Table):
    """The key figures, each a row of a name, a value and a note. A page shows them side by side."""

    def __init__(self) -> None:
        super().__init__([say("Figure"), say("Value"), ""], [])

    def add(self, name: str, value: str, note: str = "") -> None:
        self.rows.append([name, value, note])


class Mark(NamedTuple):
    """A step or a stretch of steps on a plot."""

    first_step: int
    last_step: int
    label: str
    tone: str = "bad"  # or event, or best


@dataclass
class Plot:
    """Lines over steps. Only a page draws it."""

    title: str
    lines: dict[str, Series]
    marks: list[Mark] = field(default_factory=list)
    ceiling: float | None = None  # of the first view, so that one compile step does not flatten the rest
    saves: list[int] = field(default_factory=list)
    limits: list[tuple[str, Series]] = field(default_factory=list)  # named lines that a rule sets
    is_large: bool = False
    axis: str = say("step")


@dataclass
class Bar:
    """The parts of a whole. Markdown shows it as a table."""

    parts: list[tuple[str, float, str]]  # a name, its size, and that size in words


@dataclass
class Fold:
    """Closed until the reader opens it. One without blocks is not shown."""

    title: str
    blocks: list["Block"]

    def opened(self) -> list["Block"]:
        return [Heading(self.title), *self.blocks] if self.blocks else []


Block = Heading | Paragraph | Table | Plot | Bar | Fold


@dataclass
class Document:
    """A whole report. One of several runs has a page for each."""

    title: str
    blocks: list[Block]
    pages: list["Document"] = field(default_factory=list)
    pages_in_markdown: int = 0  # it can't hide any, so it has only the first


def printable(text: object, language: str = "en") -> str:
    """Translate a text, and replace the characters that would steer a terminal."""
    return _CONTROL.sub("\ufffd", translated(text, language))


def number(value: float | None) -> str:
    """Return four significant digits, or a whole number with thousands commas."""
    if value is None:
        return say("unknown")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def shown_setting(value: Any, most_chars: int = 80) -> str:
    """Return a setting's value. A long one keeps its start and its end."""
    text = say("(not stated)") if value is None else str(value)
    if len(text) <= most_chars:
        return text
    return f"{text[: most_chars // 3]}...{text[-most_chars // 2 :]}"


def settings_table(names: list[str], changed: dict[str, list[Any]]) -> list[Block]:
    """Show settings side by side, with one column for each of `names`."""
    if not changed:
        return [Paragraph(say("None."))]
    rows = [[key, *map(shown_setting, changed[key])] for key in list(changed)[:_MOST_SETTINGS]]
    blocks: list[Block] = [Table([say("Setting"), *names], rows)]
    if len(changed) > len(rows):
        blocks.append(Paragraph(say("{count:,} more settings differ.", count=len(changed) - len(rows)), "note"))
    return blocks


def on_the_logs_clock(iso: str, zone_name: str | None) -> datetime:
    """Convert a time in UTC. A log with no known zone was read in this machine's."""
    try:
        zone = zone_named(str(zone_name)) if zone_name else None
    except UsageError:  # a stored run may name a zone that this machine does not know
        zone = None
    return datetime.fromtimestamp(seconds_of(iso), zone).astimezone(zone)


def shown_time(iso: str, zone_name: str | None, with_seconds: bool = True) -> str:
    """Return a text like `2026-03-02 22:57:10 UTC+08:00`."""
    time = on_the_logs_clock(iso, zone_name)
    text = time.isoformat(" ", "seconds" if with_seconds else "minutes")
    return f"{text[:-6]} UTC{text[-6:]}".removesuffix("+00:00")
