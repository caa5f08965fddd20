"""Where the time of an RL step goes: generation, reward, log-probabilities, the update and the weight sync."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis.figures.timeline import Timeline
from swanlab_ext.formats.common.rl_keys import RlTimers, rl_timers
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import duration
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Ints, Series

_MOST_OVERLAP = 1.05  # timers that add up to more than this, times the step, ran side by side
_LONG_TAIL = 2  # times the mean request
_IDLE_SHARE = 0.2


@dataclass
class StepPhases:
    """Shares of a step, which add up to 1. A phase that the log does not time is None, and lies in another one."""

    generation: float | None = None
    reward: float | None = None
    log_probs: float | None = None
    update: float | None = None
    weight_sync: float | None = None
    other: float | None = None


def step_phases(run: Run, timeline: Timeline | None) -> tuple[StepPhases | None, list[str]]:
    """Split the steady steps into their phases, without saves and evaluations, if the timers can tell. Add notes."""
    timers = rl_timers(run.series)
    if "generation" not in timers.phases:
        return None, []
    steps = timers.phases["generation"][0].steps
    steady = np.intersect1d(steps, timeline.steps[timeline.is_steady], assume_unique=True) if timeline else steps[1:]
    steps = steady if len(steady) else steps
    notes = list(_notes(run, timers, steps))

    def total(parts: list[Series]) -> Floats:
        return np.sum([np.nan_to_num(part.at(steps)) for part in parts], axis=0)

    seconds = {phase: total(parts) for phase, parts in timers.phases.items()}
    if timers.sync_is_in_generation:
        seconds["generation"] = np.maximum(seconds["generation"] - seconds["weight_sync"], 0)
    timed = np.sum(list(seconds.values()), axis=0)
    step_times = run.get(metrics.STEP_TIME).at(steps)
    step_times = np.where(np.isnan(step_times), timed, step_times)  # old versions time only the phases
    if "update" not in seconds or not 0 < timed.sum() <= _MOST_OVERLAP * step_times.sum():
        return None, notes
    # Some versions count a save or an evaluation in the step's time.
    pauses = total([run.get(metrics.SAVE_TIME), run.get(metrics.EVAL_TIME)])
    seconds["other"] = seconds.get("other", 0) + np.maximum(step_times - timed - pauses, 0)
    whole = sum(part.sum() for part in seconds.values())
    return StepPhases(**{phase: float(part.sum() / whole) for phase, part in seconds.items()}), notes


def _notes(run: Run, timers: RlTimers, steps: Ints) -> Iterator[str]:
    """Name a long tail of generation, and the idle side of an asynchronous run, where the timers show them."""

    def usual(points: Series | None) -> float:
        values = points.values[np.isin(points.steps, steps)] if points else np.empty(0)
        return float(np.median(values)) if len(values) else 0.0

    mean, slowest = usual(timers.mean_request), usual(timers.slowest_request)
    if mean and slowest >= _LONG_TAIL * mean:
        yield say(
            "Generation has a long tail: the slowest answer takes {slowest}, and the mean one {mean}.",
            slowest=duration(slowest),
            mean=duration(mean),
        )
    trainer_idle, rollout_idle = usual(timers.trainer_idle_share), usual(timers.rollout_idle_share)
    if timers.background_generation and (step_time := usual(run.get(metrics.STEP_TIME))):
        trainer_idle = usual(timers.phases["generation"][0]) / step_time
        rollout_idle = 1 - usual(timers.background_generation) / step_time
    if trainer_idle > rollout_idle and trainer_idle >= _IDLE_SHARE:
        yield say(
            "The trainer is idle for {share:.0%} of the time, waiting for answers. Give generation more devices.",
            share=trainer_idle,
        )
    elif rollout_idle >= _IDLE_SHARE:
        yield say(
            "Generation is idle for {share:.0%} of the time, waiting for the trainer. Give training more devices.",
            share=rollout_idle,
        )
