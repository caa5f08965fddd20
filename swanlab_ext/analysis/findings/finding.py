"""Something in a run that its owner should look at, and the words for its steps."""

from dataclasses import dataclass, field, replace
from typing import Literal

from swanlab_ext.language import COMMA, joined, say

Cause = Literal["save", "evaluation", "hooks", "restart", "work"]
Severity = Literal["critical", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")  # worst first

FEWEST_ROWS = 20  # below this, noise can't be told from an event
_MOST_LISTED = 5
_MOST_MARKED = 30


@dataclass
class Finding:
    """One event of a run. `report --json` prints these fields."""

    kind: str
    first_step: int
    last_step: int
    evidence: str  # a whole clause that names its steps
    size: float = 1.0  # orders the findings of one kind
    count: int = 1
    pattern: str | None = None  # checkpoint, evaluation, periodic, random, or loss scale
    period: int | None = None
    cause: Cause | None = None  # only where the log proves it
    rank: int | None = None
    host: str | None = None
    slow_at: Literal["data", "compute"] | None = None
    spans: list[tuple[int, int]] = field(default_factory=list)  # of the worst ones, if it stands for several
    advice: str = ""
    severity: Severity = "warning"
    # Of findings with one cause, the first has the evidence of all in `story`, and the others name its kind.
    story: str | None = None
    led_by: str | None = None

    def places(self) -> list[tuple[int, int]]:
        """Return the first and last step of each stretch to mark on a plot."""
        return self.spans or [(self.first_step, self.last_step)]

    @property
    def steps(self) -> str:
        return step_range(self.first_step, self.last_step)


@dataclass(frozen=True)
class NotChecked:
    """A kind of finding that applies to a run, but whose input the log lacks."""

    kind: str
    reason: str  # such as "no evaluation"


def step_range(first: int, last: int) -> str:
    """Return a text like `5` or `1,200-1,300`."""
    return f"{first:,}" if first == last else f"{first:,}-{last:,}"


def at_steps(first: int, last: int) -> str:
    """Return a text like `at step 5` or `at steps 1,200-1,300`."""
    if first == last:
        return say("at step {step:,}", step=first)
    return say("at steps {steps}", steps=step_range(first, last))


def summarised(findings: list[Finding], lead: str) -> Finding:
    """Make one finding of many of one kind. `lead` is a clause about them all."""
    worst, *others = sorted(findings, key=lambda finding: -finding.size)
    named = sorted(others[: _MOST_LISTED - 1], key=lambda finding: finding.first_step)
    listed = [finding.steps for finding in named]
    if len(others) > len(listed):
        listed.append("...")
    evidence = say("{lead}: {evidence}", lead=lead, evidence=worst.evidence)
    if others:
        evidence = say("{evidence} (also at {steps})", evidence=evidence, steps=joined(COMMA, listed))
    return replace(
        worst,
        first_step=min(finding.first_step for finding in findings),
        last_step=max(finding.last_step for finding in findings),
        evidence=evidence,
        count=len(findings),
        spans=[(finding.first_step, finding.last_step) for finding in [worst, *others][:_MOST_MARKED]],
    )


def without_flood(findings: list[Finding], things: str) -> list[Finding]:
    """Return a few findings as they are, and many as one. `things` is their name in the plural."""
    if len(findings) <= _MOST_LISTED:
        return findings
    return [summarised(findings, say("there were {count:,} {things}", count=len(findings), things=things))]
