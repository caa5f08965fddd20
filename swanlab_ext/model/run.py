"""The model that every reader makes and every writer and analysis takes. No I/O."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.series import EMPTY, Ints, Series, merged_steps

if TYPE_CHECKING:
    import pandas

State = Literal["finished", "crashed", "aborted", "running"]
# Where times come from: the lines' own clock, durations added to a clock in the log, or the file's date.
Clock = Literal["logged", "estimated", "file"]
Texts = dict[str, dict[int, list[tuple[str, str]]]]  # key -> step -> each text's caption and words

_NO_END = 2**62  # a step beyond any other


@dataclass(eq=False)
class Run:
    """One training, over all its ranks and restarts.

    `series` holds finite values only: `health/nonfinite` marks the steps of the others.
    A job that died before any step was read is a run without steps. It has a `failure`, and makes no experiment.
    Its `format` is empty, and its times are 0, where its logs do not tell.
    """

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
    texts: Texts = field(default_factory=dict, repr=False)  # only a run that a callback stored has any
    failure: Failure | None = None
    is_superseded: bool = False  # a fresh start follows it in its log
    has_unread_steps: bool = False  # it has no steps, but its log shows that it trained
    # What tells a run from others. Both begin with the log whose steps the run begins with.
    sources: list[str] = field(default_factory=list, repr=False)  # the logs that hold its steps
    launch_ids: list[str] = field(default_factory=list, repr=False)  # of each launch's first row, in each of them

    def get(self, key: str) -> Series:
        """Return the series of this key, or an empty one."""
        return self.series.get(key, EMPTY)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with one row a step and one column a metric. A metric that a step lacks is NaN there.

        Hardware samples are left out, because they are counted by sample and not by step.
        """
        try:
            import pandas
        except ImportError:
            raise SwanLabExtError(say("to_frame() needs pandas: pip install 'swanlab-ext[pandas]'")) from None
        series = {key: points for key, points in self.series.items() if not key.startswith(metrics.SYSTEM_PREFIX)}
        steps = merged_steps(points.steps for points in series.values())
        columns = {key: points.at(steps) for key, points in series.items()}
        return pandas.DataFrame(columns, index=pandas.Index(steps, name="step", copy=True), copy=True)

    def fact(self, name: str) -> Any:
        """Return the config entry `run/<name>`, or None."""
        return self.config.get(PREFIX + name)

    def dates(self) -> dict[str, str]:
        """Return its start and end as config entries, since a server dates an experiment by its upload."""
        return {f"{PREFIX}started_at": iso_date(self.started_at), f"{PREFIX}finished_at": iso_date(self.finished_at)}

    @property
    def convergence_key(self) -> str:
        """The key that shows whether it learns: the reward if it has one, else the loss."""
        return metrics.REWARD if metrics.REWARD in self.series else metrics.LOSS

    @property
    def training_steps(self) -> Ints:
        """The steps at which training logged a row."""
        return merged_steps(self._training_step_lists())

    @property
    def last_step(self) -> int:
        """The last of `training_steps`, found without working those out. It is -1 if there is none."""
        return max((int(steps[-1]) for steps in self._training_step_lists() if len(steps)), default=-1)

    @property
    def has_steps(self) -> bool:
        return self.last_step >= 0

    def _training_step_lists(self) -> list[Ints]:
        keys = (metrics.LOSS, metrics.REWARD, metrics.STEP_TIME, metrics.NONFINITE)
        found = [self.series[key].steps for key in keys if key in self.series]
        return found or [s.steps for key, s in self.series.items() if not key.startswith(metrics.SYSTEM_PREFIX)]


def iso_date(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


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


def join_launches(launches: list[dict[str, Series]], checkpoints: list[int]) -> dict[str, Series]:
    """Join the series of launches. Each but the first resumed from a checkpoint, and abandoned what lay beyond it."""
    if len(launches) == 1:
        return launches[0]
    ends = list(accumulate([_NO_END, *checkpoints[::-1]], min))[::-1]
    joined: dict[str, Series] = {}
    by_rows: dict[tuple[tuple[int, int], ...], Series] = {}
    for key in dict.fromkeys(key for launch in launches for key in launch):
        parts = [(launch[key], end) for launch, end in zip(launches, ends, strict=True) if key in launch]
        pieces = [points.until(end) for points, end in parts]
        # Most series share their steps and times, which then take their memory once.
        rows = tuple((id(points.steps), id(points.times)) for points, _ in parts)
        if rows in by_rows and len(by_rows[rows]) == sum(map(len, pieces)):
            joined[key] = by_rows[rows].with_values(np.concatenate([piece.values for piece in pieces]))
        else:
            joined[key] = by_rows[rows] = Series.join(pieces)
    return {key: points for key, points in joined.items() if len(points)}
