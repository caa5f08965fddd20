"""`--steps FIRST:LAST`: a run with only the points of those steps."""

import re

import numpy as np

from swanlab_ext.errors import SwanLabExtError, UsageError
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config
from swanlab_ext.model.run import Run

_OF_THE_WHOLE_RUN = ("single_value/", "summary/", "best_metric", "best_model_checkpoint")


def within_steps(run: Run, window: str | None) -> Run:
    """Return the run within a window like `100:200`, `100:` or `:200`. It keeps its state and its failure.

    Its fact `whole_last_step` says where it really ended, and `step_before` which row precedes the window.
    """
    if window is None:
        return run
    found = re.fullmatch(r"(\d{0,15}):(\d{0,15})", window)
    if not found or (found[2] and int(found[1] or 0) > int(found[2])):
        raise UsageError(say("--steps {text!r} is no range like 100:200, 100: or :200.", text=window))
    if not run.has_steps:
        return run
    first, last = int(found[1] or 0), int(found[2] or run.last_step)
    clock = run.get(metrics.STEP_TIME) or run.get(run.convergence_key)
    earlier = run.training_steps[run.training_steps < first]
    part = run.copy()
    part.config = {key: value for key, value in run.config.items() if not key.startswith(_OF_THE_WHOLE_RUN)}
    part.config |= as_config({"whole_last_step": run.last_step, "step_before": max(earlier.tolist(), default=None)})
    if clock and len(earlier):
        part.started_at = float(np.interp(earlier[-1], clock.steps, clock.times))
    if clock and last < run.last_step:
        part.finished_at = float(np.interp(last, clock.steps, clock.times))
    part.series = {}
    for key, points in run.series.items():
        if key.startswith(metrics.SYSTEM_PREFIX):  # hardware samples have no step
            points = points.take((points.times >= part.started_at) & (points.times <= part.finished_at))
        else:
            points = points.since(first).until(last)
        if points and not key.startswith(_OF_THE_WHOLE_RUN):
            part.series[key] = points
    if not part.has_steps:
        message = say(
            "{name} logs no step in {window}. Its last is {last:,}.", name=run.name, window=window, last=run.last_step
        )
        raise SwanLabExtError(message)
    return part


def ends_within(run: Run) -> bool:
    """Tell whether the run's last step is its true last one, and no window has cut it short."""
    return run.fact("whole_last_step") in (None, run.last_step)
