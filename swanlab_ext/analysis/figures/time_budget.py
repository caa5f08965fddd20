"""How long a run took, where that time went, what it cost in device-hours, and how much of that was lost."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis.figures.timeline import Timeline, evaluation_steps
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.model import metrics
from swanlab_ext.model.dates import seconds_of
from swanlab_ext.model.run import Run

_HOUR_S = 3600
_RUNTIME = metrics.trainer_key("train_runtime")


@dataclass
class TimeBudget:
    """From the beginning of the first logged step to the end of the last. None is unknown."""

    wall_s: float | None = None
    training_s: float | None = None
    saving_s: float | None = None
    evaluating_s: float | None = None
    hooks_s: float | None = None  # in a Trainer's callbacks, as for predictions
    restarting_s: float | None = None  # down time, and steps that were trained twice
    other_s: float | None = None  # warm-up, stalls with no known cause, and gaps between steps


def time_budget(run: Run, timeline: Timeline | None) -> TimeBudget:
    """Return the run's duration and its parts. A part that the log gives no way to measure is None, and not 0.

    The duration is that of the log's clock, else the Trainer's own total, else what the bars or step times add up to.
    """
    has_clock = run.clock == "logged"
    knows_restarts = has_clock or metrics.RESTART not in run.series
    span = run.finished_at - run.started_at
    stated = 0.0 if has_clock else float(run.get(_RUNTIME).values.max(initial=0))
    if timeline is None or run.fact("thinned_to"):
        wall = stated or span
        return TimeBudget(wall if knows_restarts and wall > 0 else None)

    # Some rows have no step time, such as a Trainer's first, or those after its last bar. They ran at the usual pace.
    rows = run.training_steps
    start = max(2 * rows[0] - rows[1], 0) if rows[0] < timeline.steps[0] else timeline.steps[0]
    steps_before = max(timeline.steps[0] - timeline.spans[0] - start, 0)
    steps_after = rows[-1] - timeline.steps[-1]
    pace = timeline.usual / timeline.in_cycle
    untimed = float(steps_before * pace[0] + steps_after * pace[-1])
    measured = float(timeline.seconds.sum())
    if has_clock:
        wall = max(span, measured)
    elif stated >= 0.9 * measured:  # a resumed Trainer states only its last launch
        wall = stated
    elif steps_after > (rows[-1] - rows[0]) / 2:
        return TimeBudget()
    else:
        wall = max(span if knows_restarts else 0, measured + untimed)  # else the time between launches is a guess
    parts = (timeline.saving, timeline.evaluating, timeline.in_hooks, timeline.restarting)
    saving, evaluating, in_hooks, restarting = (float(part.sum()) for part in parts)
    restarting = restarting if knows_restarts else 0
    left = max(wall - saving - evaluating - in_hooks - restarting, 0)
    training = min(float(timeline.training.sum()) + untimed, left)  # rounded step times may add up to more
    is_mixed = timeline.is_save_or_evaluation.any()
    knows_saves = metrics.SAVE_TIME in run.series or (metrics.CHECKPOINT in run.series and has_clock and not is_mixed)
    knows_evaluations = metrics.EVAL_TIME in run.series or (len(evaluation_steps(run)) and has_clock and not is_mixed)
    return TimeBudget(
        wall_s=wall,
        training_s=training,
        saving_s=saving if knows_saves or saving else None,
        evaluating_s=evaluating if knows_evaluations or evaluating else None,
        hooks_s=in_hooks or None,
        restarting_s=restarting if knows_restarts else None,
        other_s=left - training,
    )


def device_hours(run: Run, seconds: float | None) -> float | None:
    devices = run.fact("devices")
    return seconds * devices / _HOUR_S if devices and seconds is not None else None


def held_and_lost(
    run: Run, timeline: Timeline | None, budget: TimeBudget, kept_until: int | None
) -> tuple[float | None, float | None]:
    """Return for how many seconds a job held its devices, and how many of those were lost. None is unknown.

    Lost are the down time, the steps that were trained twice, and all that followed step `kept_until` if the run died.
    That step is None if the log does not show what was saved. All of a job is lost that died before its first step.
    """
    if not run.has_steps:
        seconds = run.finished_at - run.started_at if 0 < run.started_at <= run.finished_at else None
        return seconds, None if run.has_unread_steps else seconds
    if not budget.wall_s:
        return None, None
    dying = seconds_until_death(run)
    lost = budget.restarting_s if timeline else (None if run.fact("restarts") else 0.0)
    if run.state not in ("finished", "running") and lost is not None:
        # A log that just stops may be of a job that still runs.
        has_died = run.state == "crashed" or run.failure is not None
        after = seconds_after(run, timeline, kept_until) if has_died and kept_until is not None else None
        lost = None if after is None else lost + after + dying
    return budget.wall_s + dying, lost and min(lost, budget.wall_s + dying)


def seconds_until_death(run: Run) -> float:
    """Return the time from the last step to the error, such as a wait for a timeout."""
    if run.clock != "logged" or not (run.failure and run.failure.time and ends_within(run)):
        return 0.0
    return max(seconds_of(run.failure.time) - run.finished_at, 0)


def seconds_after(run: Run, timeline: Timeline | None, step: int) -> float | None:
    """Return the time that the steps after this one took, without restarts."""
    if timeline is not None and not run.fact("thinned_to"):
        # A logged row stands for several steps, of which only some may lie after `step`.
        shares = np.clip((timeline.steps - step) / timeline.spans, 0, 1)
        untimed = (run.last_step - max(step, timeline.steps[-1])) * timeline.usual[-1] / timeline.in_cycle[-1]
        return float((shares * (timeline.seconds - timeline.restarting)).sum() + max(untimed, 0))
    curve = run.get(run.convergence_key)
    return float(curve.times[-1] - np.interp(step, curve.steps, curve.times)) if curve else None
