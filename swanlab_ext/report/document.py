"""A report as plain text in blocks. Each renderer escapes all of it, so users' text stays text."""

import re
from dataclasses import dataclass, field
from typing import Any

from swanlab_ext.model.series import Series

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class Heading:
    text: str
    level: int = 2


@dataclass
class Paragraph:
    text: str
    tone: str = ""  # good, bad, note, or code


@dataclass
class Table:
    columns: list[str]  # empty for a table of names and values
    rows: list[list[str]]
    detail_columns: int = 0  # how many of the last ones only explain the others


@dataclass
class Plot:
    title: str
    lines: dict[str, Series]
    marks: list[tuple[int, int, str]] = field(default_factory=list)  # first step, last step, label
    ceiling: float | None = None  # of the first view, so that one compile step does not flatten the rest


Block = Heading | Paragraph | Table | Plot


@dataclass
class Document:
    title: str
    blocks: list[Block]


def printable(text: object) -> str:
    """Without the characters that would steer a terminal."""
    return _CONTROL.sub("\ufffd", str(text))


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def settings_table(names: list[str], changed: dict[str, list[Any]], most: int = 40) -> list[Block]:
    if not changed:
        return [Paragraph("None of the settings that they both state.")]

    def shown(value: Any) -> str:
        text = "-" if value is None else str(value)
        return text if len(text) <= 80 else f"{text[:30]}...{text[-45:]}"

    blocks: list[Block] = [
        Table(["Setting", *names], [[key, *map(shown, changed[key])] for key in list(changed)[:most]])
    ]
    return blocks + [Paragraph(f"{len(changed) - most:,} more differ; --json lists all.", "note")] * (
        len(changed) > most
    )
