"""Something in a run that its owner should look at."""

from dataclasses import dataclass

KINDS = ("nonfinite", "divergence", "loss_spike", "slowdown", "memory_growth", "slow_steps", "restart")  # worst first
FEWEST_ROWS = 20  # below this, noise can't be told from an event
_MOST_LISTED = 5


@dataclass
class Finding:
    kind: str
    first_step: int
    last_step: int
    evidence: str
    size: float = 1.0  # orders the findings of one kind
    count: int = 1
    pattern: str | None = None  # checkpoint, evaluation, periodic, random, or loss scale
    period: int | None = None

    @property
    def steps(self) -> str:
        return step_range(self.first_step, self.last_step)


def step_range(first: int, last: int) -> str:
    return f"{first:,}" if first == last else f"{first:,}-{last:,}"


def summarised(findings: list[Finding], lead: str) -> Finding:
    """Many findings of one kind as one."""
    worst = sorted(findings, key=lambda finding: -finding.size)
    others = ", ".join(finding.steps for finding in worst[1:_MOST_LISTED]) + ", ..." * (len(worst) > _MOST_LISTED)
    evidence = f"{lead}. At step {worst[0].steps}: {worst[0].evidence}" + f". Also at {others}" * bool(others)
    first, last = min(f.first_step for f in findings), max(f.last_step for f in findings)
    return Finding(worst[0].kind, first, last, evidence, worst[0].size, len(findings), worst[0].pattern)


def without_flood(findings: list[Finding], noun: str) -> list[Finding]:
    return findings if len(findings) <= _MOST_LISTED else [summarised(findings, f"{len(findings):,} {noun}")]
