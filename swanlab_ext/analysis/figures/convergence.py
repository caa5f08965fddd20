"""How the loss, or the reward, behaved."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Floats


@dataclass
class Convergence:
    """The training curve in a few numbers. `start` and `end` are its levels there."""

    metric: str
    start: float
    end: float
    rows: int  # that `end` is the level of
    first_step: int
    last_step: int
    # Over the last two fifths: improving, flat, worsening or unknown. It is overfitting or plateau where it would be
    # improving, but the evaluation is getting worse or has stopped improving.
    trend: str
    first_value: float


def convergence(subject: Subject) -> Convergence | None:
    """Summarise the reward of an RL run, or the loss of any other."""
    run, measure = subject.run, subject.measure
    curve = run.get(run.convergence_key)
    if not len(curve):
        return None
    is_reward = run.convergence_key == metrics.REWARD
    trend = "unknown"
    if len(curve) >= FEWEST_ROWS:
        trend = _trend(curve.values if is_reward else -curve.values)
    if trend == "improving" and measure:
        trend = "overfitting" if measure.decline else "plateau" if measure.plateau else trend
    rows = max(1, min(len(curve) // 20, 100))
    if is_reward:
        # A step's reward follows its prompts, and may take only a few values, between which a median jumps.
        rows = max(rows, min(len(curve) // 4, 10))
        start = float(curve.values[:rows].mean())
        scatter = float(np.diff(curve.values).std()) if len(curve) > 2 else 0.0
        if abs(curve.values[0] - start) > 3 * scatter:  # it moved far more than it scatters
            start = float(curve.values[0])
        end = float(curve.values[-rows:].mean())
    else:
        start = robust.median(curve.values[:rows])
        end = robust.median(curve.values[-rows:])
    first_step, last_step = curve.steps[[0, -1]].tolist()
    return Convergence(run.convergence_key, start, end, rows, first_step, last_step, trend, float(curve.values[0]))


def _trend(goodness: Floats) -> str:
    """Compare the last fifth with the one before. A rise too slow for that shows if each fifth beats the last."""
    fifth = len(goodness) // 5
    levels = robust.block_medians(goodness[-5 * fifth :], fifth)
    gains = np.diff(levels)
    doubt = robust.doubt(goodness[-2 * fifth :], fifth, robust.GIVEN)
    if abs(gains[-1]) > max(0.005 * abs(levels[-2]), doubt):
        has_come_back = robust.median(goodness[-max(fifth // 4, 3) :]) >= levels[-2]
        return "improving" if gains[-1] > 0 or has_come_back else "worsening"
    is_steady = (gains > 0).all() and gains[-2:].sum() > max(0.01 * abs(levels[-3]), doubt)
    return "improving" if is_steady else "flat"
