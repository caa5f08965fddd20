"""Spikes of the training loss."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.departures import Departure, spikes
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding, at_steps, without_flood
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_steps
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_LEAST_TIMES = 1.1
_LEAST_OF_OPENING = 0.005  # a smaller rise is the noise or the rounding of a loss near 0
_LEAST_JUMP = 0.15
_ROWS_AT_RESUME = 5
# A policy loss lies near 0 and means little. Only an explosion of it is a spike.
_LEAST_POLICY_PEAK = 5
_LEAST_POLICY_TIMES = 10


class LossSpike(Rule):
    """The loss rises far above its scatter, and comes down again. Or it jumps where training resumed."""

    label = say("loss spike")
    advice = say("Look at the data of those steps, and try a longer warm-up or a lower learning rate.")
    advice_at_resume = say("Check that the resume loaded the right weights, the optimizer's state and the same data.")
    plots = (metrics.LOSS,)
    shares_root_with = ("grad_spike",)

    def lacks(self, subject: Subject) -> str | None:
        return lack_of_steps(subject) if metrics.LOSS in subject.run.series else None

    def check(self, subject: Subject) -> list[Finding]:
        jumps = [] if subject.has_policy_loss else self._jumps_at_resumes(subject.run)
        apart = [spike for spike in subject.shared(each_loss_spike) if not spike.overlaps(jumps)]
        findings = [spike_finding(self, say("loss"), spike) for spike in apart]
        return without_flood(jumps, say("jumps of the loss")) + without_flood(findings, say("loss spikes"))

    def _jumps_at_resumes(self, run: Run) -> list[Finding]:
        loss = run.get(metrics.LOSS)
        findings = []
        for step in run.get(metrics.RESTART).steps.tolist():
            before = loss.until(step - 1).values[-FEWEST_ROWS:]
            after = loss.since(step)
            if len(before) < _ROWS_AT_RESUME or len(after) < 2:
                continue
            usual = robust.median(before[-_ROWS_AT_RESUME:])
            limit = max(
                usual + max(_LEAST_JUMP * abs(usual), robust.doubt(before, 1, robust.GIVEN)), before[-10:].max()
            )
            rows = int(np.append(after.values > limit, False).argmin())
            if rows >= 2:  # the first row alone may be an average over too few steps
                evidence = say(
                    "the loss jumped from {usual:.4g} to {peak:.4g} where training resumed, at step {step:,}",
                    usual=usual,
                    peak=after.values[0],
                    step=after.steps[0],
                )
                steps = after.steps[0], after.steps[rows - 1]
                findings.append(self.finding(*steps, evidence, rows, cause="restart", advice=self.advice_at_resume))
        return findings


def spike_finding(rule: Rule, name: str, spike: Departure) -> Finding:
    when, peak, usual = at_steps(spike.first_step, spike.last_step), spike.value, spike.level
    evidence = say(
        "the {name} reached {peak:.4g} {when}, against {usual:.4g} around it",
        name=name,
        peak=peak,
        when=when,
        usual=usual,
    )
    return rule.finding(spike.first_step, spike.last_step, evidence, peak / usual)


def each_loss_spike(subject: Subject) -> list[Departure]:
    """Return each spike that is no part of a divergence, however many there are."""
    loss, found = subject.run.get(metrics.LOSS), []
    if not loss or len(subject.steps) < FEWEST_ROWS:
        return []
    if not subject.has_policy_loss:
        opening = robust.median(loss.values[:5])
        found = spikes(loss, _LEAST_TIMES, _LEAST_OF_OPENING * opening, 2 * opening)
    elif loss.values.max() >= _LEAST_POLICY_PEAK:
        found = spikes(loss.with_values(np.abs(loss.values)), _LEAST_POLICY_TIMES, 0.9 * _LEAST_POLICY_PEAK, gross=0)
    return [spike for spike in found if not spike.overlaps(subject.found_by(Divergence))]
