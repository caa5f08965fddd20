"""Fill in the problem-information form for some runs. `report --json` prints these fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from swanlab_ext.analysis import scaling
from swanlab_ext.analysis.basics import basic_information
from swanlab_ext.analysis.convergence import Convergence, convergence
from swanlab_ext.analysis.figures import Figure, performance_figures
from swanlab_ext.analysis.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings import find_all
from swanlab_ext.analysis.throughput import Throughput, steady_throughput
from swanlab_ext.analysis.time_budget import TimeBudget, time_budget
from swanlab_ext.analysis.timeline import timeline_of
from swanlab_ext.model.failure import FailedJob, Failure
from swanlab_ext.model.run import Run

_BELOW_BASELINE = 0.97  # closer than this is noise
_ABNORMAL = 0.9
_PATTERNS = {
    "checkpoint": "at checkpoint saves",
    "evaluation": "at evaluations",
    "periodic": "periodic",
    "random": "at random",
    "stall": "a stall",
}


@dataclass(frozen=True)
class Goals:
    target: float | None = None
    target_source: str | None = None
    baseline: Run | None = None
    peak_tflops: float | None = None
    scenarios: tuple[str, ...] = ()


@dataclass
class Objective:
    kind: str  # target, baseline or linear scaling
    source: str
    goal: float
    current: float | None
    unit: str
    gap: float | None  # current / goal - 1

    @classmethod
    def of(cls, kind: str, source: str, goal: float, current: float | None, unit: str) -> "Objective":
        return cls(kind, source, goal, current, unit, None if current is None else current / goal - 1)


@dataclass
class Scenario:
    kind: str
    title: str
    evidence: str


@dataclass
class RunReport:
    name: str
    format: str
    state: str
    error: str
    first_step: int
    last_step: int
    basic: dict[str, Any]
    throughput: Throughput
    figures: list[Figure]
    convergence: Convergence | None
    findings: list[Finding]
    warnings: list[str]
    failure: Failure | None
    time_budget: TimeBudget
    objectives: list[Objective] = field(default_factory=list)
    scenarios: list[Scenario] = field(default_factory=list)


@dataclass
class Assessment:
    runs: list[RunReport]
    linearity: list[scaling.Linearity]
    compared: list[str]  # the runs that each list of `changed_settings` is of
    changed_settings: dict[str, list[Any]]
    notes: list[str]
    failed_jobs: list[FailedJob]


def assess(runs: list[Run], goals: Goals, failed_jobs: Sequence[FailedJob] = ()) -> Assessment:
    reports = [_report(run, goals) for run in runs]
    measured = [(run, report.throughput) for run, report in zip(runs, reports, strict=True)]
    linearity = scaling.linearity(measured)
    baseline = (goals.baseline, steady_throughput(goals.baseline)) if goals.baseline else None
    scaled_up = {row.name: row for row in linearity if row.devices > row.base_devices}
    twins = scaling.fastest_twins(measured)
    for entry, report in zip(measured, reports, strict=True):
        scaled = scaled_up.get(report.name)
        _set_objectives(report, entry, goals, baseline, scaled)
        _set_scenarios(report, entry, twins[entry[0]], scaled)
        report.scenarios += [Scenario("user", text, "given with --scenario") for text in goals.scenarios]
    compared = [goals.baseline, *runs] if goals.baseline else runs
    return Assessment(
        reports,
        linearity,
        [run.name for run in compared],
        scaling.changed_settings(compared),
        batch_notes(compared),
        list(failed_jobs),
    )


def batch_notes(runs: list[Run]) -> list[str]:
    sizes = sorted({run.fact("global_batch_size") for run in runs} - {None})
    if len(sizes) < 2:
        return []
    listed = ", ".join(f"{size:,}" for size in sizes)
    return [f"Global batch sizes differ ({listed}), so steps differ in work: throughput is compared, step time is not."]


def _report(run: Run, goals: Goals) -> RunReport:
    speed, steps, warnings = steady_throughput(run), run.training_steps, list(run.notices)
    timeline = timeline_of(run)
    if len(steps) < FEWEST_ROWS:
        warnings.append(f"With under {FEWEST_ROWS} logged steps, spikes and slow steps were not looked for")
    if run.fact("thinned_to"):
        warnings.append("Step times and findings come from thinned series; report on the logs for exact ones")
    return RunReport(
        name=run.name,
        format=run.format,
        state=run.state,
        error=run.error,
        first_step=int(steps[0]),
        last_step=int(steps[-1]),
        basic=basic_information(run),
        throughput=speed,
        figures=performance_figures(run, speed, timeline, goals.peak_tflops),
        convergence=convergence(run),
        findings=find_all(run),
        warnings=warnings,
        failure=run.failure,
        time_budget=time_budget(run, timeline),
    )


def _set_objectives(
    report: RunReport,
    measured: tuple[Run, Throughput],
    goals: Goals,
    baseline: tuple[Run, Throughput] | None,
    scaled: scaling.Linearity | None,
) -> None:
    if goals.target:
        source = goals.target_source or "not stated (--target-source)"
        current = report.throughput.tokens_per_s_per_device
        report.objectives.append(Objective.of("target", source, goals.target, current, "tokens/s/device"))
    if baseline and (rates := scaling.per_device(baseline, measured)):
        report.objectives.append(Objective.of("baseline", baseline[0].name, rates[1][0], rates[1][1], rates[0]))
    elif baseline:
        report.warnings.append(f"It has no measure of throughput in common with the baseline {baseline[0].name}")
    if scaled:
        source = f"{scaled.base_name} on {scaled.base_devices:,} devices"
        report.objectives.append(
            Objective.of("linear scaling", source, scaled.base_per_device, scaled.per_device, scaled.measure)
        )


def _set_scenarios(
    report: RunReport,
    measured: tuple[Run, Throughput],
    twins: list[tuple[Run, Throughput]],
    scaled: scaling.Linearity | None,
) -> None:
    add = report.scenarios.append
    for objective in report.objectives:
        tolerated = {"target": 0.0, "baseline": _BELOW_BASELINE - 1}.get(objective.kind)
        if objective.gap is not None and tolerated is not None and objective.gap < tolerated:
            evidence = f"{-objective.gap:.1%} below {objective.goal:,.6g} {objective.unit} ({objective.source})"
            add(Scenario(f"below_{objective.kind}", f"Below the {objective.kind}", evidence))
    slow = [finding for finding in report.findings if finding.kind in ("slow_steps", "slowdown", "stall")]
    if slow:
        kinds = dict.fromkeys(_PATTERNS.get(finding.pattern or finding.kind, "a lasting slowdown") for finding in slow)
        add(Scenario("fluctuation", "Fluctuation in long training", "; ".join(kinds)))
    if scaled and not scaled.good:
        add(
            Scenario(
                "poor_linearity",
                "Poor cluster linearity",
                f"{scaled.ratio:.2f}, where {scaling.GOOD_LINEARITY} is good",
            )
        )
    ratios = {
        other[0].name: rates[1][0] / rates[1][1] for other in twins if (rates := scaling.per_device(measured, other))
    }
    if ratios and ratios[fastest := min(ratios, key=ratios.__getitem__)] < _ABNORMAL:
        evidence = f"{1 - ratios[fastest]:.1%} slower than {fastest}, with the same model, devices and batch"
        add(Scenario("abnormal_same_configuration", "Abnormal under the same configuration", evidence))
