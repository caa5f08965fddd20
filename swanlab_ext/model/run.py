"""The model that every reader makes and every writer and analysis takes. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.launch import LAUNCH_FACTS, LaunchRecord, MadeOfLaunches, kept_until
from swanlab_ext.model.series import EMPTY, Ints, Series, merged_steps

if TYPE_CHECKING:
    import pandas

State = Literal["finished", "crashed", "aborted", "running"]
# Where times come from: the lines' own clock, durations added to a clock in the log, or the file's date.
Clock = Literal["logged", "estimated", "file"]
# The values of `run/times`, which are part of the stored format. A run's clock is the last here that a launch has.
TIMES: dict[Clock, str] = {
    "logged": "from the log's clock",
    "estimated": "estimated: step durations added to a clock in the log's header",
    "file": "estimated: step durations counted back from the file's modification time",
}
Texts = dict[str, dict[int, list[tuple[str, str]]]]  # key -> step -> each text's caption and words

CURVE_KEYS = (metrics.REWARD, metrics.LOSS, metrics.STEP_TIME)  # two runs are compared by the first that both have


@dataclass(eq=False)
class Run(MadeOfLaunches):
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
    last_lines: list[str] = field(default_factory=list, repr=False)  # of a log that stops with no known error
    is_superseded: bool = False  # a fresh start follows it in its log
    has_unread_steps: bool = False  # it has no steps, but its log shows that it trained
    launches: list[LaunchRecord] = field(default_factory=list, repr=False)  # only a run from logs has any
    given: dict[str, Any] = field(default_factory=dict, repr=False)  # what users said of it: see reading/given.py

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
    def curve_key(self) -> str:
        """The key of the series by which it is told from other runs."""
        return next((key for key in CURVE_KEYS if key in self.series), metrics.STEP_TIME)

    @property
    def last_time(self) -> float:
        """The time of its latest point."""
        return max((float(points.times.max()) for points in self.series.values()), default=self.started_at)

    @property
    def point_count(self) -> int:
        return sum(map(len, self.series.values()))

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

    def copy(self) -> "Run":
        """Return a run whose series, config and notices can be changed without changing these."""
        return replace(self, series=dict(self.series), config=dict(self.config), notices=list(self.notices))

    def shifted(self, seconds: float) -> "Run":
        """Return the run with all its times moved, but for those of hardware samples."""
        if not seconds:
            return self
        run = self.copy()
        distinct = {id(points.times): points.times for points in self.series.values()}
        moved = {identity: times + seconds for identity, times in distinct.items()}
        for key, points in self.series.items():
            if not key.startswith(metrics.SYSTEM_PREFIX):
                run.series[key] = Series(points.steps, points.values, moved[id(points.times)])
        run.console = [(number, time + seconds, text) for number, time, text in self.console]
        run.started_at += seconds
        run.finished_at += seconds
        run.config |= run.dates()
        return run

    def split_by_launch(self, keys: Iterable[str] | None = None) -> list[LaunchRecord]:
        """Return its launches, each with the points that it gave the run: of these keys, or of all but hardware."""
        records = self.launches if len(self.launches) > len(self.get(metrics.RESTART)) else self._launches_by_marks()
        keys = [key for key in keys or self.series if not key.startswith(metrics.SYSTEM_PREFIX)]
        ends = kept_until([record.checkpoint for record in records[1:]])
        launches = []
        for record, (before, end) in zip(records, pairwise([-1, *ends]), strict=True):
            series = {key: points for key in keys if len(points := self.get(key).since(before + 1).until(end))}
            launches.append(replace(record, series=series))
        # The config describes the last launch, which may also have gone on since its record was made.
        last = launches[-1]
        facts = {name: self.fact(name) for name in LAUNCH_FACTS if self.fact(name) is not None} | last.facts
        last_step = max(last.last_step, self.last_step)
        return [*launches[:-1], replace(last, facts=facts, last_step=last_step, is_finished=self.state == "finished")]

    def since_launch(self, place: int) -> "Run":
        """Return the run as if it had begun with this launch."""
        launch = self.launches[place]
        series = {
            key: points if key.startswith(metrics.SYSTEM_PREFIX) else points.since(launch.checkpoint + 1)
            for key, points in self.series.items()
        }
        series[metrics.RESTART] = self.get(metrics.RESTART).since(launch.first_step + 1)
        series = {key: points for key, points in series.items() if len(points)}
        return replace(self, id=launch.ids[0], series=series, launches=self.launches[place:])

    def _launches_by_marks(self) -> list[LaunchRecord]:
        """Make up the records that a server or an older manifest lacks. Each gets all of the run's logs."""
        steps = self.training_steps
        whole = self.launches[0] if self.launches else LaunchRecord(0, 0, 0)
        firsts = [int(steps[0]), *self.get(metrics.RESTART).since(int(steps[0]) + 1).steps.tolist()]
        lasts = [*(int(steps[steps.searchsorted(first) - 1]) for first in firsts[1:]), whole.last_step]
        return [
            replace(whole, first_step=first, last_step=last, checkpoint=first - 1, resumed_from=first - 1 or None)
            for first, last in zip(firsts, lasts, strict=True)
        ]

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
