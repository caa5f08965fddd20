"""An evaluation that gets worse while training does not."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.evaluation import Evaluations, score_that_improved
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import EARLY_STOPPING

_LOSS_RISE = 0.07
_SCORE_FALL = 0.10
_LEAST_SCORE_FALL = 0.04  # a score near 0 moves by a large share with each answer
_LEAST_OF_FIRST_LOSS = 0.01  # and so does a loss near 0
_FEWEST_FOR_SMALL = 15  # evaluations, for a smaller decline to be told


class Overfitting(Rule):
    """The measure of the evaluations ends clearly worse than its best, and training has not diverged.

    If only one of several sets does, that is info.
    """

    label = say("overfitting")
    advice = say("Next time, train for fewer steps or on more data.")
    advice_in_rl = say("Read some answers to see what the reward favours.")
    advice_on_two = say(
        "Choose the checkpoint by the measure that matters to you, and set metric_for_best_model to it."
    )
    plots = (metrics.EVAL_LOSS, metrics.EVAL_REWARD)
    shares_root_with = ("entropy_collapse", "kl_growth", "length_collapse")
    is_symptom = True

    def lacks(self, subject: Subject) -> str | None:
        if (measure := subject.measure) is None:
            return say("no evaluation")
        return say("only one evaluation") if len(measure.points) == 1 else None

    def check(self, subject: Subject) -> list[Finding]:
        if (measure := subject.measure) is None:
            return []
        found = (self._decline(one, subject) for one in (measure, *measure.sets) if one.decline)
        return next(filter(None, found), [])

    def _decline(self, measure: Evaluations, subject: Subject) -> list[Finding]:
        run = subject.run
        best_step, best = measure.best(with_untrained=True)
        since = measure.points.since(best_step + 1)
        first, last = since.steps[[0, -1]]
        if measure.higher_is_better:
            least = max(_SCORE_FALL * abs(best), _LEAST_SCORE_FALL)
        else:
            least = max(_LOSS_RISE * abs(best), _LEAST_OF_FIRST_LOSS * abs(measure.points.values[0]))
        # One evaluation may be chance, so it must be twice as bad.
        is_repeated = (abs(since.values[-2:] - best) >= least / 2).sum() == 2
        is_large = measure.decline >= (least if is_repeated else 2 * least)
        has_diverged = any(diverged.first_step <= last for diverged in subject.found_by(Divergence))
        if has_diverged or not (is_large or len(measure.points) >= _FEWEST_FOR_SMALL):
            return []
        evidence, curve = measure.change_since(best_step), run.get(run.convergence_key).until(last)
        if len(curve) > 1:
            rows = max(len(curve) // 20, 1)
            meanwhile = say(
                "while the {name} went from {start:.4g} to {end:.4g}",
                name=say("reward") if run.convergence_key == metrics.REWARD else say("training loss"),
                start=robust.median((curve.until(best_step) or curve.take(slice(rows))).values[-rows:]),
                end=robust.median(curve.values[-rows:]),
            )
            evidence = joined(COMMA, [evidence, meanwhile])
        advice = self.advice_in_rl if measure.key == metrics.EVAL_REWARD else self.advice
        if score := score_that_improved(run, best_step):
            evidence = say("{one}, but {other}", one=evidence, other=score.change_since(best_step))
            advice = self.advice_on_two
        is_serious = is_large and not score and measure is subject.measure and run.fact("stop_reason") != EARLY_STOPPING
        return [self.finding(first, last, evidence, advice=advice, severity="warning" if is_serious else "info")]
