"""All findings of a run, grouped by their cause, and what could not be checked."""

from swanlab_ext.analysis.findings.finding import SEVERITIES, Finding, NotChecked
from swanlab_ext.analysis.findings.rl_settings import with_settings
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.language import SEMICOLON, joined
from swanlab_ext.model.run import Run

_KINDS = list(RULES)
_NEAR_STEPS = 10


def find_all(run: Run) -> list[Finding]:
    """Return `findings_of` a run of which nothing else is needed."""
    return findings_of(Subject(run))


def findings_of(subject: Subject) -> list[Finding]:
    """Return the run's findings, worst first, and those with one cause together."""
    if not len(subject.steps):
        return []
    findings = [finding for rule in RULES.values() for finding in subject.found_by(type(rule))]
    # One of severity `info` never begins a story, and a symptom does only if it clearly came first.
    findings.sort(key=lambda one: (one.severity == "info", one.first_step + _NEAR_STEPS * RULES[one.kind].is_symptom))
    groups: list[list[Finding]] = []
    for finding in findings:
        finding.advice = with_settings(finding.advice, RULES[finding.kind].settings, subject.run)
        if group := next((group for group in groups if _belongs(finding, group)), None):
            group.append(finding)
            lead, finding.led_by = group[0], group[0].kind
            lead.story = joined(SEMICOLON, [one.evidence for one in group])
            lead.severity = min(lead.severity, finding.severity, key=SEVERITIES.index)
        else:
            groups.append([finding])
    groups.sort(key=lambda group: _worst_first(group[0]))
    return [finding for group in groups for finding in group]


def not_checked(subject: Subject) -> list[NotChecked]:
    """Return the kinds of finding that apply to this run, but whose input its log lacks."""
    return [NotChecked(kind, reason) for kind, rule in RULES.items() if (reason := rule.lacks(subject))]


def _worst_first(finding: Finding) -> tuple[int, int, float, int]:
    return SEVERITIES.index(finding.severity), _KINDS.index(finding.kind), -finding.size, finding.first_step


def _belongs(finding: Finding, group: list[Finding]) -> bool:
    """Tell whether the finding began during one of the group that may have the same cause."""
    if group[0].severity == "info" or any(other.kind == finding.kind for other in group):
        return False
    return any(
        other.first_step - _NEAR_STEPS <= finding.first_step <= other.last_step + _NEAR_STEPS
        and (RULES[other.kind].may_share_root(other, finding) or RULES[finding.kind].may_share_root(finding, other))
        for other in group
    )
