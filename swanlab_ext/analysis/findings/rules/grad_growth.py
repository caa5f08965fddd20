"""A gradient norm that grew, and stayed high."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.departures import lasting_rise
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_norm, lack_of_steps
from swanlab_ext.analysis.findings.rules.grad_spike import gradient_norm
from swanlab_ext.language import say
from swanlab_ext.model import metrics

_TIMES_LOWEST = 8
_TIMES_OPENING = 5  # a norm often falls at first, and comes back as the learning rate decays
_LEAST_NORM = 1  # below the usual limit for clipping, a norm does no harm


class GradGrowth(Rule):
    """The gradient norm ends at eight times its lowest level, and at five times that of the start."""

    label = say("gradient growth")
    advice = say("This often comes before a divergence. Lower the learning rate, and check that clipping is on.")
    settings = ("learning rate",)
    plots = (metrics.GRAD_NORM,)
    shares_root_with = ("divergence", "grad_spike", "entropy_growth", "entropy_collapse", "kl_growth", "overfitting")
    is_symptom = True
    needs = (lack_of_norm, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        norm = subject.shared(gradient_norm)
        if len(norm) < FEWEST_ROWS:
            return []
        least = max(_TIMES_OPENING * robust.median(norm.values[: FEWEST_ROWS // 2]), _LEAST_NORM)
        rise = norm.values.max() >= least and lasting_rise(norm, _TIMES_LOWEST - 1)
        if not rise or rise.value < least:
            return []
        evidence = say(
            "the gradient norm grew from {start:.3g} to {end:.3g} from step {step:,} on",
            start=rise.level,
            end=rise.value,
            step=rise.first_step,
        )
        return [self.finding(rise.first_step, rise.last_step, evidence)]
