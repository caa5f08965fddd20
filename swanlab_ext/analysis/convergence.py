"""How the loss, or the reward, behaved."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.finding import FEWEST_ROWS, Finding, without_flood
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats

_SPIKE_RISE = 0.10
_DIVERGED_LOSS = 0.20
_COLLAPSED_REWARD = 0.30


@dataclass
class Convergence:
    metric: str
    start: float
    end: float
    rows: int  # that `start` and `end` are each the median of
    first_step: int
    last_step: int
    trend: str  # over the last two fifths: improving, flat, worsening or unknown


def convergence(run: Run) -> Convergence | None:
    curve = run.get(run.convergence_key)
    if not len(curve):
        return None
    rows, fifth, trend = max(1, min(len(curve) // 20, 100)), len(curve) // 5, "unknown"
    if len(curve) >= FEWEST_ROWS:
        before, after = np.median(curve.values[-2 * fifth : -fifth]), np.median(curve.values[-fifth:])
        gain = (after - before) * (1 if run.convergence_key == metrics.REWARD else -1)
        needed = max(0.005 * abs(before), 5 * robust.noise(curve.values[-2 * fifth :]) / fifth**0.5)
        trend = "flat" if abs(gain) <= needed else "improving" if gain > 0 else "worsening"
    start, end = float(np.median(curve.values[:rows])), float(np.median(curve.values[-rows:]))
    return Convergence(run.convergence_key, start, end, rows, int(curve.steps[0]), int(curve.steps[-1]), trend)


def divergence(run: Run) -> list[Finding]:
    """The curve ends clearly worse than it has been, and for longer than a spike."""
    curve, is_reward = run.get(run.convergence_key), run.convergence_key == metrics.REWARD
    if len(curve) < FEWEST_ROWS:
        return []
    sign = -1 if is_reward else 1
    badness, window = sign * curve.values, int(np.clip(len(curve) // 20, 9, 51))
    level = robust.rolling_median(badness, window)
    level[: window // 2] = np.median(badness[:window])
    best_place, end = int(level.argmin()), float(np.median(badness[-window:]))
    best, scatter = float(level[best_place]), robust.noise(badness[max(best_place - 100, 0) : best_place + 100])
    scatter = max(scatter, robust.noise(badness[-100:]) / 2)
    share = _COLLAPSED_REWARD if is_reward else _DIVERGED_LOSS
    if end - best <= max(share * abs(best), 9 * scatter / window**0.5, 2 * scatter):
        return []
    onset = min(int(np.flatnonzero(level <= best + 0.1 * (end - best))[-1]) + 1, len(curve) - 1)
    evidence = (
        f"the {'reward fell' if is_reward else 'loss rose'} from {sign * best:.4g} near step "
        f"{curve.steps[best_place]:,} to {sign * end:.4g} at the end (medians of {window} logged steps)"
    )
    return [Finding("divergence", int(curve.steps[onset]), int(curve.steps[-1]), evidence)]


def loss_spikes(run: Run) -> list[Finding]:
    loss = run.get(metrics.LOSS)
    if len(loss) < FEWEST_ROWS:
        return []
    flags, level = _spike_flags(loss.values)
    size = 10
    while len(loss) // size >= 2 * FEWEST_ROWS:  # a spike too wide for one window shows in the medians of blocks
        block_flags, block_level = _spike_flags(robust.block_medians(loss.values, size))
        for first, last in robust.stretches(block_flags, gap=1):
            block_flags[first : last + 1] = last - first >= 2  # narrower ones were found, and placed better, before
        wide, wide_level = np.repeat(block_flags, size), np.repeat(block_level, size)
        flags[: len(wide)] |= wide
        level[: len(wide)][wide] = wide_level[wide]
        size *= 10
    findings = []
    for first, last in robust.stretches(flags, gap=5):
        peak, usual = float(loss.values[first : last + 1].max()), float(level[first])
        evidence = f"the loss reached {peak:.4g}, against {usual:.4g} around it"
        findings.append(Finding("loss_spike", int(loss.steps[first]), int(loss.steps[last]), evidence, peak / usual))
    return findings


def _spike_flags(values: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Rare both as a difference and as a ratio: the noise of small batches is skewed, and only the ratio is fair."""
    level, z = robust.rolling_median(values, 51), robust.rare_z(len(values))
    floor = max(float(np.median(np.abs(values))) * 1e-3, 1e-12)
    level = np.maximum(level, floor)
    rise, ratio = values - level, np.log(np.maximum(values, floor) / level)
    flags = (rise > 1.2 * z * robust.local_sigma(rise, True)) & (ratio > z * robust.local_sigma(ratio, True))
    rose = values > np.minimum.accumulate(values) * (1 + _SPIKE_RISE)
    return flags & rose & (rise > _SPIKE_RISE * level), level


def convergence_findings(run: Run) -> list[Finding]:
    diverged = divergence(run)
    spikes = [spike for spike in loss_spikes(run) if not diverged or spike.last_step < diverged[0].first_step]
    return diverged + without_flood(spikes, "loss spikes")
