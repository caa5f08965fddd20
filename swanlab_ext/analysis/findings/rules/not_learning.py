"""A run that does not learn at all."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.rule import CURVE_PLOTS, Rule, Subject, lack_of_curve
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

_UNTRAINED_LOSS = 6.9  # of guessing among a thousand tokens
_CHANCE_LOSS = float(np.log(2))  # of guessing between two answers
_UNMOVED = 0.005


class NotLearning(Rule):
    """There is no gradient, the curve does not move at all, or the loss stays that of a guess."""

    kind = "not_learning"
    label = say("not learning")
    severity = "critical"
    advice = say("Check that the weights can be trained, that the learning rate is above 0, and that labels remain.")
    advice_in_rl = say("Check that the reward function tells answers apart, and that the learning rate is above 0.")
    advice_at_chance = say("Raise the learning rate, and check that the two answers or labels of a pair differ.")
    settings = ("reward", "learning rate")
    plots = CURVE_PLOTS
    is_symptom = True

    def lacks(self, run: Run) -> str | None:
        return lack_of_curve(run)

    def check(self, subject: Subject) -> list[Finding]:
        if subject.found_by(Divergence):
            return []
        run = subject.run
        curve = run.get(run.convergence_key)
        is_reward = run.convergence_key == metrics.REWARD
        # Some frameworks print a norm of 0 when they don't clip, and so don't compute it.
        advice = self.advice_in_rl if is_reward else self.advice
        if not _has_moved(curve) and (stuck := _stuck_end(run.get(metrics.GRAD_NORM))) and stuck.values[0] == 0:
            return [self._constant(say("gradient norm"), stuck, advice)]
        if stuck := _stuck_end(curve):
            return [self._constant(say("reward") if is_reward else say("loss"), stuck, advice)]
        return [] if is_reward else self._untrained(curve) or self._at_chance(curve, run) or self._level(curve, run)

    def _constant(self, name: str, stuck: Series, advice: str) -> Finding:
        evidence = say(
            "the {name} has been exactly {value:.6g} since step {step:,}",
            name=name,
            value=stuck.values[0],
            step=stuck.steps[0],
        )
        return self.finding(stuck.steps[0], stuck.steps[-1], evidence, advice=advice)

    def _untrained(self, loss: Series) -> list[Finding]:
        """Find a loss that stays that of a language model which guesses."""
        if len(loss) < 5 * FEWEST_ROWS:
            return []
        start = robust.median(loss.values[:5])
        end = robust.median(loss.values[-FEWEST_ROWS:])
        if end <= max(_UNTRAINED_LOSS, 0.99 * start) or not _is_from_the_start(loss):
            return []
        evidence = say(
            "the loss went from {start:.4g} to {end:.4g} by step {step:,}, like that of an untrained language model",
            start=start,
            end=end,
            step=loss.steps[-1],
        )
        return [self.finding(loss.steps[0], loss.steps[-1], evidence)]

    def _at_chance(self, loss: Series, run: Run) -> list[Finding]:
        """Find a loss that stays at ln 2, where DPO begins."""
        if not _is_half_over(loss, run):
            return []
        levels = robust.block_medians(loss.values[::-1], len(loss) // 4)
        if np.abs(levels - _CHANCE_LOSS).max() > 0.01 * _CHANCE_LOSS:
            return []
        evidence = say("the loss stayed at 0.693, that of random guessing, up to step {step:,}", step=loss.steps[-1])
        return [self.finding(loss.steps[0], loss.steps[-1], evidence, advice=self.advice_at_chance)]

    def _level(self, loss: Series, run: Run) -> list[Finding]:
        """Find a loss that never moved. That alone may be a model that was good already, so evaluations must agree."""
        evaluations = run.get(metrics.EVAL_LOSS).values
        if len(evaluations) < 3 or not _is_half_over(loss, run) or not _is_from_the_start(loss):
            return []
        levels = np.append(robust.block_medians(loss.values, len(loss) // 4), robust.median(loss.values[:3]))
        if any(np.ptp(values) > _UNMOVED * abs(values[0]) for values in (levels, evaluations)):
            return []
        evidence = say(
            "the loss stayed at {value:.3g} up to step {step:,}, and the evaluation loss did not move either",
            value=levels[0],
            step=loss.steps[-1],
        )
        return [self.finding(loss.steps[0], loss.steps[-1], evidence, severity="warning")]


def _is_half_over(loss: Series, run: Run) -> bool:
    """A loss moves little during a warm-up, so it is judged only after half of the planned steps."""
    return len(loss) >= FEWEST_ROWS and bool(loss.steps[-1] >= (run.fact("total_steps") or 5 * FEWEST_ROWS) / 2)


def _is_from_the_start(loss: Series) -> bool:
    return bool(loss.steps[0] <= loss.steps[1] - loss.steps[0])


def _has_moved(curve: Series) -> bool:
    """Tell whether the last fifth of the curve differs from the first."""
    if not len(curve):
        return False
    rows = max(len(curve) // 5, 1)
    start = robust.median(curve.values[:rows])
    return abs(robust.median(curve.values[-rows:]) - start) > 0.03 * abs(start) + 1e-8


def _stuck_end(points: Series) -> Series | None:
    """Return the last points that all have one value, if they are many, and half of the series or more."""
    last_change = int(np.flatnonzero(np.diff(points.values)).max(initial=-1))
    stuck = points.take(slice(last_change + 1, None))
    return stuck if len(stuck) >= max(FEWEST_ROWS, len(points) / 2) else None
