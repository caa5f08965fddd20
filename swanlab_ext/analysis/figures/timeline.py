"""Split the time between each two logged steps into training, saving, evaluating, hooks, restarting and the rest."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.robust import Flags
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Ints, Series, merged_steps

STALL_STEPS = 10
STALL_S = 300
USUAL_ROWS = 41  # logged steps, whose median is the usual pace
_STALL_ROWS = 2.5  # where a row stands for many steps, a stall must be this many rows long too
_SHORT_CYCLES = range(2, 9)  # in steps; a longer one counts only if the log shows where it generates
_CYCLES_TO_TELL = 5


@dataclass
class Timeline:
    """One entry for each logged step, about the time since the one before. All times are in seconds."""

    steps: Ints
    step_times: Series
    spans: Floats  # how many steps were trained
    usual: Floats  # for one step, around this one
    in_cycle: Floats  # a step's time at this place of a cycle, over the cycle's mean. All are 1 if there is no cycle.
    tick: float  # 1 if the times come from a clock of whole seconds, and else 0
    seconds: Floats
    training: Floats
    saving: Floats
    evaluating: Floats
    in_hooks: Floats
    restarting: Floats
    is_warm_up: Flags
    is_stall: Flags
    is_save_or_evaluation: Flags  # both fall here, and nothing tells which took the time

    @property
    def other(self) -> Floats:
        """Negative for single rows where the clock has only whole seconds."""
        return self.seconds - self.training - self.saving - self.evaluating - self.in_hooks - self.restarting

    @property
    def holds_stall(self) -> Flags:
        """The rows whose own step time holds a stall. One between two steps is in no step's time."""
        return self.is_stall & (self.step_times.values > 2 * self.usual)

    @cached_property
    def is_steady(self) -> Flags:
        """The rows that are neither warm-up nor a stall, or all rows if that leaves none."""
        steady = ~self.is_warm_up & ~self.holds_stall
        return steady if steady.any() else ~steady

    def cause_at(self, row: int) -> Literal["save", "evaluation"] | None:
        """Name what took most of the time by which this row is longer than usual."""
        excess = self.seconds[row] - self.usual[row] * self.spans[row]
        if self.saving[row] > excess / 2:
            return "save"
        return "evaluation" if self.evaluating[row] > excess / 2 else None


def timeline_of(run: Run) -> Timeline | None:
    """Return the run's timeline, or None if it has no step times."""
    times = run.get(metrics.STEP_TIME)
    times = times.take(times.values > 0)
    if not len(times):
        return None
    steps = times.steps
    start = None  # the step after which a callback's run began. A log may lack its beginning.
    if run.fact("process_started_at") is not None:
        resumed = run.get(metrics.RESTART).until(steps[0])
        start = int(resumed.steps[0]) - 1 if resumed else run.fact("step_before") or 0
    usual_span = robust.median(np.diff(steps)) if len(steps) > 1 else 1
    spans = np.diff(steps, prepend=float(steps[0] - usual_span if start is None else start))
    is_start = np.zeros(len(steps), bool)
    first_rows = steps.searchsorted(np.append(run.get(metrics.RESTART).steps, steps[0]))
    is_start[first_rows[first_rows < len(steps)]] = True
    is_restart = is_start & (steps > steps[0])
    in_cycle = _cycle(run, times)
    is_cold = is_restart if run.fact("step_before") else is_start  # a window of steps may begin long after the start
    is_warm_up = _warm_up(run, times.with_values(times.values / in_cycle), is_cold)

    # For each row: what its step times add up to, what passed on the clock, and what they usually would add up to.
    logged = times.values * spans
    seconds = np.diff(times.times, prepend=times.times[0] - logged[0])
    timed = sum(np.nan_to_num(run.get(key).at(steps)) for key in (metrics.SAVE_TIME, metrics.EVAL_TIME))
    holds_pause = (timed < logged) & (seconds - logged < timed / 2)  # VeRL counts a validation in its step
    without_pauses = times.values - np.where(holds_pause, timed / spans, 0)
    steady = times.with_values(without_pauses / in_cycle).take(~is_warm_up | is_warm_up.all())
    usual = np.interp(steps, steady.steps, robust.steady_level(steady.values, USUAL_ROWS)) * in_cycle
    del timed, without_pauses, steady  # here an import needs the most memory
    expected = usual * spans
    if run.clock != "logged":
        seconds = np.where(is_start, logged, np.maximum(seconds, logged))  # the time between launches is unknown
    excess = np.where(is_restart, 0, np.maximum(seconds - expected, 0))

    is_long = excess + usual >= np.maximum(STALL_STEPS * usual, STALL_S)
    saving, evaluating, in_hooks, is_both = _pauses(run, steps, excess, start)
    del excess
    paused = saving + evaluating + in_hooks
    at_usual_pace = np.minimum(logged, expected)
    # A timer can also tell of a pause that the clock does not show, as after the last step.
    seconds = np.maximum(seconds, np.where(paused > 0, at_usual_pace + paused, 0))
    restarting = np.where(is_restart, np.maximum(seconds - expected - paused, 0), 0)
    is_long &= seconds >= _STALL_ROWS * expected
    del expected
    is_compiling = is_warm_up & (logged >= seconds / 2)
    is_stall = is_long & ~is_compiling
    training = np.where(is_warm_up | is_stall | is_both, at_usual_pace, logged)
    training = np.where(paused + restarting > 0, np.minimum(training, seconds - paused - restarting), training)
    parts = (training, _compact(saving), _compact(evaluating), _compact(in_hooks), _compact(restarting))
    tick = float(np.abs(logged - logged.round())[1:].max(initial=0) < 1e-3)
    return Timeline(steps, times, spans, usual, in_cycle, tick, seconds, *parts, is_warm_up, is_stall, is_both)


def _compact(seconds: Floats) -> Floats:
    """Return zeros that take no memory in place of a part that the run does not have."""
    return seconds if seconds.any() else np.broadcast_to(0.0, len(seconds))


def _cycle(run: Run, times: Series) -> Floats:
    """Return `Timeline.in_cycle`. In a cycle, such as generating at every fourth step, the same step is always slow."""
    sample = times.take(slice(1, 400))
    if len(sample) < 2 * _CYCLES_TO_TELL or sample.steps[-1] - sample.steps[0] >= len(sample):
        return np.broadcast_to(1.0, len(times))  # too few steps, or not each is logged
    slow_share = (sample.values > 1.2 * np.sort(sample.values)[len(sample) // 4]).mean()
    generating = np.diff(run.get(metrics.REWARD).steps[:400])
    pauses = max(len(run.get(metrics.CHECKPOINT)), len(evaluation_steps(run)))
    for length in (*_SHORT_CYCLES, int(generating.max(initial=2))):
        count = len(sample) // length
        is_of_pauses = pauses * length > len(times) / 2
        if slow_share * length < 0.8 or count < _CYCLES_TO_TELL or is_of_pauses:
            continue
        cycles = sample.values[: count * length].reshape(count, length)
        slowest = int(cycles.argmax(axis=1)[count // 2])
        if (cycles[:, slowest] > 1.2 * np.delete(cycles, slowest, axis=1).mean(axis=1)).mean() >= 0.9:
            profile = np.median(cycles, axis=0)
            return (profile / profile.mean())[(times.steps - sample.steps[0]) % length]
    return np.broadcast_to(1.0, len(times))


def _warm_up(run: Run, times: Series, is_start: Flags) -> Flags:
    """Flag the first rows of each launch. Those that are slow only because their answers are longer are real steps."""
    lengths = run.get(metrics.RESPONSE_LENGTH).at(times.steps)
    per_token = times.values / lengths if (lengths > 0).all() else times.values
    flags = np.zeros(len(times), bool)
    for start, end in pairwise([*np.flatnonzero(is_start).tolist(), len(times)]):
        length = min(_warm_up_length(times.values[start:end]), _warm_up_length(per_token[start:end]))
        flags[start : start + length] = True
    return flags


def _warm_up_length(times: Floats) -> int:
    """Count the first row, which holds compilation, and those right after it that are still clearly slow."""
    most = min(max(3, len(times) // 5), 100, len(times) // 2)
    later = times[most : most + 100]
    level = robust.median(later)
    is_slow = times[:most] > level + max(4 * robust.sigma(later), 0.1 * level)
    length = 1
    while is_slow[length : length + 2].any():  # graph mode compiles again at the second or third step
        length += 1
    return length


def evaluation_steps(run: Run) -> Ints:
    """Return the steps at which any evaluation was logged."""
    return merged_steps(
        points.steps for key, points in run.series.items() if key.startswith(metrics.EVALUATION_PREFIXES)
    )


def _pauses(run: Run, steps: Ints, excess: Floats, start: int | None) -> tuple[Floats, Floats, Floats, Flags]:
    """Return each row's seconds of saving, evaluating and hooks, and the rows where the first two can't be told apart.

    They are those of the log's timers, or else the excess of the rows that hold a marker.
    """
    timers = (metrics.SAVE_TIME, metrics.EVAL_TIME, metrics.HOOK_TIME)
    saving, evaluating, in_hooks = (_timed(run.get(key), steps, excess, start) for key in timers)
    rest = np.maximum(excess - saving - evaluating - in_hooks, 0)
    saves = _marked(run.get(metrics.CHECKPOINT).steps, run.get(metrics.SAVE_TIME), steps, rest)
    evaluations = _marked(evaluation_steps(run), run.get(metrics.EVAL_TIME), steps, rest)
    both = saves & evaluations
    saving += np.where(saves & ~both, rest, 0)
    evaluating += np.where(evaluations & ~both, rest, 0)
    # Where both fall on one row, the one that is also seen alone is taken to last as long as it does there.
    for alone, known, unknown in ((evaluations & ~both, evaluating, saving), (saves & ~both, saving, evaluating)):
        if alone.any() and both.any():
            share = np.minimum(rest[both], robust.median(rest[alone]))
            known[both] += share
            unknown[both] += rest[both] - share
            both = np.zeros(len(steps), bool)
    return saving, evaluating, in_hooks, both


def _holding_rows(moments: Ints, steps: Ints, excess: Floats) -> Ints:
    """Return the row that holds each pause. Some frameworks count one after step N in row N, others in the next."""
    rows = np.minimum(steps.searchsorted(moments), len(steps) - 1)
    following = np.where(steps[rows] == moments, np.minimum(rows + 1, len(steps) - 1), rows)
    return np.where(excess[following] > excess[rows], following, rows)


def _timed(timer: Series, steps: Ints, excess: Floats, start: int | None) -> Floats:
    """Return the seconds that a timer puts into each row."""
    if not timer:
        return np.zeros(len(steps))
    if start is None:
        timer = timer.since(int(steps[0]))
        own = np.minimum(steps.searchsorted(timer.steps), len(steps) - 1)
        rows = np.where(excess[own] > 0.9 * timer.values, own, _holding_rows(timer.steps, steps, excess))
    else:  # a callback logs a step before the pauses that follow it
        rows = np.minimum(steps.searchsorted(timer.steps, side="right"), len(steps) - 1)
    return np.bincount(rows, timer.values, len(steps)).astype(float)


def _marked(moments: Ints, timer: Series, steps: Ints, excess: Floats) -> Flags:
    """Flag the rows that hold a pause at one of these steps, unless the timer has measured it."""
    flags = np.zeros(len(steps), bool)
    if len(moments):
        moments = np.setdiff1d(moments, timer.steps, assume_unique=True)
        flags[_holding_rows(moments[(moments >= steps[0]) & (moments <= steps[-1])], steps, excess)] = True
    flags[0] = False  # its excess is start-up
    return flags
