"""The model that every reader makes and every writer and analysis takes. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
State = Literal["finished", "crashed", "aborted"]
# Where times come from: the lines' own clock, durations added to a clock in the log, or the file's date.
Clock = Literal["logged", "estimated", "file"]


@dataclass(frozen=True, eq=False)
class Series:
    """One metric: strictly rising steps, their values, and their times in seconds since 1970."""

    steps: Ints
    values: Floats
    times: Floats

    @classmethod
    def of(cls, steps: ArrayLike, values: ArrayLike, times: ArrayLike) -> "Series":
        """Build from points in any order. Where a step repeats, its first value stays."""
        whole = cls(np.asarray(steps, np.int64), np.asarray(values, np.float64), np.asarray(times, np.float64))
        if (whole.steps[1:] > whole.steps[:-1]).all():
            return whole
        return whole.take(np.unique(whole.steps, return_index=True)[1])

    @classmethod
    def join(cls, parts: Iterable["Series"]) -> "Series":
        """Merge several series. Where they share a step, the earliest part wins."""
        pieces = list(parts)
        if len(pieces) == 1:
            return pieces[0]
        return cls.of(*(np.concatenate([getattr(p, name) for p in pieces]) for name in ("steps", "values", "times")))

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, which: Any) -> "Series":
        if isinstance(which, np.ndarray) and which.dtype == bool and which.all():
            return self
        return Series(self.steps[which], self.values[which], self.times[which])

    def with_values(self, values: ArrayLike) -> "Series":
        return Series(self.steps, np.asarray(values, np.float64), self.times)

    def finite(self) -> "Series":
        return self.take(np.isfinite(self.values))

    def until(self, step: int) -> "Series":
        return self.take(slice(int(np.searchsorted(self.steps, step, "right"))))

    def at(self, steps: Ints) -> Floats:
        """The values at these steps; NaN where there is none."""
        if steps is self.steps:
            return self.values
        if not len(self):
            return np.full(len(steps), np.nan)
        places = np.minimum(np.searchsorted(self.steps, steps), len(self) - 1)
        return np.where(self.steps[places] == steps, self.values[places], np.nan)

    def thinned(self, points: int, keep: ArrayLike = ()) -> "Series":
        """About `points` points: both ends, the lowest and highest of each stretch, and the steps in `keep`."""
        if len(self) <= points:
            return self
        kept = np.flatnonzero(np.isin(self.steps, keep))
        edges = np.linspace(0, len(self), max(1, (points - 2 - len(kept)) // 2) + 1).astype(int).tolist()
        chosen = {0, len(self) - 1, *kept.tolist()}
        for start, end in zip(edges, edges[1:], strict=False):
            stretch = self.values[start:end]
            chosen.update((start + int(stretch.argmin()), start + int(stretch.argmax())))
        return self.take(np.array(sorted(chosen)))


EMPTY = Series.of([], [], [])


@dataclass(eq=False)
class Run:
    """One experiment. `series` holds finite values only: `health/nonfinite` marks the steps of the others."""

    name: str
    format: str
    id: str = ""
    series: dict[str, Series] = field(default_factory=dict, repr=False)
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    state: State = "aborted"
    error: str = ""
    notices: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    started_at: float = 0.0
    finished_at: float = 0.0
    clock: Clock = "logged"
    console: list[tuple[int, float, str]] = field(default_factory=list, repr=False)  # line number, time, text
    images: dict[str, bytes] = field(default_factory=dict, repr=False)

    def get(self, key: str) -> Series:
        """The series of this key, or an empty one."""
        return self.series.get(key, EMPTY)

    def fact(self, name: str) -> Any:
        return self.config.get(PREFIX + name)

    def dates(self) -> dict[str, str]:
        """Config entries, since a server dates an experiment by its upload."""
        return {f"{PREFIX}started_at": iso_date(self.started_at), f"{PREFIX}finished_at": iso_date(self.finished_at)}

    @property
    def convergence_key(self) -> str:
        return metrics.REWARD if metrics.REWARD in self.series else metrics.LOSS

    @property
    def training_steps(self) -> Ints:
        keys = (metrics.LOSS, metrics.REWARD, metrics.STEP_TIME, metrics.NONFINITE)
        found = [self.series[key].steps for key in keys if key in self.series]
        found = found or [s.steps for key, s in self.series.items() if not key.startswith(metrics.SYSTEM_PREFIX)]
        return merged_steps(found)


def iso_date(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def merged_steps(step_lists: Iterable[Ints]) -> Ints:
    """Every step that is in any of the lists, once and in order."""
    merged = EMPTY.steps
    for steps in step_lists:
        if not len(merged):
            merged = steps
        elif not np.array_equal(merged, steps):
            both = np.sort(np.concatenate([merged, steps]), kind="stable")
            merged = both[np.append(True, both[1:] != both[:-1])]
    return merged


def set_nonfinite_aside(series: dict[str, Series]) -> list[str]:
    """Drop the values that would blank a chart, and mark their steps. Returns the other keys that lost values."""
    marks = [series[metrics.NONFINITE]] if metrics.NONFINITE in series else []
    others = []
    for key, points in list(series.items()):
        bad = ~np.isfinite(points.values)
        if bad.any():
            series[key] = points.take(~bad)
            if metrics.is_loss_or_norm(key):
                marks.append(points.take(bad).with_values(np.ones(bad.sum())))
            else:
                others.append(key)
    if marks:
        series[metrics.NONFINITE] = Series.join(marks)
    for key in [key for key, points in series.items() if not len(points)]:
        del series[key]
    return others


def later_wins(earlier: dict[str, Series], later: dict[str, Series], checkpoint: int) -> dict[str, Series]:
    """Join a resumed launch to its history. What the history holds beyond the checkpoint was abandoned."""
    joined = {key: points.until(checkpoint) for key, points in earlier.items()}
    for key, points in later.items():
        joined[key] = Series.join([joined[key], points]) if key in joined else points
    return {key: points for key, points in joined.items() if len(points)}
