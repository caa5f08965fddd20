"""A loss that rose, or a reward that fell, for good."""

from swanlab_ext.analysis.findings.departures import lasting_rise
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding, at_steps
from swanlab_ext.analysis.findings.rule import CURVE_PLOTS, Rule, Subject, lack_of_curve, lack_of_steps
from swanlab_ext.language import say
from swanlab_ext.model import metrics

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
        if not curve or (subject.has_policy_loss and not is_reward):
            return []
        ease = 2 if measure and measure.decline else 1  # a second sign
        if is_reward:
            fall = lasting_rise(curve.with_values(-curve.values), _REWARD_FALL / ease, by_means=True)
        else:
            rows = 5 if run.state == "running" else 2  # while the run goes on, a few steps may yet be a spike
            fall = lasting_rise(curve, _LOSS_RISE / ease, _LEAST_OF_OPENING * abs(curve.values[0]), rows)
        if fall:
            sign = -1 if is_reward else 1
            evidence = say(
                "{change} from {best:.4g} to {end:.4g} {when}",
                change=say("the reward fell") if is_reward else say("the loss rose"),
                best=sign * fall.level,
                end=sign * fall.value,
                when=at_steps(fall.first_step, fall.last_step),
            )
            return [self.finding(fall.first_step, fall.last_step, evidence)]
        if is_reward or not (measure and measure.decline):
            return []
        # The loss may have come down again since, but was up for most of the time in which the evaluation got worse.
        best_step, _ = measure.best(with_untrained=True)
        since = curve.since(best_step + 1)
        halfway = curve.take(slice(len(curve) - len(since) // 2))
        if len(since) < FEWEST_ROWS // 4 or not (rise := lasting_rise(halfway, _LOSS_RISE, by_means=True)):
            return []
        evidence = say(
            "{evaluation}, and the training loss rose too, from {start:.4g} to {end:.4g}",
            evaluation=measure.change_since(best_step),
            start=rise.level,
            end=rise.value,
        )
        return [self.finding(since.steps[0], since.steps[-1], evidence, severity="warning")]
