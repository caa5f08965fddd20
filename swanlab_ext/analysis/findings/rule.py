"""What a rule is, and what it is given to look at."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from swanlab_ext.analysis.figures.evaluation import Evaluations, evaluations_of, has_policy_loss
from swanlab_ext.analysis.figures.throughput import Throughput, steady_throughput
from swanlab_ext.analysis.figures.time_budget import TimeBudget, time_budget
from swanlab_ext.analysis.figures.timeline import timeline_of
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding, Severity
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

T = TypeVar("T")

CURVE_PLOTS = (metrics.LOSS, metrics.REWARD)
SPEED_PLOTS = (metrics.STEP_TIME, metrics.TOKENS_PER_S, metrics.SAMPLES_PER_S)
BY_KIND: dict[str, type["Rule"]] = {}  # the rules whose files were imported


class Subject:
    """The run that is being analysed. What the rules, `list` and `report` need of it is worked out once."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.steps = run.training_steps
        self.timeline = timeline_of(run)
        self.has_policy_loss = has_policy_loss(run)
        self._shared: dict[Callable[..., Any], Any] = {}

    @cached_property
    def speed(self) -> Throughput:
        return steady_throughput(self.run, self.timeline)

    @cached_property
    def budget(self) -> TimeBudget:
        return time_budget(self.run, self.timeline)

    @cached_property
    def measure(self) -> Evaluations | None:
        return evaluations_of(self.run)

    def shared(self, work_out: Callable[["Subject"], T]) -> T:
        """Return `work_out(self)`, which is called only the first time."""
        if work_out not in self._shared:
            self._shared[work_out] = work_out(self)
        return self._shared[work_out]

    def found_by(self, rule: type["Rule"]) -> list[Finding]:
        """Return what a rule finds. One rule asks this of another, so that it does not say the same again."""
        if rule not in self._shared:
            self._shared[rule] = rule().check(self)
        return self._shared[rule]


class Rule(ABC):
    """One kind of finding. Its docstring says when it is raised."""

    kind: ClassVar[str]  # its name in JSON, which is that of its file
    label: ClassVar[str]  # its name for people
    severity: ClassVar[Severity] = "warning"
    advice: ClassVar[str]
    settings: ClassVar[tuple[str, ...]] = ()  # of `rl_settings`, those that the advice is about
    plots: ClassVar[tuple[str, ...]] = ()  # the keys of the plots that it is marked on
    shares_root_with: ClassVar[tuple[str, ...]] = ()  # kinds; it is enough that one of two rules names the other
    is_symptom: ClassVar[bool] = False  # so a finding with the same cause that began as early comes before it
    needs: ClassVar[tuple[Callable[[Subject], str | None], ...]] = ()  # each says what a log lacks, if it does

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__module__.rpartition(".")[2]
        BY_KIND[cls.kind] = cls

    @abstractmethod
    def check(self, subject: Subject) -> list[Finding]:
        """Return the findings of this kind."""

    def lacks(self, subject: Subject) -> str | None:
        """Say what the log lacks, if this rule applies to such a run and can't check it."""
        return next(filter(None, (lack(subject) for lack in self.needs)), None)

    def may_share_root(self, finding: Finding, other: Finding) -> bool:
        """Tell whether a finding of this rule and another at the same steps may have one cause."""
        return other.kind in self.shares_root_with

    @classmethod
    def finding(cls, first_step: int, last_step: int, evidence: str, size: float = 1.0, **details: Any) -> Finding:
        """Make a finding of this kind. `details` are its other fields, and may replace the severity or the advice."""
        details = {"severity": cls.severity, "advice": cls.advice, **details}
        return Finding(cls.kind, int(first_step), int(last_step), evidence, float(size), **details)


def lack_of_steps(subject: Subject) -> str | None:
    """Say so if the run is too short to tell an event from noise."""
    return say("fewer than {count} logged steps", count=FEWEST_ROWS) if len(subject.steps) < FEWEST_ROWS else None


def lack_of_curve(subject: Subject) -> str | None:
    series = subject.run.series
    has_curve = metrics.REWARD in series or (metrics.LOSS in series and not subject.has_policy_loss)
    return None if has_curve else say("no loss or reward to judge by")


def lack_of_step_times(subject: Subject) -> str | None:
    return None if metrics.STEP_TIME in subject.run.series else say("no step times")


def lack_of_whole_run(subject: Subject) -> str | None:
    return say("only some steps were stored") if subject.run.fact("thinned_to") else None


def lack_of_norm(subject: Subject) -> str | None:
    return None if metrics.GRAD_NORM in subject.run.series else say("no gradient norm")
