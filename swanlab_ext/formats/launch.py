"""What one start of a training program left in one log."""

from array import array
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import facts_in
from swanlab_ext.model.run import Series

Keys = tuple[str, ...]


class Console:
    """The first and last lines of a log, each with its number and the count of rows before it."""

    def __init__(self) -> None:
        self.head: list[tuple[int, int, str]] = []
        self.tail: deque[tuple[int, int, str]] = deque(maxlen=limits.CONSOLE_END_LINES)
        self.count = 0

    def add(self, row: int, line: str) -> None:
        self.count += 1
        kept = self.head if self.count <= limits.CONSOLE_END_LINES else self.tail
        kept.append((self.count, row, line[: 2 * limits.CONSOLE_LINE_CHARS]))


@dataclass(eq=False)
class Launch:
    """Rows are training steps, in rising order. Times are on the log's own clock, or NaN where it has none."""

    format: str
    path: Path
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))
    config: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # stated outside the config, and trusted above it
    traits: set[str] = field(default_factory=set)  # what a format noticed and needs again
    resumed_from: int | None = None  # 0 where the log says that it starts afresh
    started: float | None = None  # the last clock before the first step
    first_row: str = ""  # as logged: what the run's id is made from
    utc: bool = False
    finished: bool = False
    error: str = ""
    error_time: float | None = None
    cancelled: bool = False  # the error is a stop from outside, not a failure
    notices: list[str] = field(default_factory=list)
    console: Console = field(default_factory=Console)
    loose_rows: list[dict[str, float]] = field(default_factory=list)  # metric lines that name no step
    _tables: dict[Keys, tuple["array[int]", "array[float]"]] = field(default_factory=dict)
    _extras: dict[int, dict[str, float]] = field(default_factory=dict)
    _extra_times: dict[int, float] = field(default_factory=dict)
    _keys: set[str] = field(default_factory=set)
    _series: dict[str, Series] | None = None

    def add_row(self, step: int, time: float | None, keys: Keys, values: Collection[float]) -> None:
        if not self.steps:
            self.first_row = repr((step, time, sorted(zip(keys, map(float, values), strict=True))))
        self.steps.append(step)
        self.times.append(nan if time is None else time)
        self.extend_row(keys, values)

    def extend_row(self, keys: Keys, values: Iterable[float]) -> None:
        """Rows with the same keys share one flat array: a million steps cost 8 bytes a value."""
        table = self._tables.get(keys)
        if table is None:
            self._count_keys(keys)
            table = self._tables[keys] = (array("q"), array("d"))
        table[0].append(len(self.steps) - 1)
        table[1].extend(values)

    def add_extra(self, values: Mapping[str, float], step: int | None = None, time: float | None = None) -> None:
        """Values outside the step lines. With no step of their own they belong to the last one."""
        if step is None:
            step = self.steps[-1] if self.steps else self.resumed_from or 0
        if not 0 <= step <= limits.STEP:
            return
        held = self._extras.setdefault(step, {})
        if all(held.get(key) == value for key, value in values.items()):
            return  # the same line from another rank
        renamed = metrics.repeat_keys(values, set(held))
        self._count_keys(renamed)
        held.update(renamed)
        if time is not None:
            self._extra_times.setdefault(step, time)

    def _count_keys(self, keys: Iterable[str]) -> None:
        self._keys.update(keys)
        if len(self._keys) > limits.KEYS_PER_LAUNCH:
            raise LimitError(f"it names over {limits.KEYS_PER_LAUNCH:,} metrics, so it is hardly a training log")

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    @property
    def series(self) -> dict[str, Series]:
        """The values as logged. Ask only once the launch is complete."""
        if self._series is None:
            self._series = self._gather()
        return self._series

    def _gather(self) -> dict[str, Series]:
        steps, times = np.array(self.steps, np.int64), np.array(self.times, np.float64)
        parts: dict[str, list[Series]] = {}
        for keys, (rows, values) in self._tables.items():
            places = np.frombuffer(rows, np.int64)
            whole = len(rows) == len(steps) and (places[1:] > places[:-1]).all()
            own_steps, own_times = (steps, times) if whole else (steps[places], times[places])
            table = np.frombuffer(values, np.float64).reshape(len(rows), len(keys)) if keys else np.empty((0, 0))
            for column, key in enumerate(keys):
                parts.setdefault(key, []).append(Series.of(own_steps, table[:, column], own_times))
        self._tables = {}
        extras: dict[str, list[tuple[int, float, float]]] = {}
        for step, held in self._extras.items():
            for key, value in held.items():
                extras.setdefault(key, []).append((step, value, self._extra_times.get(step, nan)))
        for key, points in extras.items():
            parts.setdefault(key, []).append(Series.of(*zip(*points, strict=True)))
        return {key: Series.join(pieces) for key, pieces in parts.items()}

    def all_facts(self) -> dict[str, Any]:
        return {**facts_in(self.config), **self.facts}

    @property
    def clocked(self) -> bool:
        return bool(self.times) and not isnan(self.times[0]) and not isnan(self.times[-1])

    @property
    def interval(self) -> int:
        """Steps between two rows."""
        first = self.steps[:3]
        gaps = [after - before for before, after in zip(first, first[1:], strict=False)]
        if gaps:
            return gaps[:2][-1] if first[0] <= 1 else gaps[0]  # step 1 is often logged out of turn
        stated = self.config.get("log_interval") or self.config.get("logging_steps")
        return stated if isinstance(stated, int) else 1

    @property
    def continues(self) -> bool:
        """Whether earlier steps were trained somewhere else."""
        if self.resumed_from is not None:
            return self.resumed_from > 0
        return self.steps[0] > self.interval

    @property
    def checkpoint(self) -> int:
        """The last step that this launch took over."""
        stated = self.resumed_from
        return stated if stated and stated < self.steps[0] else self.steps[0] - 1
