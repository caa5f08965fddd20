"""What a run cost, and how much of that was lost. None is unknown."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis.figures.time_budget import TimeBudget
from swanlab_ext.analysis.figures.timeline import Timeline
from swanlab_ext.model.dates import seconds_of
from swanlab_ext.model.run import Run

_HOUR_S = 3600


@dataclass
class Cost:
    """How long a job held its devices."""

    duration_s: float | None = None
    device_hours: float | None = None
    lost_device_hours: float | None = None

    @classmethod
    def of(cls, seconds: float | None, lost_seconds: float | None, devices: int | None) -> "Cost":
        if seconds is None or not devices:
            return cls(seconds)
        lost = None if lost_seconds is None else min(lost_seconds, seconds) * devices / _HOUR_S
        return cls(seconds, seconds * devices / _HOUR_S, lost)


def cost_of_run(run: Run, timeline: Timeline | None, budget: TimeBudget, kept_until: int | None) -> Cost:
    """Count as lost the down time, the steps that were trained twice, and all that followed step `kept_until`.

    `kept_until` matters only if the run died. It is None if the log does not show what was saved.
    All of a job is lost that died before its first step.
    """
    if not run.has_steps:
        seconds = run.finished_at - run.started_at if 0 < run.started_at <= run.finished_at else None
        return Cost.of(seconds, None if run.has_unread_steps else seconds, run.fact("devices"))
    seconds = budget.wall_s or _span_of_clock(run)
    if seconds is None:
        return Cost()
    dying = seconds_until_death(run)
    lost = budget.restarting_s if timeline else (None if run.fact("restarts") else 0.0)
    if run.state not in ("finished", "running") and lost is not None:
        # A log that just stops may be of a job that still runs.
        has_died = run.state == "crashed" or run.failure is not None
        after = _seconds_after(run, timeline, kept_until) if has_died and kept_until is not None else None
        lost = None if after is None else lost + after + dying
    return Cost.of(seconds + dying, lost, run.fact("devices"))


def _span_of_clock(run: Run) -> float | None:
    seconds = run.finished_at - run.started_at
    is_whole = run.clock == "logged" or not run.fact("restarts")  # without a clock, the down time is unknown
    return seconds if seconds > 0 and is_whole else None


def seconds_until_death(run: Run) -> float:
    """Return the time from the last step to the error, such as a wait for a timeout."""
    if run.clock != "logged" or not (run.failure and run.failure.time):
        return 0.0
    return max(seconds_of(run.failure.time) - run.finished_at, 0)


def _seconds_after(run: Run, timeline: Timeline | None, step: int) -> float | None:
    if timeline is not None and not run.fact("thinned_to"):
        # A logged row stands for several steps, of which only some may lie after `step`.
        shares = np.clip((timeline.steps - step) / timeline.spans, 0, 1)
        return float((shares * (timeline.seconds - timeline.restarting)).sum())
    curve = run.get(run.convergence_key)
    return float(curve.times[-1] - np.interp(step, curve.steps, curve.times)) if curve else None
