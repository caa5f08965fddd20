"""How the loss, or the reward, behaved, and whether the evaluation got worse."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Series

_NOTICEABLE_DECLINE = 0.02  # of the best evaluation
_FEWEST_FOR_SCATTER = 8  # evaluations


@dataclass
class Convergence:
    """The training curve in a few numbers. `start` and `end` are its levels there."""

    metric: str
    start: float
    end: float
    rows: int  # that `end` is the level of
    first_step: int
    last_step: int
    # Over the last two fifths: improving, flat, worsening or unknown. It is overfitting where it would be improving,
    # but the evaluation is getting worse.
    trend: str
    first_value: float


@dataclass
class Decline:
    """An evaluation that ends worse than it has been, by more than its scatter."""

    key: str
    best: float
    best_step: int
    last: float
    since: Series  # the evaluations after the best
    amount: float  # between the levels, which one lucky or unlucky evaluation does not move

    @property
    def share(self) -> float:
        return self.amount / max(abs(self.best), 1e-12)


def convergence(run: Run) -> Convergence | None:
    """Summarise the reward of an RL run, or the loss of any other."""
    curve = run.get(run.convergence_key)
    if not len(curve):
        return None
    is_reward = run.convergence_key == metrics.REWARD
    trend = "unknown"
    if len(curve) >= FEWEST_ROWS:
        trend = _trend(curve.values if is_reward else -curve.values)
    if trend == "improving" and evaluation_decline(run):
        trend = "overfitting"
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
    doubt = max(robust.noise(goodness[-2 * fifth :]), _swing(goodness[-2 * fifth :])) / fifth**0.5
    if abs(gains[-1]) > max(0.005 * abs(levels[-2]), 5 * doubt):
        return "improving" if gains[-1] > 0 else "worsening"
    is_steady = (gains > 0).all() and gains[-2:].sum() > max(0.01 * abs(levels[-3]), 5 * doubt)
    return "improving" if is_steady else "flat"


def _swing(values: Floats) -> float:
    """Return how far the values typically go there and back. `robust.noise` can miss a strict alternation."""
    return robust.median(np.abs(np.diff(values, 2))) / 2


def has_policy_loss(run: Run) -> bool:
    """Tell whether the loss is RL's, which says little. If the reward has no known key, it shows by lying around 0."""
    if metrics.REWARD in run.series:
        return True
    opening = run.get(metrics.LOSS).values[:FEWEST_ROWS]
    return bool((opening < 0).sum() >= 2 and (opening >= 0).sum() >= 2 and robust.median(np.abs(opening)) < 0.5)


def evaluation_keys(run: Run) -> list[str]:
    """Return the keys that tell how well the model does on held-out data. In RL, a loss does not."""
    if has_policy_loss(run):
        return [metrics.EVAL_REWARD] if metrics.EVAL_REWARD in run.series else []
    if metrics.EVAL_LOSS in run.series:
        return [metrics.EVAL_LOSS]
    return [key for key in run.series if key.startswith("eval/") and key.endswith("_loss")]  # one for each set


def evaluation_decline(run: Run) -> Decline | None:
    """Return the worst decline of the run's evaluations, if there is one."""
    declines = [_decline(key, run.series[key]) for key in evaluation_keys(run)]
    return max(filter(None, declines), key=lambda decline: decline.share, default=None)


def _decline(key: str, points: Series) -> Decline | None:
    if len(points) < 2:
        return None
    badness = -points.values if key == metrics.EVAL_REWARD else points.values
    level = badness
    doubt = 0.0
    if len(points) >= _FEWEST_FOR_SCATTER:
        window = min(max(len(points) // 10, 3), 51) | 1
        level = robust.rolling_median(badness, window)
        doubt = _swing(badness) * 1.2 / window**0.5
    amount = float(level[-1] - level.min())
    best_place = int(badness.argmin())
    best = float(points.values[best_place])
    if amount <= max(_NOTICEABLE_DECLINE * abs(best), 5 * doubt) or best_place == len(points) - 1:
        return None
    since = points.take(slice(best_place + 1, None))
    return Decline(key, best, int(points.steps[best_place]), float(points.values[-1]), since, amount)
