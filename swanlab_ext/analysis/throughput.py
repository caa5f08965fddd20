"""Steady-state throughput: total work over total time, without warm-up."""

from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.analysis.robust import sigma
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Series


@dataclass
class Throughput:
    tokens_per_s_per_device: float | None = None
    samples_per_s: float | None = None
    tflops_per_device: float | None = None
    step_time_median_s: float | None = None
    step_time_p95_s: float | None = None
    first_step: int | None = None
    last_step: int | None = None
    logged_steps: int = 0
    seconds: float = 0.0
    warm_up_steps: list[tuple[int, int]] = field(default_factory=list)  # first and last logged step of each
    upper_bound: bool = False


def spans(points: Series) -> Floats:
    """How many steps each row stands for. A gap in the log is no long step."""
    gaps = np.diff(points.steps).astype(float)
    usual = float(np.median(gaps)) if len(gaps) else 1.0
    return np.append(usual, np.where(gaps > 4 * usual, usual, gaps))[: len(points)]


def steady_rows(run: Run) -> tuple[Series, Floats, list[tuple[int, int]]]:
    """The step times after each launch's warm-up, their spans, and the steps left out."""
    times = run.get(metrics.STEP_TIME)
    times = times.take(times.values > 0)
    keep, left_out = np.ones(len(times), bool), []
    starts = sorted({0, *np.searchsorted(times.steps, run.get(metrics.RESTART).steps).tolist()} - {len(times)})
    for start, end in zip(starts, [*starts[1:], len(times)], strict=False):
        count = _warm_up_length(times.values[start:end])
        keep[start : start + count] = False
        left_out.append((int(times.steps[start]), int(times.steps[start + count - 1])))
    if not keep.any():
        return times, spans(times), []
    return times.take(keep), spans(times)[keep], left_out


def _warm_up_length(times: Floats) -> int:
    """The first row, which holds compilation, and those right after it that are still clearly slow."""
    most = min(max(3, len(times) // 5), 100, len(times) // 2)
    later = times[most : most + 100]
    level = float(np.median(later))
    slow = times[:most] > level + max(4 * sigma(later), 0.1 * level)
    count = 1
    while slow[count : count + 2].any():  # graph mode compiles again at the second or third step
        count += 1
    return count


def steady_throughput(run: Run) -> Throughput:
    times, steps, left_out = steady_rows(run)
    if not len(times):
        return Throughput()
    seconds = times.values * steps

    def total_over_total(key: str) -> float | None:
        rates = run.get(key).at(times.steps)
        known = ~np.isnan(rates)
        if run.fact("thinned_to"):  # the extremes that thinning keeps would bias it; backfill saw every point
            return run.config.get("summary/" + key.partition("/")[2])
        return float((rates[known] * seconds[known]).sum() / seconds[known].sum()) if known.any() else None

    return Throughput(
        tokens_per_s_per_device=total_over_total(metrics.TOKENS_PER_S),
        samples_per_s=total_over_total(metrics.SAMPLES_PER_S),
        tflops_per_device=total_over_total(metrics.TFLOPS),
        step_time_median_s=float(np.median(times.values)),
        step_time_p95_s=float(np.quantile(times.values, 0.95)),
        first_step=int(times.steps[0]),
        last_step=int(times.steps[-1]),
        logged_steps=len(times),
        seconds=float(seconds.sum()),
        warm_up_steps=left_out,
        upper_bound=bool(run.fact("tokens_upper_bound")),
    )


def training_share(run: Run) -> tuple[float, float] | None:
    """Seconds in training steps and seconds on the clock, from the first logged step to the last."""
    times = run.get(metrics.STEP_TIME)
    if run.clock != "logged" or len(times) < 2 or run.fact("thinned_to"):
        return None
    training, wall = float((times.values * spans(times))[1:].sum()), float(times.times[-1] - times.times[0])
    return (training, wall) if wall > 0 and training <= 1.02 * wall + 1 else None
