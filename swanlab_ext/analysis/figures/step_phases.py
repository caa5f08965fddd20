"""Where the time of an RL step goes: generation, reward, log-probabilities, the update and the weight sync."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis.figures.throughput import steady_rows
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


def step_phases(run: Run, timeline: Timeline | None) -> StepPhases | None:
    """Split the steady steps into their phases, without saves and evaluations. None if the timers can't tell."""
    timers = rl_timers(run.series)
    if not {"generation", "update"} <= timers.phases.keys():
        return None
    steps = _steady_steps(timers, timeline)
    seconds = {phase: _sum_at(parts, steps) for phase, parts in timers.phases.items()}
    if timers.sync_is_in_generation:
        seconds["generation"] = np.maximum(seconds["generation"] - seconds["weight_sync"], 0)
    timed = np.sum(list(seconds.values()), axis=0)
    step_times = run.get(metrics.STEP_TIME).at(steps)
    step_times = np.where(np.isnan(step_times), timed, step_times)  # old versions time only the phases
    if not 0 < timed.sum() <= _MOST_OVERLAP * step_times.sum():
        return None
    # Some versions count a save or an evaluation in the step's time.
    pauses = _sum_at([run.get(metrics.SAVE_TIME), run.get(metrics.EVAL_TIME)], steps)
    seconds["other"] = seconds.get("other", 0) + np.maximum(step_times - timed - pauses, 0)
    whole = sum(part.sum() for part in seconds.values())
    return StepPhases(**{phase: float(part.sum() / whole) for phase, part in seconds.items()})


def step_phase_notes(run: Run, timeline: Timeline | None) -> list[str]:
    """Name a long tail of generation, and the idle side of an asynchronous run, where the timers show them."""
    timers = rl_timers(run.series)
    if "generation" not in timers.phases:
        return []
    steps = _steady_steps(timers, timeline)
    return [note for note in (_long_tail(timers, steps), _idle_side(run, timers, steps)) if note]


def _steady_steps(timers: RlTimers, timeline: Timeline | None) -> Ints:
    steps = timers.phases["generation"][0].steps
    steady = np.intersect1d(steps, timeline.steps[steady_rows(timeline)], assume_unique=True) if timeline else steps[1:]
    return steady if len(steady) else steps


def _sum_at(parts: list[Series], steps: Ints) -> Floats:
    return np.sum([np.nan_to_num(part.at(steps)) for part in parts], axis=0)


def _median_at(points: Series | None, steps: Ints) -> float:
    """Return 0 if there is no value at these steps."""
    values = points.values[np.isin(points.steps, steps)] if points else np.empty(0)
    return float(np.median(values)) if len(values) else 0.0


def _long_tail(timers: RlTimers, steps: Ints) -> str | None:
    mean = _median_at(timers.mean_request, steps)
    slowest = _median_at(timers.slowest_request, steps)
    if not mean or slowest < _LONG_TAIL * mean:
        return None
    return say(
        "Generation has a long tail: the slowest answer takes {slowest}, and the mean one {mean}.",
        slowest=duration(slowest),
        mean=duration(mean),
    )


def _idle_side(run: Run, timers: RlTimers, steps: Ints) -> str | None:
    trainer_idle = _median_at(timers.trainer_idle_share, steps)
    rollout_idle = _median_at(timers.rollout_idle_share, steps)
    step_time = _median_at(run.get(metrics.STEP_TIME), steps)
    if timers.background_generation and step_time:
        trainer_idle = _median_at(timers.phases["generation"][0], steps) / step_time
        rollout_idle = 1 - _median_at(timers.background_generation, steps) / step_time
    if max(trainer_idle, rollout_idle) < _IDLE_SHARE:
        return None
    if trainer_idle > rollout_idle:
        return say(
            "The trainer is idle for {share:.0%} of the time, waiting for answers. Give generation more devices.",
            share=trainer_idle,
        )
    return say(
        "Generation is idle for {share:.0%} of the time, waiting for the trainer. Give training more devices.",
        share=rollout_idle,
    )
