"""An evaluation that gets worse while training does not."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.convergence import Decline, evaluation_decline, evaluation_keys
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.analysis.findings.rules import divergence
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import EARLY_STOPPING
from swanlab_ext.model.run import Run

_LOSS_RISE = 0.07
_SCORE_FALL = 0.10
_LEAST_SCORE_FALL = 0.04  # a score near 0 moves by a large share with each answer
_LEAST_OF_FIRST_LOSS = 0.01  # and so does a loss near 0
_STEADY_DECLINE = 0.02
_FEWEST_IN_A_THIRD = 5


class Overfitting(Rule):
    """The evaluation loss or the validation score ends clearly worse than its best, and training has not diverged."""

    kind = "overfitting"
    label = say("overfitting")
    severity = "warning"
    advice = say("Use the checkpoint with the best evaluation. Next time, train for fewer steps or on more data.")
    advice_in_rl = say(
        "Use the checkpoint with the best validation score, and read some answers to see what the reward favours."
    )
    plots = (metrics.EVAL_LOSS, metrics.EVAL_REWARD)
    shares_root_with = ("entropy_collapse", "kl_growth", "length_collapse")
    is_symptom = True

    def lacks(self, run: Run) -> str | None:
        count = max((len(run.series[key]) for key in evaluation_keys(run)), default=0)
        if count == 0:
            return say("no evaluation")
        return say("only one evaluation") if count == 1 else None

    def check(self, subject: Subject) -> list[Finding]:
        run = subject.run
        decline = evaluation_decline(run)
        if decline is None:
            return []
        is_large = _is_large(decline, run)
        if not is_large and not _is_steady(decline, run):
            return []
        first, last = decline.since.steps[[0, -1]]
        if any(diverged.first_step <= last for diverged in subject.found_by(divergence.RULE)):
            return []
        is_score = decline.key == metrics.EVAL_REWARD
        evidence = say(
            "{change} from {best:.4g} at step {best_step:,} to {last:.4g} at step {last_step:,}",
            change=say("the validation score fell") if is_score else say("the evaluation loss rose"),
            best=decline.best,
            best_step=decline.best_step,
            last=decline.last,
            last_step=last,
        )
        evidence = joined(COMMA, [evidence, _training_meanwhile(run, decline)])
        advice = self.advice_in_rl if is_score else self.advice
        was_stopped_for_it = run.fact("stop_reason") == EARLY_STOPPING
        severity = self.severity if is_large and not was_stopped_for_it else "info"
        return [self.finding(first, last, evidence, decline.share, advice=advice, severity=severity)]


RULE = Overfitting()


def _is_large(decline: Decline, run: Run) -> bool:
    if decline.key == metrics.EVAL_REWARD:
        least = max(_SCORE_FALL * abs(decline.best), _LEAST_SCORE_FALL)
    else:
        first_loss = run.series[decline.key].values[0]
        least = max(_LOSS_RISE * abs(decline.best), _LEAST_OF_FIRST_LOSS * abs(first_loss))
    # One evaluation may be chance, so it must be twice as bad.
    worse = abs(decline.since.values - decline.best) >= least / 2
    return decline.amount >= (least if worse[-2:].sum() == 2 else 2 * least)


def _is_steady(decline: Decline, run: Run) -> bool:
    """Tell whether a small decline is beyond doubt, since a third of many evaluations agree on it."""
    values = run.series[decline.key].values
    third = len(values) // 3
    if third < _FEWEST_IN_A_THIRD:
        return False
    level = robust.rolling_mean(-values if decline.key == metrics.EVAL_REWARD else values, third)
    doubt = float(np.diff(values[third:]).std()) / third**0.5  # the standard error of a difference of two means
    return level[-1] - level.min() > max(_STEADY_DECLINE * abs(decline.best), 5 * doubt)


def _training_meanwhile(run: Run, decline: Decline) -> str | None:
    curve = run.get(run.convergence_key).until(decline.since.steps[-1])
    if len(curve) < 2:
        return None
    rows = max(len(curve) // 20, 1)
    at_best = curve.until(decline.best_step) or curve.take(slice(rows))
    return say(
        "while the {name} went from {start:.4g} to {end:.4g}",
        name=say("reward") if run.convergence_key == metrics.REWARD else say("training loss"),
        start=robust.median(at_best.values[-rows:]),
        end=robust.median(curve.values[-rows:]),
    )
