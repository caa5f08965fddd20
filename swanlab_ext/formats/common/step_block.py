"""Read many steps at once, where their lines follow each other and differ only in their numbers."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from swanlab_ext.line_parts import DATE_AND_TIME, clock_in
from swanlab_ext.model.series import Floats


class StepBlock(NamedTuple):
    """The numbers of some steps. The first is the step that was read last."""

    lines_a_step: int
    times: Floats
    columns: list[Floats]  # one for each group of the patterns


def pattern_like(text: str) -> str:
    """Return a pattern of this text with any other digits."""
    return re.sub(r"\d", r"\\d", re.escape(text))


def read_block(texts: list[str], prefix: str, patterns: Sequence[str]) -> StepBlock | None:
    """Read steps from the first of these lines on, for as long as they match. None if no second step does.

    A step has a line for each pattern. Its first line begins like `prefix`, which may hold a clock.
    """
    start = _with_clock_group(prefix)
    if len(texts) <= len(patterns) or _with_clock_group(texts[len(patterns)][: len(prefix)]) != start:
        return None  # which spares compiling a pattern for each of many prefixes
    whole = [re.compile(line, re.ASCII) for line in (start + patterns[0], *patterns[1:])]
    matches = [takewhile(bool, map(line.fullmatch, texts[place :: len(whole)])) for place, line in enumerate(whole)]
    steps = list(zip(*matches, strict=False))
    if len(steps) < 2:
        return None
    clocks, *printed = (
        column for lines in zip(*steps, strict=True) for column in zip(*map(re.Match.groups, lines), strict=True)
    )
    try:
        return StepBlock(len(whole), _seconds(clocks), list(map(_numbers, printed)))
    except ValueError:  # such as `1.2.3`, or `25:00:00`
        return None


def _with_clock_group(prefix: str) -> str:
    """Return a pattern like the prefix. Its one group is the clock that `clock_in` reads, on the same day, or empty."""
    if clock_in(prefix) is None:
        return re.escape(prefix) + "()"
    *_, clock = DATE_AND_TIME.finditer(prefix)
    day, time = clock[0].split(" ")
    return f"{pattern_like(prefix[: clock.start()])}({day} {pattern_like(time)}){pattern_like(prefix[clock.end() :])}"


def _seconds(clocks: Sequence[str]) -> Floats:
    moments = np.array([clock.replace(",", ".") for clock in clocks], "datetime64[us]")
    seconds, microseconds = np.divmod(moments.astype(np.int64), 10**6)
    return np.where(np.isnat(moments), np.nan, seconds + microseconds / 1e6)


def _numbers(texts: Sequence[str]) -> Floats:
    if texts[0] == texts[-1] and texts.count(texts[0]) == len(texts):  # as half of the columns are
        return np.full(len(texts), float(texts[0]))
    return np.fromiter(map(float, texts), np.float64)
