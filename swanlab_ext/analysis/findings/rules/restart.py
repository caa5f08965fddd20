"""Restarts."""

from swanlab_ext.analysis.findings.finding import Finding, without_flood
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import duration


class Restart(Rule):
    """Training resumed from a checkpoint."""

    label = say("restart")
    severity = "info"
    advice = say("Find why the launch before it ended, and save more often if many steps were lost.")

    def check(self, subject: Subject) -> list[Finding]:
        run = subject.run
        restarts = run.get(metrics.RESTART)
        clock = run.get(metrics.STEP_TIME) or run.get(run.convergence_key)
        findings = []
        for step, time in zip(restarts.steps.tolist(), restarts.times.tolist(), strict=True):
            evidence = say("training resumed from a checkpoint at step {step:,}", step=step)
            before = clock.until(step - 1)
            lost = time - before.times[-1] if len(before) and run.clock == "logged" else 0.0
            if lost > 0:
                delay = say("{duration} after step {step:,}", duration=duration(lost), step=before.steps[-1])
                evidence = joined(COMMA, [evidence, delay])
            findings.append(self.finding(step, step, evidence, lost, cause="restart"))
        return without_flood(findings, say("restarts"))
