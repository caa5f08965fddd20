"""Repeated `npu-smi info` tables. They describe the hardware of a run, and are no run themselves."""

import re
from array import array
from collections.abc import Iterable
from math import nan

from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import clock_in

MARK = lazy_regex(r"\| npu-smi \S{1,40} +Version:|\| NPU(?: ID \|)? +Name +\| Health")
SUFFIXES = ("pct", "power", "temp", "mem.value", "mem.pct")  # of SwanLab's keys

_DECIMAL = r"(\d{1,6}(?:\.\d{1,6})?|-|NA)"
# Ascend 950 gives the name a column of its own, and numbers no chips.
_CARD = lazy_regex(rf"\| (\d{{1,3}}) +(?:\| )?([\w-]{{1,40}}) +\| [A-Za-z]{{1,20}} +\| {_DECIMAL} +{_DECIMAL} [^|]*\|")
_CHIP = lazy_regex(
    r"\| (?:(\d{1,3})(?: +\d{1,3})?| +\|) +\| (?:[\dA-Fa-f:.]{12}|NA) +\| (\d{1,3}) "
    r"(?:[^|]{0,60} (\d{1,9}) {0,9}/ {0,9}(\d{1,9}))? {0,60}\|"  # HBM is the last pair; the first is host memory
)
_ISO = lazy_regex(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T_-](\d\d:\d\d:\d\d)")
_CHINESE = lazy_regex(r"(\d{4})年 ?(\d\d)月 ?(\d\d)日.{0,8}?(\d\d:\d\d:\d\d)")
_DATE_COMMAND = lazy_regex(r"([A-Z][a-z]{2}) +(\d{1,2}) (\d\d):(\d\d):(\d\d)(?: ([AP])M)?(?: [A-Z+\d-]{2,5})? (\d{4})")
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]

# By NPU and chip: the tables that show it, and for each a value of every suffix, or NaN.
Chips = dict[tuple[int, int], tuple["array[int]", "array[float]"]]


class NpuTables:
    """The tables of one node, read line by line."""

    def __init__(self) -> None:
        self.times = array("d")  # of each table, on the file's own clock; NaN where it has none
        self.device_type = ""
        self._chips: Chips = {}
        self._time: float | None = None
        self._table_is_new = False
        self._card: re.Match[str] | None = None

    def feed(self, lines: Iterable[str]) -> None:
        for line in lines:
            if "|" not in line:
                if ":" in line:
                    self._time = _time_in(line[:200]) or self._time
            elif self._card and (chip := _CHIP.search(line)):
                self._add_chip(self._card, chip)
                self._card = None
            elif "| Health" in line:
                self._table_is_new = True
                self._card = None
            elif self._table_is_new or self.times:
                self._card = _CARD.search(line)

    def take_chips(self) -> Chips:
        """Return what was read since the last call."""
        chips = self._chips
        self._chips = {}
        return chips

    def _add_chip(self, card: re.Match[str], chip: re.Match[str]) -> None:
        if self._table_is_new:
            self.times.append(self._time or nan)
            self._time = None
            self._table_is_new = False
            self.device_type = f"Ascend {card[2].removeprefix('Ascend')}"
        npu, _, power, temperature = card.groups()
        number, use, used, total = chip.groups("0")
        which = int(npu), int(number)
        if which not in self._chips:
            self._chips[which] = array("q"), array("d")
        tables, values = self._chips[which]
        if tables and tables[-1] == len(self.times) - 1:
            return  # a table whose heading is lost
        tables.append(len(self.times) - 1)
        values.extend((float(use), _reading(power), _reading(temperature)))
        values.extend((float(used), 100 * float(used) / float(total)) if float(total) else (nan, nan))


def _reading(text: str) -> float:
    return float(text) if text[0].isdigit() else nan


def _time_in(line: str) -> float | None:
    if found := _ISO.search(line) or _CHINESE.search(line):
        return clock_in("{}-{}-{} {}".format(*found.groups()))
    if (found := _DATE_COMMAND.search(line)) and found[1] in _MONTHS:
        day, hour, minute, second = map(int, found.group(2, 3, 4, 5))
        if found[6]:
            hour = hour % 12 + 12 if found[6] == "P" else hour % 12
        return clock_in(f"{found[7]}-{_MONTHS.index(found[1]) + 1:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
    return None
