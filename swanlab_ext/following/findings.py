"""Look for findings and for the team's rules in a run that grows, and tell each once."""

import time
from dataclasses import dataclass, field

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.analysis.findings.search import find_all
from swanlab_ext.analysis.resuming import trouble_began
from swanlab_ext.following import wording
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.rules import TeamRule
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_SETTLING_ROWS = 100  # in which an fp16 loss scale may skip steps
_ROWS_TO_TAKE_BACK = 20  # a finding near its threshold comes and goes
_STALL = "stall/None"


@dataclass
class FindingChecks:
    """Finds what is new in one run. Its fields hold what was told, and are stored.

    A look for findings takes the whole run, so looks are spaced by what they cost.
    """

    old_until: int = -1  # the last step that was in the logs before following began
    findings_until: dict[str, int] = field(default_factory=dict)  # by kind and rank: the last step that is told
    critical_until: dict[str, int] = field(default_factory=dict)  # the same, of those that were critical
    standing: dict[str, int] = field(default_factory=dict)  # by kind: the step of a warning that is not taken back
    rules_from: dict[str, int] = field(default_factory=dict)  # by rule: the last step before it applied
    rules_until: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.trouble_from: int | None = None  # the first step of a NaN or a divergence, as of the last look
        self._looked_at = 0.0
        self._cost_s = 0.0
        self._has_unseen_steps = False
        self._nonfinite_steps = 0
        self._was_nonfinite = False
        self._stall_ends_after: int | None = None
        self._unfound_from: dict[str, int] = {}  # by kind: the step since which a standing warning is not found

    def note_reading(self, run: Run) -> None:
        """A loss that has just become non-finite does not wait for its turn."""
        marks = run.get(metrics.NONFINITE).steps
        if len(marks) > self._nonfinite_steps and not self._was_nonfinite:
            self._cost_s = 0
        self._nonfinite_steps = len(marks)
        self._was_nonfinite = bool(len(marks) and marks[-1] == run.last_step)
        self._has_unseen_steps = True
        if self._stall_ends_after is not None and run.last_step > self._stall_ends_after:
            self.note_stall_told(run.last_step, is_logged=True)

    def note_stall_told(self, step: int, is_logged: bool) -> None:
        """The log's own clock will show the same stall: at this step if it `is_logged`, or else at the next row."""
        self.findings_until[_STALL] = step
        self._stall_ends_after = None if is_logged else step

    def note_rollback(self, checkpoint: int) -> None:
        """What follows the checkpoint is trained anew, and is news again."""
        self.old_until = min(self.old_until, checkpoint)
        self.standing = {kind: step for kind, step in self.standing.items() if step <= checkpoint}
        for steps in (self.findings_until, self.critical_until, self.rules_from, self.rules_until):
            steps.update({name: min(step, checkpoint) for name, step in steps.items()})

    def is_due(self, now: float, share_of_core: float) -> bool:
        return self._has_unseen_steps and now >= self._looked_at + self._cost_s / share_of_core

    def new_findings(self, run: Run, now: float) -> list[Alert]:
        began = time.thread_time()
        # The life cycle tells restarts itself.
        findings = [f for f in find_all(run) if f.kind != "restart" and not _is_settling(run, f)]
        findings.sort(key=lambda finding: finding.first_step)
        new = [finding for finding in findings if self._take_as_told(finding)]
        self.old_until = -1
        self.trouble_from = trouble_began(findings)
        self._looked_at = now
        self._cost_s = time.thread_time() - began
        self._has_unseen_steps = False
        leads = {finding.kind for finding in new if finding.story}
        led = {finding.led_by for finding in new}
        alerts = [
            wording.found(finding, _step_of(finding), run, self.trouble_from, with_story=finding.kind in led)
            for finding in new
            if finding.led_by not in leads
        ]
        taken_back = self._taken_back(run, findings)
        self.standing |= {alert.kind: alert.step or 0 for alert in alerts if alert.severity != "info"}
        return taken_back + alerts

    def _taken_back(self, run: Run, findings: list[Finding]) -> list[Alert]:
        """A warning is taken back when its kind has not been found for some rows, and no other has taken its place."""
        serious = [finding for finding in findings if finding.severity != "info"]
        alerts = []
        for kind, step in list(self.standing.items()):
            steps = run.training_steps
            is_found = any(finding.kind == kind or finding.last_step >= step for finding in serious)
            if is_found or run.failure or step < steps[0] or kind not in RULES:
                self._unfound_from.pop(kind, None)
                continue
            rows = int((steps > self._unfound_from.setdefault(kind, run.last_step)).sum())
            if rows >= _ROWS_TO_TAKE_BACK or run.state == "finished":
                alerts.append(wording.taken_back(kind, step, run.last_step))
                del self.standing[kind], self._unfound_from[kind]
                for told in (self.findings_until, self.critical_until):  # so that it is told again if it returns
                    told.update({name: -1 for name in told if name.startswith(f"{kind}/")})
        return alerts

    def new_breaches(self, run: Run, rules: list[TeamRule], known_until: int) -> list[Alert]:
        """A rule that is new to the run applies after the step `known_until`. It is told again after it has let up."""
        alerts = []
        for rule in rules:
            name = str(rule)
            applies_after = self.rules_from.setdefault(name, known_until)
            breach = rule.last_breach(run.get(rule.key))
            if breach is None or breach.steps[-1] <= applies_after:
                continue
            if breach.steps[0] > self.rules_until.get(name, -1):
                alerts.append(wording.rule_holds(rule, breach))
            self.rules_until[name] = int(breach.steps[-1])
        return alerts

    def _take_as_told(self, finding: Finding) -> bool:
        """Returns whether it is news: it lies after those of its kind that were told, or has become critical."""
        name = f"{finding.kind}/{finding.rank}"
        step = _step_of(finding)
        is_new = step > self.findings_until.get(name, -1)
        self.findings_until[name] = max(self.findings_until.get(name, -1), finding.last_step)
        if finding.severity == "critical":
            is_new = is_new or step > self.critical_until.get(name, -1)
            self.critical_until[name] = max(self.critical_until.get(name, -1), finding.last_step)
        return is_new and step > self.old_until


def _step_of(finding: Finding) -> int:
    """A stall is news once it is over. Of many events in one finding, the latest is."""
    if finding.kind == "stall":
        return finding.last_step
    is_several = finding.count > 1 and finding.pattern is None
    return max(first for first, _ in finding.places()) if is_several else finding.first_step


def _is_settling(run: Run, finding: Finding) -> bool:
    """Tell whether these are the steps that an fp16 loss scale skips at the start, also before they are over."""
    if finding.kind != "nonfinite":
        return False
    steps = run.training_steps
    scale = run.get("train/loss_scale")
    is_early = finding.first_step == steps[0] and (len(steps) < _SETTLING_ROWS or finding.pattern == "loss scale")
    return bool(is_early and len(scale) and scale.values[0] > 1)
