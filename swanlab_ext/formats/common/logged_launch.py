"""What one start of a training program left in one log."""

from array import array
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import REACHED_STEP, facts_in
from swanlab_ext.model.failure import LogEnding
from swanlab_ext.model.series import Floats, Ints, Series, join_by_key

Keys = tuple[str, ...]
CLOCK = "clock"  # the key of a loose row's time, where it has one


@dataclass(eq=False)
class LoggedLaunch:
    """What a parser found of one launch in one source. A format that has more to remember subclasses this.

    Rows are training steps, in rising order. Times are on the log's own clock, or NaN where it has none.
    """

    label: str  # the framework's name
    path: Path
    first_line: int = 0  # lines are counted through the whole source, without the empty ones
    end_line: int = 0
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))
    row_lines: "array[int]" = field(default_factory=lambda: array("q"))
    config: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # stated outside the config, and trusted above it
    resumed_from: int | None = None  # 0 where the log says that it starts afresh
    started: float | None = None  # the last clock before the first step
    first_saved: float | None = None  # the clock of its first save, which dates a log that has lost its header
    first_row: str = ""  # as logged: a new experiment's id is made from it
    utc: bool = False
    training_began: bool = False  # the log says so, whether or not a step followed
    is_data_file: bool = False  # written by a file logger, and so no console
    has_unknown_keys: bool = False  # none of them is known to be a loss or a reward
    first_rank_has_loss: bool = False  # as a rule, the last rank has
    finished: bool = False
    ending: LogEnding = field(default_factory=LogEnding)  # the errors since its last step
    notices: list[str] = field(default_factory=list)
    problem_counts: dict[str, int] = field(default_factory=dict)  # what was wrong with some lines -> how many
    problem_places: dict[str, list[str]] = field(default_factory=dict)  # the first few of those lines
    loose_rows: list[dict[str, float]] = field(default_factory=list)  # metric lines that name no step
    pattern_keys: set[str] = field(default_factory=set)  # of values that a pattern placed at a step of its own
    timer: "StepTimer" = field(default_factory=lambda: StepTimer())  # where the log states no step times
    _new_rows: dict[Keys, tuple["array[int]", "array[float]"]] = field(default_factory=dict)
    _new_extras: dict[str, list[tuple[int, float, float]]] = field(default_factory=dict)
    _extras: dict[int, dict[str, float]] = field(default_factory=dict)
    _keys: set[str] = field(default_factory=set)
    _gathered: dict[str, Series] = field(default_factory=dict)
    _loose_gathered: dict[str, Series] = field(default_factory=dict)
    _loose_count: int = 0  # of the loose rows that are in `_loose_gathered`
    _config_searched: dict[str, Any] = field(default_factory=dict)
    _facts_in_config: dict[str, Any] = field(default_factory=dict)

    def add_row(self, step: int, time: float | None, line: int, keys: Keys, values: Collection[float]) -> None:
        if not self.steps:
            self.ending.has_trained = True
            self.identify_by(step, time, zip(keys, values, strict=True))
        self.steps.append(step)
        self.row_lines.append(line)
        self.times.append(nan if time is None else time)
        self.extend_row(keys, values)

    def identify_by(self, step: int, time: float | None, cells: Iterable[tuple[str, float]]) -> None:
        """Say what the launch's id is made from. A log must give the same id in every release."""
        self.first_row = repr((step, time, sorted((key, float(value)) for key, value in cells)))

    def extend_row(self, keys: Keys, values: Iterable[float]) -> None:
        """Add values to the last row. Rows with the same keys share one flat array, at 8 bytes a value."""
        places, table = self._new_rows.get(keys) or self._new_table(keys)
        places.append(len(self.steps) - 1)
        table.fromlist(list(values))  # twice as fast as `extend`

    def add_rows(self, steps: Floats, times: Floats, lines: range) -> None:
        """Add rows without values, after the launch's first."""
        self.steps.frombytes(steps.astype(np.int64).tobytes())
        self.times.frombytes(times.tobytes())
        self.row_lines.extend(lines)

    def extend_rows(self, keys: Keys, values: Floats) -> None:
        """Add values to the last rows, of which `values` has a line for each."""
        places, table = self._new_rows.get(keys) or self._new_table(keys)
        places.extend(range(len(self.steps) - len(values), len(self.steps)))
        table.frombytes(values.tobytes())

    def _new_table(self, keys: Keys) -> tuple["array[int]", "array[float]"]:
        self._count_keys(keys)
        return self._new_rows.setdefault(keys, (array("q"), array("d")))

    def time_last_row(self, seconds: float | None) -> None:
        """Give the last row its step time. `seconds` is what a clock showed at it."""
        if seconds is not None and (step_time := self.timer.seconds_a_step(self.steps[-1], seconds)):
            self.extend_row((metrics.STEP_TIME,), [step_time])

    def add_extra(self, values: Mapping[str, float], step: int | None = None, time: float | None = None) -> None:
        """Add values from outside the step lines. With no step of their own they belong to the last one."""
        if step is None:
            step = self.steps[-1] if self.steps else self.resumed_from or 0
        if not 0 <= step <= limits.STEP:
            return
        held = self._extras.setdefault(step, {})
        # A value that is there already is the same line from another rank.
        renamed = {free: value for key, value in values.items() if (free := metrics.key_for_value(key, value, held))}
        self._count_keys(renamed)
        held.update(renamed)
        for key, value in renamed.items():
            self._new_extras.setdefault(key, []).append((step, value, nan if time is None else time))

    def add_first(self, values: Mapping[str, float], step: int, time: float | None) -> bool:
        """As `add_extra`, but a key keeps its first value. Returns whether a different one was left out."""
        held = self._extras.get(step, {})
        is_repeat = any(held.get(key, value) != value for key, value in values.items() if not isnan(value))
        self.add_extra({key: value for key, value in values.items() if key not in held}, step, time)
        return is_repeat

    def _count_keys(self, keys: Iterable[str]) -> None:
        self._keys.update(keys)
        if len(self._keys) > limits.KEYS_PER_LAUNCH:
            raise LimitError(
                say("it names over {count:,} metrics, so it is hardly a training log", count=limits.KEYS_PER_LAUNCH)
            )

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    @property
    def series(self) -> dict[str, Series]:
        """The values as logged so far."""
        self.gather()
        return dict(self._gathered)

    def gather(self) -> None:
        """Move the values that were added since the last call into the series."""
        if not self._new_rows and not self._new_extras:
            return
        parts = [self._gathered]
        for keys, (rows, values) in self._new_rows.items():
            places = np.frombuffer(rows, np.int64)
            steps = np.frombuffer(self.steps, np.int64)[places]
            times = np.frombuffer(self.times, np.float64)[places]
            table = np.frombuffer(values, np.float64).reshape(len(rows), len(keys))
            columns: dict[str, Series] = {}
            for column, key in enumerate(keys):
                columns.setdefault(key, Series.of(steps, table[:, column], times))
            parts.append(columns)
        parts.append({key: Series.of(*zip(*points, strict=True)) for key, points in self._new_extras.items()})
        self._gathered = join_by_key(parts)
        self._new_rows = {}
        self._new_extras = {}

    @property
    def loose_series(self) -> dict[str, Series]:
        """The values of `loose_rows`. In place of a step, each has the place of its row, counted from 0."""
        settled = max(len(self.loose_rows) - 1, 0)  # a parser may still add to the last row
        new = _by_place(self.loose_rows[self._loose_count : settled], self._loose_count)
        self._loose_gathered = join_by_key([self._loose_gathered, new])
        self._loose_count = settled
        return join_by_key([self._loose_gathered, _by_place(self.loose_rows[settled:], settled)])

    def renumber(self, steps: Ints) -> None:
        """Give the rows other steps. A value between two rows moves with the first."""
        old = np.array(self.steps)

        def moved(before: Ints) -> Ints:
            return before + (steps - old)[np.maximum(old.searchsorted(before, "right") - 1, 0)]

        for key, points in self.series.items():
            self._gathered[key] = Series.of(moved(points.steps), points.values, points.times)
        self._extras = dict(zip(moved(np.array(list(self._extras), int)).tolist(), self._extras.values(), strict=True))
        self.steps = array("q", steps.tolist())

    def with_errors(self, errors: Any) -> "LoggedLaunch":
        """Return a launch that also knows what went to standard error, if that helps to tell its rows' steps."""
        return self

    def with_rows_numbered(self) -> "LoggedLaunch":
        """Return a launch in which the rows that have no steps are counted from 1, if this kind has such rows."""
        return self

    def all_facts(self) -> dict[str, Any]:
        """Return `facts`, and those that the config states."""
        if self.config != self._config_searched:  # the search takes a millisecond, and is asked for at every poll
            self._config_searched = dict(self.config)
            self._facts_in_config = facts_in(self.config)
        return {**self._facts_in_config, **self.facts}

    @property
    def has_error(self) -> bool:
        """Whether an error that does not look caught follows its last step."""
        return any(not error.may_be_survived for error in self.ending.evidence)

    @property
    def has_unread_steps(self) -> bool:
        """Whether metric lines without a step, or a progress bar, show that it trained."""
        return bool(self.loose_rows) or REACHED_STEP in self.facts

    @property
    def clocked(self) -> bool:
        """Whether its first and last rows have times."""
        return bool(self.times) and not isnan(self.times[0]) and not isnan(self.times[-1])

    @property
    def interval(self) -> int:
        """Steps between two rows."""
        first = self.steps[:3]
        if gaps := [after - before for before, after in pairwise(first)]:
            return gaps[-1] if first[0] <= 1 else gaps[0]  # step 1 is often logged out of turn
        stated = self.config.get("log_interval") or self.config.get("logging_steps")
        return stated if isinstance(stated, int) else 1


def _by_place(rows: list[dict[str, float]], first_place: int) -> dict[str, Series]:
    """Turn rows into series. Neighbours with the same keys share their arrays of places and times."""
    parts = []
    for keys, neighbours in groupby(rows, key=tuple):
        table = np.array([list(row.values()) for row in neighbours], np.float64)
        places = np.arange(first_place, first_place + len(table))
        times = table[:, keys.index(CLOCK)] if CLOCK in keys else np.full(len(table), nan)
        parts.append({key: Series(places, table[:, column], times) for column, key in enumerate(keys) if key != CLOCK})
        first_place += len(table)
    return join_by_key(parts)


class StepTimer:
    """Is told the clock at one step after another, and says how long the steps between them took."""

    def __init__(self) -> None:
        self._since: tuple[int, float] | None = None  # the step and the seconds at which the window began
        self._last_seconds = 0.0

    def seconds_a_step(self, step: int, seconds: float) -> float | None:
        """Return the mean since the last answer, or None if a clock of whole seconds has not moved since."""
        if self._since is None or step < self._since[0] or seconds < self._last_seconds:
            self._since = step, seconds
        self._last_seconds = seconds
        steps = step - self._since[0]
        took = seconds - self._since[1]
        if steps <= 0 or took <= 0:
            return None
        self._since = step, seconds
        return took / steps

    def leave_out(self, seconds: float) -> None:
        """Do not count these seconds, which went into something else, such as an evaluation."""
        if self._since:
            self._since = self._since[0], self._since[1] + seconds
