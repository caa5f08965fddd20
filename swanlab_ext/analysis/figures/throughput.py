"""Steady-state throughput: total work over total time, without warm-up and stalls."""

from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import Timeline, timeline_of
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run


@dataclass
class Throughput:
    tokens_per_s_per_device: float | None = None
    samples_per_s: float | None = None
    tflops_per_device: float | None = None
    step_time_s: float | None = None  # the median; the mean if steps come in a cycle, or the clock is too coarse
    step_time_median_s: float | None = None
    step_time_p95_s: float | None = None
    first_step: int | None = None
    last_step: int | None = None
    logged_steps: int = 0
    seconds: float = 0.0
    warm_up_steps: list[tuple[int, int]] = field(default_factory=list)  # first and last logged step of each
    upper_bound: bool = False
    stalled_steps: list[int] = field(default_factory=list)  # logged steps that were left out too
    # Over the whole wall time, with warm-up, saves, evaluations, stalls and restarts.
    overall_tokens_per_s_per_device: float | None = None
    overall_samples_per_s: float | None = None


def steady_throughput(run: Run, timeline: Timeline | None = None) -> Throughput:
    timeline = timeline or timeline_of(run)
    if timeline is None:
        # A resumed Trainer divides all samples by the time of its last launch.
        stated = run.get(metrics.trainer_key("train_samples_per_second"))
        is_whole = stated and metrics.RESTART not in run.series
        return Throughput(overall_samples_per_s=float(stated.values[-1]) if is_whole else None)
    steady, gaps = timeline.is_steady, timeline.spans[1:]
    usual = robust.median(gaps) if len(gaps) else 1.0  # a gap in the log does not count as steps
    times, steps = timeline.step_times.take(steady), np.append(usual, np.where(gaps > 4 * usual, usual, gaps))[steady]
    left_out = robust.stretches(timeline.is_warm_up & ~steady, 1)
    seconds = times.values * steps

    def total_over_total(key: str) -> float | None:
        rates = run.get(key).at(times.steps)
        known = ~np.isnan(rates)
        if run.fact("thinned_to"):  # the extremes that thinning keeps would bias it; backfill saw every point
            return run.config.get("summary/" + key.partition("/")[2])
        return float((rates[known] * seconds[known]).sum() / seconds[known].sum()) if known.any() else None

    def overall(key: str) -> float | None:
        work = run.get(key).at(timeline.steps) * timeline.step_times.values * timeline.spans
        known = ~np.isnan(work)
        has_wall_time = not run.fact("thinned_to") and (run.clock == "logged" or metrics.RESTART not in run.series)
        wall = timeline.seconds[known].sum()
        return float(work[known].sum() / wall) if has_wall_time and wall > 0 else None

    is_uneven = timeline.in_cycle.max() > 1 or robust.median(seconds) < 10 * timeline.tick
    return Throughput(
        step_time_s=float(seconds.sum() / steps.sum()) if is_uneven else robust.median(times.values),
        stalled_steps=timeline.steps[timeline.holds_stall & ~steady].tolist(),
        overall_tokens_per_s_per_device=overall(metrics.TOKENS_PER_S),
        overall_samples_per_s=overall(metrics.SAMPLES_PER_S),
        tokens_per_s_per_device=total_over_total(metrics.TOKENS_PER_S),
        samples_per_s=total_over_total(metrics.SAMPLES_PER_S),
        tflops_per_device=total_over_total(metrics.TFLOPS),
        step_time_median_s=robust.median(times.values),
        step_time_p95_s=float(np.quantile(times.values, 0.95)),
        first_step=int(times.steps[0]),
        last_step=int(times.steps[-1]),
        logged_steps=len(times),
        seconds=float(seconds.sum()),
        warm_up_steps=[(int(timeline.steps[first]), int(timeline.steps[last])) for first, last in left_out],
        upper_bound=bool(run.fact("tokens_upper_bound")),
    )
