"""All findings of a run, and what could not be checked."""

from swanlab_ext.analysis.figures.timeline import Timeline, timeline_of
from swanlab_ext.analysis.findings.finding import SEVERITIES, Finding, NotChecked
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.analysis.findings.stories import as_stories
from swanlab_ext.formats.common.rl_keys import rl_framework
from swanlab_ext.language import say
from swanlab_ext.model.run import Run

_KINDS = list(RULES)


def find_all(run: Run, timeline: Timeline | None = None) -> list[Finding]:
    """Return the run's findings, worst first, and those of one story together. Give its `timeline` if at hand."""
    if not run.has_steps:
        return []
    subject = Subject(run, timeline or timeline_of(run))
    findings = [finding for rule in RULES.values() for finding in subject.found_by(rule)]
    _name_settings(findings, run)
    stories = sorted(as_stories(findings), key=lambda story: _worst_first(story[0]))
    return [finding for story in stories for finding in story]


def not_checked(run: Run) -> list[NotChecked]:
    """Return the kinds of finding that apply to this run, but whose input its log lacks."""
    return [NotChecked(kind, reason) for kind, rule in RULES.items() if (reason := rule.lacks(run))]


def _name_settings(findings: list[Finding], run: Run) -> None:
    """Add to each advice what its settings are called in this run's framework."""
    framework = rl_framework(run.series, run.fact("framework") or run.format)
    for finding in findings:
        if settings := RULES[finding.kind].settings.get(framework or ""):
            finding.advice = say(
                "{advice} In {framework}, see {settings}.",
                advice=finding.advice,
                framework=framework,
                settings=settings,
            )


def _worst_first(finding: Finding) -> tuple[int, int, float, int]:
    return SEVERITIES.index(finding.severity), _KINDS.index(finding.kind), -finding.size, finding.first_step
