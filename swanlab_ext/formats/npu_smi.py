"""Repeated `npu-smi info` tables. They describe the hardware of a run, and are no run themselves."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone

from swanlab_ext.formats.scan import clock_in

MARK = re.compile(r"\| npu-smi \S{1,40} +Version:|\| NPU +Name +\| Health")

_DECIMAL = r"(\d{1,6}(?:\.\d{1,6})?|-|NA)"
_CARD = re.compile(rf"\| (\d{{1,3}}) +([\w-]{{1,40}}) +\| [A-Za-z]{{1,20}} +\| {_DECIMAL} +{_DECIMAL} [^|]{{0,80}}\|")
_CHIP = re.compile(r"\| (\d{1,3})(?: +\d{1,3})? +\| (?:[\dA-Fa-f:.]{12}|NA) +\| (\d{1,3}) ([^|]{1,80})\|")
_USAGE = re.compile(r"(\d{1,9}) */ *(\d{1,9})")
_ISO = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[ T_-](\d\d:\d\d:\d\d)")
_CHINESE = re.compile(r"(\d{4})年 ?(\d\d)月 ?(\d\d)日.{0,8}?(\d\d:\d\d:\d\d)")
_DATE_COMMAND = re.compile(r"([A-Z][a-z]{2}) +(\d{1,2}) (\d\d):(\d\d):(\d\d)(?: ([AP])M)?(?: [A-Z+\d-]{2,5})? (\d{4})")
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


@dataclass
class Table:
    time: float | None  # on the file's own clock
    values: dict[tuple[int, int, str], float] = field(default_factory=dict)  # by NPU, chip and SwanLab's suffix
    chip_name: str = ""


def read_tables(lines: Iterable[tuple[int, str]]) -> list[Table]:
    tables: list[Table] = []
    time, card = None, None
    for _, line in lines:
        if "|" not in line:
            time = _time_in(line[:200]) or time
        elif "| Health" in line:
            tables.append(Table(time))
            time, card = None, None
        elif card and (chip := _CHIP.search(line)):
            _add_chip(tables[-1], card, chip)
            card = None
        elif tables:
            card = _CARD.search(line)
    return [table for table in tables if table.values]


def _add_chip(table: Table, card: re.Match[str], chip: re.Match[str]) -> None:
    values = {"pct": float(chip[2])}
    for suffix, text in (("power", card[3]), ("temp", card[4])):
        if text[0].isdigit():
            values[suffix] = float(text)
    if pairs := _USAGE.findall(chip[3]):
        used, total = map(float, pairs[-1])  # HBM is the last pair; the first is host-side memory
        if total:
            values.update({"mem.value": used, "mem.pct": 100 * used / total})
    table.values.update({(int(card[1]), int(chip[1]), suffix): value for suffix, value in values.items()})
    table.chip_name = card[2]


def _time_in(line: str) -> float | None:
    if found := _ISO.search(line) or _CHINESE.search(line):
        return clock_in("{}-{}-{} {}".format(*found.groups()))
    if (found := _DATE_COMMAND.search(line)) and found[1] in _MONTHS:
        day, hour, minute, second = map(int, found.group(2, 3, 4, 5))
        if found[6]:
            hour = hour % 12 + 12 * (found[6] == "P")
        try:
            month = _MONTHS.index(found[1]) + 1
            return datetime(int(found[7]), month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
        except ValueError:
            return None
    return None
