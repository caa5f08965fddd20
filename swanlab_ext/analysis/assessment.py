"""Fill in the problem-information form for some runs. `report --json` prints these fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from swanlab_ext.analysis.figures import scaling
from swanlab_ext.analysis.figures.basics import basic_information
from swanlab_ext.analysis.figures.convergence import Convergence, convergence
from swanlab_ext.analysis.figures.evaluation import BestCheckpoint, Evaluations, best_checkpoint, final_scores
from swanlab_ext.analysis.figures.performance import MFU, Figure, peak_of, performance_figures, wrong_peak_notice
from swanlab_ext.analysis.figures.step_phases import StepPhases, step_phases
from swanlab_ext.analysis.figures.throughput import Throughput, steady_throughput
from swanlab_ext.analysis.figures.time_budget import TimeBudget
from swanlab_ext.analysis.findings.finding import Finding, NotChecked
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.search import findings_of, not_checked
from swanlab_ext.analysis.labels import amount
from swanlab_ext.analysis.listing import RunSummary, summary_of
from swanlab_ext.analysis.resuming import ResumePoint, where_to_resume
from swanlab_ext.analysis.settings import changed_settings
from swanlab_ext.failures.wording import CAUSES, died_at_start
from swanlab_ext.language import COMMA, SEMICOLON, SPACE, has_code, joined, say
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.notices import NOT_FINITE, RESUMED
from swanlab_ext.model.run import Run, iso_date

_TOLERATED_GAPS = {"target": 0, "baseline": -0.03, "linear scaling": -1}  # the last has a scenario of its own
_ABNORMAL_GAP = 0.1
_SAID_BY_FINDING = {"nonfinite": NOT_FINITE, "restart": RESUMED}  # notices that a finding makes needless
_NOT_IN_JSON = ("has_unread_steps", "run", "measure", "summary")
_FAILED_JOB_FIELDS = ("name", "failure", "has_unread_steps", "time_zone", "basic", "objectives", "scenarios")
OBJECTIVES = {"target": say("target"), "baseline": say("baseline"), "linear scaling": say("linear scaling")}
_PATTERNS = {
    "checkpoint": say("at checkpoint saves"),
    "evaluation": say("at evaluations"),
    "periodic": say("periodic"),
    "random": say("at random"),
    "stall": say("a stall"),
}


@dataclass(frozen=True)
class Goals:
    """What the user says that the runs should reach, and knows beyond the logs."""

    target: float | None = None
    target_source: str | None = None
    baseline: Run | None = None
    peak_tflops: float | None = None
    scenarios: tuple[str, ...] = ()


@dataclass
class Objective:
    """A throughput to reach, and how far the run is from it."""

    kind: str  # a key of `OBJECTIVES`
    source: str
    goal: float
    current: float | None
    unit: str
    gap: float | None = None

    def __post_init__(self) -> None:
        self.gap = None if self.current is None else self.current / self.goal - 1


@dataclass
class Scenario:
    """A kind of trouble, as Ascend's form names it."""

    kind: str
    title: str
    evidence: str


@dataclass
class RunReport:
    """All that is said of one run."""

    name: str
    format: str
    state: str
    error: str
    first_step: int  # -1 if it has no steps, as is the last
    last_step: int
    basic: dict[str, Any]
    throughput: Throughput
    figures: list[Figure]
    convergence: Convergence | None
    findings: list[Finding]
    not_checked: list[NotChecked]
    warnings: list[str]
    failure: Failure | None
    resume_from: ResumePoint | None
    time_budget: TimeBudget
    step_phases: StepPhases | None
    step_phase_notes: list[str]
    started_at: str
    finished_at: str
    time_zone: str | None  # of the log's clock, where that is known
    best_checkpoint: BestCheckpoint | None
    final_scores: dict[str, float]
    peak_tflops: float | None  # if the MFU was worked out from it
    has_unread_steps: bool
    run: Run
    measure: Evaluations | None
    summary: RunSummary  # for a table of runs
    objectives: list[Objective] = field(default_factory=list)
    scenarios: list[Scenario] = field(default_factory=list)

    @property
    def mfu(self) -> float | None:
        return next(figure.value for figure in self.figures if figure.name == MFU)


@dataclass
class Assessment:
    """What `report` answers."""

    runs: list[RunReport]
    linearity: list[scaling.Linearity]
    compared: list[str]  # the runs that each list of `changed_settings` is of
    changed_settings: dict[str, list[Any]]
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """Return the fields of the JSON, where the runs without steps have a list of their own."""
        runs = [vars(report) for report in self.runs]
        trained = [
            {name: run[name] for name in run if name not in _NOT_IN_JSON} for run in runs if run["last_step"] >= 0
        ]
        stepless = [{name: run[name] for name in _FAILED_JOB_FIELDS} for run in runs if run["last_step"] < 0]
        return vars(self) | {"runs": trained, "failed_jobs": stepless}


def assess(
    runs: list[Run], goals: Goals, checkpoints_on_disk: Mapping[Run, Mapping[int, str]] | None = None
) -> Assessment:
    """Assess each run, by itself and beside the others."""
    reports = {run: report_on(Subject(run), goals, (checkpoints_on_disk or {}).get(run, {})) for run in runs}
    trained = [run for run in runs if run.has_steps]
    measured = [(run, reports[run].throughput) for run in trained]
    linearity = scaling.linearity(measured)
    baseline = (goals.baseline, steady_throughput(goals.baseline)) if goals.baseline else None
    scaled_up = {row.name: row for row in linearity if row.devices > row.base_devices}
    gaps = scaling.gaps_to_fastest(measured)
    for run, report in reports.items():
        if goals.target:
            source, current = goals.target_source or say("not stated"), report.throughput.tokens_per_s_per_device
            report.objectives.append(Objective("target", source, goals.target, current, "tokens/s/device"))
        if run.has_steps:
            if baseline and baseline[1].logged_steps and not scaling.is_settled(baseline[1]):
                text = say("The baseline {name} has too few steps to measure against", name=baseline[0].name)
                report.warnings.append(text)
            elif baseline and (rates := scaling.per_device(baseline, (run, report.throughput))):
                report.objectives.append(Objective("baseline", baseline[0].name, rates[1][0], rates[1][1], rates[0]))
            elif baseline:
                text = say("It has no measure of throughput in common with the baseline {name}", name=baseline[0].name)
                report.warnings.append(text)
            if scaled := scaled_up.get(run.name):
                source = say("{name} on {count:,} devices", name=scaled.base_name, count=scaled.base_devices)
                goal, current = scaled.base_per_device, scaled.per_device
                report.objectives.append(Objective("linear scaling", source, goal, current, scaled.measure))
            report.scenarios += _scenarios(report, scaled, *gaps.get(run, (0, run)))
        elif run.failure:
            title = say("The job died before its first step") if died_at_start(run) else say("The job died")
            report.scenarios.append(Scenario("failure", title, CAUSES.get(run.failure.kind, run.failure.kind)))
        report.scenarios += [Scenario("user", text, say("reported by the user")) for text in goals.scenarios]
    compared = [goals.baseline, *trained] if goals.baseline else trained
    names = [run.name for run in compared]
    return Assessment(list(reports.values()), linearity, names, changed_settings(compared), _batch_notes(compared))


def _batch_notes(runs: list[Run]) -> list[str]:
    sizes = sorted({run.fact("global_batch_size") for run in runs} - {None})
    if len(sizes) < 2:
        return []
    listed = joined(COMMA, map(str, sizes))
    return [say("Global batch sizes differ ({sizes}). So throughput is compared, and step time is not.", sizes=listed)]


def report_on(subject: Subject, goals: Goals, checkpoints_on_disk: Mapping[int, str]) -> RunReport:
    """Assess one run, without the objectives and scenarios that need other runs or a target."""
    run, speed, budget = subject.run, subject.speed, subject.budget
    findings = subject.shared(findings_of)
    peak = peak_of(run, goals.peak_tflops)
    phases, phase_notes = step_phases(run, subject.timeline)
    best = best_checkpoint(run, subject.measure, checkpoints_on_disk)
    if best and best.is_saved and not best.is_deleted:
        use_it = say("Use the checkpoint of step {step:,}.", step=best.step)
        for finding in findings:
            if finding.kind == "overfitting" and finding.severity != "info" and best.step < finding.last_step:
                finding.advice = joined(SPACE, [use_it, finding.advice])
    warnings = list(filter(None, [wrong_peak_notice(run, peak, speed.first_step or 0), *run.notices]))
    repeated = [_SAID_BY_FINDING[finding.kind] for finding in findings if finding.kind in _SAID_BY_FINDING]
    warnings = [warning for warning in warnings if not any(has_code(warning, code) for code in repeated)]
    if run.fact("thinned_to"):
        warnings.append(
            say("Only some points of this run were stored. For exact step times and findings, report on its logs")
        )
    return RunReport(
        name=run.name,
        format=run.format,
        state=run.state,
        error=run.error,
        first_step=int(subject.steps[0]) if run.has_steps else -1,
        last_step=run.last_step,
        basic=basic_information(run),
        throughput=speed,
        figures=performance_figures(run, speed, budget, peak),
        convergence=convergence(subject),
        findings=findings,
        not_checked=not_checked(subject) if run.has_steps else [],
        warnings=warnings,
        failure=run.failure,
        resume_from=where_to_resume(run, findings, checkpoints_on_disk),
        time_budget=budget,
        step_phases=phases,
        step_phase_notes=phase_notes,
        started_at=iso_date(run.started_at),
        finished_at=iso_date(run.finished_at),
        time_zone=run.fact("time_zone"),
        final_scores=final_scores(run),
        best_checkpoint=best,
        peak_tflops=peak.tflops if peak and speed.tflops_per_device else None,
        has_unread_steps=run.has_unread_steps,
        run=run,
        measure=subject.measure,
        summary=summary_of(subject),
    )


def _scenarios(report: RunReport, scaled: scaling.Linearity | None, gap: float, fastest: Run) -> Iterator[Scenario]:
    for goal in report.objectives:
        if goal.gap is not None and goal.gap < _TOLERATED_GAPS[goal.kind]:
            wanted = amount(f"{goal.goal:,.6g}", goal.unit)
            evidence = say("{gap:.1%} below {goal} ({source})", gap=-goal.gap, goal=wanted, source=goal.source)
            yield Scenario(f"below_{goal.kind}", say("Below the {goal}", goal=OBJECTIVES[goal.kind]), evidence)
    slow = [one.pattern or one.kind for one in report.findings if one.kind in ("slow_steps", "slowdown", "stall")]
    if kinds := dict.fromkeys(_PATTERNS.get(pattern, say("a lasting slowdown")) for pattern in slow):
        yield Scenario("fluctuation", say("Fluctuation in long training"), joined(SEMICOLON, kinds))
    if scaled and not scaled.good:
        evidence = say("{ratio:.2f}, where {good} is good", ratio=scaled.ratio, good=scaling.GOOD_LINEARITY)
        yield Scenario("poor_linearity", say("Poor cluster linearity"), evidence)
    if gap > _ABNORMAL_GAP:
        name = fastest.name
        evidence = say("{gap:.1%} slower than {name}, with the same model, devices and batch", gap=gap, name=name)
        yield Scenario("abnormal_same_configuration", say("Abnormal under the same configuration"), evidence)
