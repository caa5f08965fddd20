"""An evaluation that has long stopped improving."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.evaluation import score_that_improved
from swanlab_ext.analysis.figures.time_budget import device_hours, seconds_after
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.analysis.findings.rules.not_learning import NotLearning
from swanlab_ext.analysis.findings.rules.overfitting import Overfitting
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import duration

_COSTLY_S = 3600


class Plateau(Rule):
    """No evaluation has improved for half of the run, and nothing worse is found. Under an hour of that is info."""

    label = say("plateau")
    advice = say("More of the same training will probably not help. Stop it, or change the data or the learning rate.")
    plots = (metrics.EVAL_LOSS, metrics.EVAL_REWARD)

    def check(self, subject: Subject) -> list[Finding]:
        run, measure = subject.run, subject.measure
        if not (measure and (flat := measure.plateau)) or score_that_improved(run, flat.steps[0]):
            return []
        if any(map(subject.found_by, (Divergence, NotLearning, Overfitting))):
            return []
        evidence = say(
            "the {name} has not improved since step {step:,}, and stays near {value:.4g}",
            name=measure.name,
            step=flat.steps[0],
            value=robust.median(flat.values),
        )
        seconds = seconds_after(run, subject.timeline, flat.steps[0]) or 0
        hours = device_hours(run, seconds)
        spent = say("for {duration}", duration=duration(seconds)) if seconds else None
        evidence = joined(
            COMMA, [evidence, spent, say("which cost {hours:,.1f} device-hours", hours=hours) if hours else None]
        )
        severity = "warning" if seconds >= _COSTLY_S else "info"
        return [self.finding(flat.steps[0], flat.steps[-1], evidence, severity=severity)]
