"""A loss that rose, or a reward that fell, for good."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.evaluation import Evaluations, has_policy_loss
from swanlab_ext.analysis.findings.departures import Departure, lasting_rise
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.rule import CURVE_PLOTS, Rule, Subject, lack_of_curve, lack_of_steps
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Series

_LOSS_RISE = 0.20
_REWARD_FALL = 0.30
_LEAST_OF_OPENING = 0.1  # a loss near 0 easily doubles


class Divergence(Rule):
    """The curve ends clearly worse than it has been. Or the loss rose for long, and the evaluation with it."""

    label = say("divergence")
    severity = "critical"
    advice = say("Train again from before it, with a lower learning rate.")
    settings = ("learning rate", "KL")
    plots = CURVE_PLOTS
    shares_root_with = ("loss_spike",)
    is_symptom = True
    needs = (lack_of_curve, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        run, measure = subject.run, subject.measure
        curve = run.get(run.convergence_key)
        is_reward = run.convergence_key == metrics.REWARD
        if not curve or (has_policy_loss(run) and not is_reward):
            return []
        ease = 2 if measure and measure.decline else 1  # a second sign
        if is_reward:
            fall = lasting_rise(curve.with_values(-curve.values), _REWARD_FALL / ease, by_means=True)
        else:
            rows = 5 if run.state == "running" else 2  # while the run goes on, a few steps may yet be a spike
            fall = lasting_rise(curve, _LOSS_RISE / ease, _LEAST_OF_OPENING * abs(curve.values[0]), rows)
        if fall is None:
            return self._with_the_evaluation(curve, measure) if measure and measure.decline and not is_reward else []
        sign = -1 if is_reward else 1
        evidence = say(
            "{change} from {best:.4g} near step {step:,} to {end:.4g} by step {last_step:,}",
            change=say("the reward fell") if is_reward else say("the loss rose"),
            best=sign * fall.level,
            step=fall.level_step,
            end=sign * fall.value,
            last_step=fall.last_step,
        )
        return [self.finding(fall.first_step, fall.last_step, evidence)]

    def _with_the_evaluation(self, loss: Series, measure: Evaluations) -> list[Finding]:
        """Find a training loss that was up for most of the time in which the evaluation got worse."""
        best_step, _ = measure.best(with_untrained=True)
        before, since = loss.until(best_step).values, loss.since(best_step + 1)
        if min(len(before), len(since)) < FEWEST_ROWS // 4:
            return []
        start = float(robust.rolling_median(before, max(len(loss) // 20, 3)).min())
        then = robust.median(since.values)
        if then - start <= max(_LOSS_RISE * abs(start), 5 * robust.noise(loss.values)):
            return []
        evidence = say(
            "{evaluation}, and the training loss rose too, from {start:.4g} to {end:.4g}",
            evaluation=measure.change_since(best_step),
            start=start,
            end=then,
        )
        return [self.finding(since.steps[0], since.steps[-1], evidence, severity="warning")]


def before_divergence(subject: Subject, spikes: list[Departure]) -> list[Departure]:
    """Leave out the spikes that are a part of a divergence."""
    diverged = subject.found_by(Divergence)
    return [spike for spike in spikes if not diverged or spike.last_step < diverged[0].first_step]
