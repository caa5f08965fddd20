"""Give every row a real time: from its line's clock, or rebuilt from durations."""

from datetime import datetime, timezone, tzinfo

import numpy as np

from swanlab_ext.formats.launch import Launch
from swanlab_ext.formats.llamafactory import ELAPSED
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Clock, Floats, Series

_QUARTER_HOUR = 900  # zones change their offsets on one
_LONGEST_S = 10 * 365 * 86400


def to_utc(naive: Floats, zone: tzinfo | None) -> Floats:
    """`naive` is a wall clock read as if it were UTC. A zone of None is this machine's."""
    known = ~np.isnan(naive)
    quarters, places = np.unique(naive[known] // _QUARTER_HOUR * _QUARTER_HOUR, return_inverse=True)
    walls = (datetime.fromtimestamp(quarter, timezone.utc).replace(tzinfo=zone) for quarter in quarters.tolist())
    result = naive.copy()
    result[known] += (np.array([wall.timestamp() for wall in walls]) - quarters)[places]
    return result


def row_times(
    launch: Launch, series: dict[str, Series], zone: tzinfo | None, began: float | None, ended_by: float
) -> tuple[Floats, Clock]:
    """`began` is on the log's clock. `ended_by` is a real time, for logs that have no clock at all."""
    steps, times = np.array(launch.steps), np.array(launch.times)
    known = ~np.isnan(times)
    if known.any():
        return to_utc(times if known.all() else np.interp(steps, steps[known], times[known]), zone), "logged"
    elapsed = np.clip(np.nan_to_num(_elapsed(launch, series)), 0, _LONGEST_S)
    if began is not None:
        return to_utc(np.array([began]), zone)[0] + elapsed, "estimated"
    return np.maximum(ended_by - elapsed[-1], 0) + elapsed, "file"


def _elapsed(launch: Launch, series: dict[str, Series]) -> Floats:
    steps = np.array(launch.steps)
    if counted := series.get(ELAPSED):
        return np.interp(steps, counted.steps, counted.values)
    if (durations := series.get(metrics.STEP_TIME)) and (durations := durations.finite()):
        following = np.minimum(np.searchsorted(durations.steps, steps), len(durations) - 1)
        spans = np.diff(steps, prepend=steps[0] - launch.interval)
        pauses = np.nan_to_num(series["timing_s/testing"].at(steps)) if "timing_s/testing" in series else 0
        return np.cumsum(durations.values[following] * spans + pauses)
    if runtime := series.get("single_value/train_runtime"):
        return steps / max(runtime.steps[-1], 1) * runtime.values[-1]
    return np.zeros(len(steps))


def with_times(series: dict[str, Series], launch: Launch, times: Floats, zone: tzinfo | None) -> dict[str, Series]:
    """A point outside the step lines has its own line's time, or else the time of its step."""
    steps, timed = np.array(launch.steps), {}
    for key, points in series.items():
        if np.array_equal(points.steps, steps):
            timed[key] = Series(steps, points.values, times)
        else:
            own = to_utc(points.times, zone)
            own = np.where(np.isnan(own), np.interp(points.steps, steps, times), own)
            timed[key] = Series(points.steps, points.values, own)
    return timed
