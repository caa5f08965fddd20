"""Spikes of the gradient norm."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.departures import Departure, spikes
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding, without_flood
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_norm, lack_of_steps
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.analysis.findings.rules.loss_spike import each_loss_spike, spike_finding
from swanlab_ext.formats.common.rl_keys import tied_share
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Series

_TIMES_USUAL = 10
_EXPLOSION = 100
_LEAST_EXPLODED_NORM = 10  # tiny norms can be a hundred times apart by chance


class GradSpike(Rule):
    """The gradient norm is ten times that of the steps around it.

    Within a spike of the loss or a divergence, it is told only if it is a hundred times.
    """

    label = say("gradient spike")
    severity = "info"
    advice = say("Check that gradient clipping is on, and look at the data of those steps.")
    plots = (metrics.GRAD_NORM,)
    shares_root_with = ("divergence",)
    needs = (lack_of_norm, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        norm = subject.shared(gradient_norm)
        if not norm or len(subject.steps) < FEWEST_ROWS:
            return []
        gross = max(_EXPLOSION * robust.median(norm.values[:FEWEST_ROWS]), _LEAST_EXPLODED_NORM)
        found = spikes(norm, _TIMES_USUAL, 0, gross)
        others: list[Departure | Finding] = [*subject.shared(each_loss_spike), *subject.found_by(Divergence)]
        told = [spike for spike in found if spike.value >= _EXPLOSION * spike.level or not spike.overlaps(others)]
        findings = [spike_finding(self, say("gradient norm"), spike) for spike in told]
        return without_flood(findings, say("gradient spikes"))


def gradient_norm(subject: Subject) -> Series:
    """Leave out the steps with next to no gradient, as when all groups are tied: beside them any other is a spike."""
    norm = subject.run.get(metrics.GRAD_NORM)
    return norm.take((norm.values > 0) & (tied_share(subject.run.series).at(norm.steps) != 1))
