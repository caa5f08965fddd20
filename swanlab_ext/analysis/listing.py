"""One row a run, and what all of them cost. `list --json` and its CSV have these fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from swanlab_ext.analysis.figures.evaluation import final_scores, ranking_group_of
from swanlab_ext.analysis.figures.time_budget import device_hours, held_and_lost
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.search import findings_of
from swanlab_ext.analysis.orders import ORDERS
from swanlab_ext.analysis.resuming import last_kept_step
from swanlab_ext.analysis.settings import peak_learning_rate, telling_settings
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import short_model_name
from swanlab_ext.model.run import Run, iso_date


@dataclass
class Row:
    """A run. None is unknown."""

    name: str
    started_at: str | None  # in UTC
    date_is_estimated: bool = False
    framework: str | None = None
    model: str | None = None
    devices: int | None = None
    first_step: int | None = None
    last_step: int | None = None
    tokens_per_s_per_device: float | None = None
    upper_bound: bool = False  # of that figure
    samples_per_s: float | None = None
    last_loss: float | None = None
    last_reward: float | None = None
    state: str = "crashed"
    failure: str | None = None
    worst_finding: str | None = None
    path: str | None = None
    best_eval: float | None = None
    best_eval_metric: str | None = None
    best_eval_step: int | None = None
    eval_rank: int | None = None  # 1 for the best of the listed runs that are evaluated alike
    final_scores: dict[str, float] = field(default_factory=dict)
    duration_s: float | None = None
    device_hours: float | None = None
    lost_device_hours: float | None = None
    time_zone: str | None = None  # of the log's clock, where that is known
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Hours:
    """The sums over some rows. A sum is None if no row tells, and leaves out the rows that don't."""

    runs: int
    device_hours: float | None
    lost_device_hours: float | None
    runs_without_device_hours: int
    runs_without_lost_device_hours: int

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Hours":
        used = [row.device_hours for row in rows if row.device_hours is not None]
        lost = [row.lost_device_hours for row in rows if row.lost_device_hours is not None]
        sums = (sum(used) if used else None, sum(lost) if lost else None)
        return cls(len(rows), *sums, len(rows) - len(used), len(rows) - len(lost))


@dataclass
class Totals(Hours):
    """The sums over all rows, and over those of each kind of failure, the costliest first."""

    by_failure: dict[str, Hours] = field(default_factory=dict)


@dataclass
class RunList:
    """What `list` answers."""

    runs: list[Row]
    totals: Totals


@dataclass
class RunSummary:
    """What `list` works out from one run's points. A store's index keeps it."""

    row: Row
    ranking_group: str | None  # runs that share it are ranked against each other,
    ranking_value: float  # the lowest first
    peak_learning_rate: float | None


def summary_of(subject: Subject) -> RunSummary:
    run, row = subject.run, row_of_run(subject)
    findings = subject.shared(findings_of)
    row.worst_finding = findings[0].kind if findings else None
    row.duration_s, lost_s = held_and_lost(run, subject.timeline, subject.budget, last_kept_step(run, findings))
    row.device_hours, row.lost_device_hours = device_hours(run, row.duration_s), device_hours(run, lost_s)
    summary = RunSummary(row, None, 0, peak_learning_rate(run))
    if measure := subject.measure:
        summary.ranking_group = ranking_group_of(run, measure)
        summary.ranking_value = measure.best()[1] * (-1 if measure.higher_is_better else 1)
    return summary


def runs_since(runs: list[Run], since: float | None) -> list[Run]:
    """Return the runs that had not ended by the time `since`. One without a date stays."""
    return [run for run in runs if since is None or run.state == "running" or (run.finished_at or since) >= since]


def list_of(runs: list[Run], sort: str, since: float | None, known: Mapping[Run, RunSummary] | None = None) -> RunList:
    """List the runs since a time. A run whose summary is `known` needs no points."""
    summaries = {run: (known or {}).get(run) or summary_of(Subject(run)) for run in runs_since(runs, since)}
    peaks = {run: one.peak_learning_rate for run, one in summaries.items() if one.row.last_step is not None}
    settings = telling_settings(list(peaks), peaks.__getitem__)
    for run, summary in summaries.items():
        summary.row = replace(summary.row, name=run.name, settings=settings.get(run, {}))
    rows = [summary.row for summary in summaries.values()]
    groups: dict[str, list[Row]] = {one.ranking_group: [] for one in summaries.values() if one.ranking_group}
    for summary in sorted(summaries.values(), key=lambda summary: summary.ranking_value):
        if summary.ranking_group:
            groups[summary.ranking_group].append(summary.row)
            summary.row.eval_rank = len(groups[summary.ranking_group])
    ranked = [row for group in sorted(groups.values(), key=len, reverse=True) for row in group]
    name, largest_first = ORDERS[sort]
    if name != "best_eval":
        ranked = [row for row in rows if getattr(row, name) is not None]
        ranked.sort(key=lambda row: getattr(row, name), reverse=largest_first)
    in_order = ranked + [row for row in rows if getattr(row, name) is None]
    kinds = dict.fromkeys(row.failure for row in in_order if row.failure)
    by_failure = {kind: Hours.of([row for row in in_order if row.failure == kind]) for kind in kinds}
    costliest_first = sorted(by_failure.items(), key=lambda item: (-(item[1].lost_device_hours or 0), -item[1].runs))
    return RunList(in_order, Totals(**vars(Hours.of(in_order)), by_failure=dict(costliest_first)))


def row_of_run(subject: Subject) -> Row:
    """Make a run's row, without its findings, its cost, and what depends on the other runs."""
    run, steps, speed = subject.run, subject.steps, subject.speed
    loss, reward = run.get(metrics.LOSS), run.get(metrics.REWARD)
    model = run.fact("model") or run.fact("architecture")
    row = Row(
        name=run.name,
        started_at=iso_date(run.started_at or run.finished_at) if run.started_at or run.finished_at else None,
        date_is_estimated=run.clock == "file",
        framework=run.fact("framework") or run.format or None,
        model=short_model_name(str(model)) if model else None,
        devices=run.fact("devices"),
        first_step=int(steps[0]) if len(steps) else None,
        last_step=int(steps[-1]) if len(steps) else None,
        tokens_per_s_per_device=speed.tokens_per_s_per_device,
        upper_bound=speed.upper_bound,
        samples_per_s=speed.samples_per_s,
        last_loss=float(loss.values[-1]) if loss else None,
        last_reward=float(reward.values[-1]) if reward else None,
        state=run.state,
        failure=run.failure.kind if run.failure else None,
        final_scores=final_scores(run),
        path=run.failure.file if run.failure and not run.has_steps else next(map(str, run.files), None),
        time_zone=run.fact("time_zone"),
    )
    if evaluations := subject.measure:
        row.best_eval_metric = evaluations.key
        row.best_eval_step, row.best_eval = evaluations.best()
    return row
