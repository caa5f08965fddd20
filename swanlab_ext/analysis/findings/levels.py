"""When a noisy series stays beyond a limit, and how the reward did meanwhile. The rules about RL share these."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import Finding, at_steps
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.analysis.robust import Flags
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Series

SHORTEST = 5  # logged steps, of a stretch that counts
_WIDEST_WINDOW = 51
_SHARE_OF_RUN = 0.15  # that a stretch must have lasted, if it is over
_BACK_TIMES = 1.5  # a series that fell below a limit has come back only at so many times that
_HIGH_NATS = 1.0
_RAISED_NATS = 0.5
_ANY_RISE_NATS = 1.5  # for a run that began high, and so can't multiply


class Level:
    """A series without its noise: the median or mean around each point, over a twentieth of the run."""

    def __init__(self, points: Series, average: Literal["median", "mean"] = "median") -> None:
        self.points = points
        self.window = min(max(len(points) // 20, SHORTEST), _WIDEST_WINDOW) | 1
        self.values = (robust.rolling_mean if average == "mean" else robust.rolling_median)(points.values, self.window)

    @property
    def opening(self) -> float:
        """The highest level of the first steps."""
        return float(self.values[: self.window].max())

    def stretch_above(self, limit: float | Floats) -> Series | None:
        """Return the points from where the series passed the limit to where it came back, if that lasted."""
        is_above = self.points.values >= limit
        return self._lasting(self.values >= limit, is_above) if is_above.any() else None

    def stretch_below(self, limit: float | Floats) -> Series | None:
        """Do as `stretch_above`, for a series that fell."""
        is_low = self.values <= limit
        last_back = int(np.flatnonzero(self.values > _BACK_TIMES * limit).max(initial=0))
        is_low[last_back:] = np.logical_or.accumulate(is_low[last_back:])
        return self._lasting(is_low, self.points.values <= limit)

    def before(self, stretch: Series) -> Floats:
        """Return the levels before a stretch."""
        return self.values[: self.points.steps.searchsorted(stretch.steps[0])]

    def reaches_the_end(self, stretch: Series) -> bool:
        return bool(stretch.steps[-1] == self.points.steps[-1])

    def when(self, stretch: Series) -> str:
        """Return a text like `from step 5 on` or `at steps 5-90`."""
        first, last = stretch.steps[[0, -1]]
        return say("from step {step:,} on", step=first) if self.reaches_the_end(stretch) else at_steps(first, last)

    def _lasting(self, level_is_bad: Flags, point_is_bad: Flags) -> Series | None:
        count = len(self.points)
        lasting = []
        for first, last in robust.stretches(level_is_bad, gap=self.window):
            is_going_on = last >= count - 1 - self.window // 2
            fewest = self.window if is_going_on else max(2 * self.window, _SHARE_OF_RUN * count)
            if level_is_bad[first : last + 1].sum() >= fewest:
                lasting.append((first, count - 1 if is_going_on else last))
        # A sudden change at the very end needs no window, if noise has never looked so for a third as long.
        if point_is_bad[-1]:
            *earlier, (first, last) = robust.stretches(point_is_bad, gap=1)
            longest = max((end - start + 1 for start, end in earlier), default=0)
            if last - first + 1 >= max(SHORTEST, 3 * longest):
                lasting.append((first, last))
        if not lasting:
            return None
        first = min(first for first, _ in lasting)
        last = max(last for _, last in lasting)
        first += int(point_is_bad[first : last + 1].argmax())  # a centred level passes the limit before the points do
        return self.points.take(slice(first, last + 1))


def end_of(points: Series) -> float:
    """Return the level at which a stretch ends."""
    return robust.median(points.values[-max(len(points) // 4, 3) :])


def reward_change(run: Run, first_step: int, last_step: int) -> int:
    """Return 1 if the reward clearly rose between these steps, -1 if it clearly fell, and else 0."""
    reward = run.get(metrics.REWARD).until(last_step).since(first_step).values
    if len(reward) < 8:
        return 0
    start, end = robust.ends(reward, 4, np.mean)
    doubt = robust.doubt(reward, len(reward) // 4, robust.GIVEN, of_means=True)
    return int(np.sign(end - start)) if abs(end - start) > max(doubt, 0.03 * abs(start)) else 0


class LevelRule(Rule):
    """A rule about one series of an RL run: that of its first plot, unless it says otherwise."""

    absence: ClassVar[str]  # says that the log has no such series
    average: ClassVar[Literal["median", "mean"]] = "median"

    def series(self, run: Run) -> Series:
        return run.get(self.plots[0])

    @abstractmethod
    def judge(self, level: Level, subject: Subject) -> Finding | None:
        """Return the finding, if the series gives one."""

    def lacks(self, subject: Subject) -> str | None:
        if metrics.REWARD not in subject.run.series or len(points := self.series(subject.run)) >= SHORTEST:
            return None
        return say("fewer than {count} logged steps", count=SHORTEST) if points else self.absence

    def check(self, subject: Subject) -> list[Finding]:
        points = self.series(subject.run)
        finding = len(points) >= SHORTEST and self.judge(Level(points, self.average), subject)
        return [finding] if finding else []


class GrowthRule(LevelRule):
    """A measure in nats is `times_lowest` its lowest level, and above 1, or above 0.5 if the reward did badly."""

    name: ClassVar[str]
    times_lowest: ClassVar[float]
    bad_reward: ClassVar[int]  # the best `reward_change` since that lowest level that is still bad

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        lowest = np.minimum.accumulate(level.values)
        # A return to where the run began is no blow-up.
        grown = np.maximum(np.minimum(self.times_lowest * lowest, lowest + _ANY_RISE_NATS), 1.25 * level.opening)
        high = level.stretch_above(np.maximum(grown, _HIGH_NATS))
        if high is None:
            high, since = level.stretch_above(np.maximum(grown, _RAISED_NATS)), level.points.steps[lowest.argmin()]
            if high is None or reward_change(subject.run, since, high.steps[-1]) > self.bad_reward:
                return None
        evidence = say(
            "{name} was high {when}: it rose from {start:.2g} to {end:.3g}",
            name=self.name,
            when=level.when(high),
            start=level.before(high).min(initial=level.opening),
            end=end_of(high) if level.reaches_the_end(high) else level.values.max(),
        )
        return self.finding(high.steps[0], high.steps[-1], evidence)
