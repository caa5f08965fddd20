"""Read the `name: value` cells of a step line, in any framework's punctuation."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from swanlab_ext.formats.common.logged_launch import Keys
from swanlab_ext.line_parts import CUT, NUMBER, last_number, number

_NUMBER = re.compile(rf"(?<![\w.])(?:{NUMBER})")
_DIGITS = r"[-+.0-9eE]{1,90}"
_NOT_PRINTED = ("None", "unavailable", "N/A")
_MOST_PATTERNS = 6
_MOST_SEEN = 100


@dataclass(frozen=True)
class CellStyle:
    """How one framework prints its cells."""

    separator: str
    name: re.Pattern[str]
    keys: Callable[[list[str]], Keys]  # the metric keys of a line's names
    is_surely_cell: Callable[[str], object]  # whether a cell is surely the framework's, and no other output glued on
    remark: re.Pattern[str] | None = None  # a value with a unit or a second figure; its group is the value
    closed: bool = False  # every cell ends in the separator, so nothing is glued to a value


@dataclass
class Cells:
    """What a line holds besides its values. Lines that differ only in their numbers share one."""

    keys: Keys = ()
    remarked: Keys = ()  # the keys whose values came with a remark
    unread: dict[str, str] = field(default_factory=dict)  # name -> a text that is no number
    cut: bool = False  # a cell at the end is incomplete, and was left out
    rest: str = ""  # other output that follows the cells


class CellReader:
    """Reads a line cell by cell. Once it has seen two lines alike, it reads more of them with one pattern."""

    def __init__(self, style: CellStyle) -> None:
        self._style = style
        self._seen: set[str] = set()
        self._patterns: list[tuple[re.Pattern[str], Cells, list[float]]] = []

    def read(self, text: str) -> tuple[Cells, list[float]]:
        """Return the line's cells, and a value for each of their keys."""
        for pattern, cells, constants in self._patterns:
            if found := pattern.fullmatch(text):
                try:
                    return cells, [*map(float, found.groups()), *constants]
                except ValueError:
                    break
        return self._read_each(text)

    def learned(self, text: str) -> tuple[str, Keys, list[float]] | None:
        """Return the pattern of lines like this one, its keys, and the values that follow those of its groups."""
        for pattern, cells, constants in self._patterns:
            if pattern.fullmatch(text) and not cells.unread:
                return pattern.pattern, cells.keys, constants
        return None

    def _read_each(self, text: str) -> tuple[Cells, list[float]]:
        style = self._style
        cells = Cells()
        pieces = text.split(style.separator)
        values: list[tuple[str, float]] = []
        constants: list[tuple[str, float]] = []  # True and False, which a pattern holds as text
        remarked = []
        patterns = []
        for place, piece in enumerate(pieces):
            name, value_text = self._split(piece)
            value, has_remark = self._value(value_text) if name else (None, False)
            is_constant = value_text.strip() in ("True", "False")
            patterns.append((piece, value_text, value is not None and not is_constant))
            if value is not None:
                (constants if is_constant else values).append((name, value))
                if has_remark:
                    remarked.append(name)
                continue
            if any(map(style.is_surely_cell, pieces[place + 1 :])) or (name and style.closed):
                if name and not value_text.strip().startswith(_NOT_PRINTED):
                    cells.unread[name] = value_text
                continue
            # The line may end here, cut short or with other output glued on.
            value = last_number(value_text) if name else None
            if value is not None:
                values.append((name, value))
            elif piece.endswith(CUT) or (name and value_text.count("(") > value_text.count(")")):
                cells.cut = True
            elif name:
                if not value_text.strip().startswith(_NOT_PRINTED):
                    cells.unread[name] = value_text
                continue
            cells.rest = style.separator.join(pieces[place:])
            break
        names = [name for name, _ in values + constants]
        cells.keys = style.keys(names)
        cells.remarked = tuple(key for name, key in zip(names, cells.keys, strict=True) if name in remarked)
        if values and not cells.cut and not cells.rest.strip():
            pattern = re.escape(style.separator).join(_pattern_of(*cell) for cell in patterns)
            self._learn(pattern, cells, [value for _, value in constants])
        return cells, [value for _, value in values + constants]

    def _split(self, piece: str) -> tuple[str, str]:
        """A cell's name, or "" if it has none, and the text of its value. A few names hold a colon themselves."""
        name, colon, value_text = piece.rpartition(":")
        if ":" in name and (number(value_text) is None or not self._style.name.fullmatch(name.strip())):
            name, colon, value_text = piece.partition(":")
        return (name.strip(), value_text) if self._style.name.fullmatch(name.strip()) else ("", "")

    def _value(self, text: str) -> tuple[float | None, bool]:
        """The value that is the whole of `text`, and whether it came with a remark."""
        value = number(text)
        if value is None and self._style.remark and (found := self._style.remark.fullmatch(text.strip())):
            return float(next(filter(None, found.groups()))), True
        return value, False

    def _learn(self, pattern: str, cells: Cells, constants: list[float]) -> None:
        """Keep the pattern of a line whose like was seen before. The latest patterns are tried first."""
        if pattern in self._seen:
            others = [known for known in self._patterns if known[0].pattern != pattern]
            self._patterns = [(re.compile(pattern), cells, constants), *others][:_MOST_PATTERNS]
        elif len(self._seen) < _MOST_SEEN:
            self._seen.add(pattern)


def _pattern_of(piece: str, value_text: str, has_value: bool) -> str:
    """A pattern for cells like `piece`. If it has a value, that is its first number, and the pattern's one group."""
    before, *between = [re.sub(r"(?:\\ )+", " *", re.escape(part)) for part in _NUMBER.split(value_text)]
    numbers = [f"({_DIGITS})" if has_value and place == 0 else _DIGITS for place in range(len(between))]
    name = re.escape(piece[: len(piece) - len(value_text)])
    return name + before + "".join(digits + after for digits, after in zip(numbers, between, strict=True))
