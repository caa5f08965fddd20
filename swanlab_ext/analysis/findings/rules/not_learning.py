"""A run that does not learn at all."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.rule import CURVE_PLOTS, Rule, Subject, lack_of_curve, lack_of_steps
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Series

_UNTRAINED_LOSS = 6.9  # of guessing among a thousand tokens
_CHANCE_LOSS = float(np.log(2))  # of guessing between two answers
_UNMOVED = 0.005


class NotLearning(Rule):
    """There is no gradient, the curve does not move at all, or the loss stays that of a guess."""

    label = say("not learning")
    severity = "critical"
    advice = say("Check that the weights can be trained, that the learning rate is above 0, and that labels remain.")
    advice_in_rl = say("Check that the reward function tells answers apart, and that the learning rate is above 0.")
    advice_at_chance = say("Raise the learning rate, and check that the two answers or labels of a pair differ.")
    settings = ("reward", "learning rate")
    plots = CURVE_PLOTS
    is_symptom = True
    needs = (lack_of_curve, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        run = subject.run
        curve = run.get(run.convergence_key)
        if subject.found_by(Divergence):
            return []
        is_reward = run.convergence_key == metrics.REWARD
        name, stuck = say("reward") if is_reward else say("loss"), _stuck_end(curve)
        # Some frameworks print a norm of 0 when they don't clip, and so don't compute it.
        start, end = robust.ends(curve.values, 5)
        has_moved = abs(end - start) > 0.03 * abs(start) + 1e-8
        if (norm := _stuck_end(run.get(metrics.GRAD_NORM))) and norm.values[0] == 0 and not has_moved:
            name, stuck = say("gradient norm"), norm
        if stuck is None:
            return [] if is_reward or len(curve) < FEWEST_ROWS else self._flat_loss(curve, subject)
        first, last = stuck.steps[[0, -1]]
        evidence = say(
            "the {name} has been exactly {value:.6g} since step {step:,}", name=name, value=stuck.values[0], step=first
        )
        return [self.finding(first, last, evidence, advice=self.advice_in_rl if is_reward else self.advice)]

    def _flat_loss(self, loss: Series, subject: Subject) -> list[Finding]:
        """A flat loss may be that of a model which was good already. So it must be a guess's, or evaluations agree."""
        first, last = loss.steps[[0, -1]]
        start, end = robust.median(loss.values[:5]), robust.median(loss.values[-FEWEST_ROWS:])
        is_from_the_start = first <= loss.steps[1] - first
        stayed = say("the loss stayed near {value:.3g} up to step {step:,}", value=end, step=last)
        if is_from_the_start and len(loss) >= 5 * FEWEST_ROWS and end > max(_UNTRAINED_LOSS, 0.99 * start):
            return [self.finding(first, last, say("{stayed}, like that of an untrained language model", stayed=stayed))]
        if last < (subject.run.fact("total_steps") or 5 * FEWEST_ROWS) / 2:
            return []  # a loss moves little during a warm-up
        levels = robust.block_medians(loss.values[::-1], len(loss) // 4)
        if np.abs(levels / _CHANCE_LOSS - 1).max() <= 0.01:
            evidence = say("{stayed}, that of random guessing", stayed=stayed)
            return [self.finding(first, last, evidence, advice=self.advice_at_chance)]
        evaluations = subject.measure.points.values if subject.measure else levels[:0]
        moves = (np.ptp(values) > _UNMOVED * abs(values[0]) for values in (np.append(start, levels), evaluations))
        if not is_from_the_start or len(evaluations) < 3 or any(moves):
            return []
        evidence = say("{stayed}, and the evaluation did not move either", stayed=stayed)
        return [self.finding(first, last, evidence, severity="warning")]


def _stuck_end(points: Series) -> Series | None:
    """Return the last points that all have one value, if they are many, and half of the series or more."""
    last_change = int(np.flatnonzero(np.diff(points.values)).max(initial=-1))
    stuck = points.take(slice(last_change + 1, None))
    return stuck if len(stuck) >= max(FEWEST_ROWS, len(points) / 2) else None
