"""The document of `swanlab-ext report`."""

import numpy as np

from swanlab_ext.analysis import basics
from swanlab_ext.analysis.assessment import Assessment, RunReport
from swanlab_ext.analysis.failure import is_wait
from swanlab_ext.analysis.finding import step_range
from swanlab_ext.analysis.memory import memory_series
from swanlab_ext.analysis.scaling import GOOD_LINEARITY, Linearity
from swanlab_ext.analysis.time_budget import TimeBudget
from swanlab_ext.model import metrics
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.notices import count, duration
from swanlab_ext.model.run import Run
from swanlab_ext.report.document import Block, Document, Heading, Paragraph, Plot, Table, number, settings_table

_GROUPS = {
    "Model": ("model", "model_type"),
    "Scale": ("nodes", "devices", "device_type"),
    "Parallel strategy": (
        "tensor_parallel",
        "pipeline_parallel",
        "data_parallel",
        "context_parallel",
        "expert_parallel",
    ),
    "Batch": ("global_batch_size", "micro_batch_size", "seq_length"),
    "Versions": ("framework", "framework_version", "cann_version", "mindspore_version", "torch_version"),
}
_MOST_SIDE_BY_SIDE = 6


def report_document(assessment: Assessment, runs: list[Run]) -> Document:
    blocks: list[Block] = []
    if len(runs) > 1:
        blocks += _overview(assessment, runs)
    blocks += [Paragraph(note, "note") for note in assessment.notes]
    if 1 < len(assessment.compared) <= _MOST_SIDE_BY_SIDE:
        blocks += [
            Heading("Settings and versions that changed"),
            *settings_table(assessment.compared, assessment.changed_settings),
        ]
    elif assessment.changed_settings:
        names = ", ".join(list(assessment.changed_settings)[:30])
        blocks += [
            Heading("Settings and versions that changed"),
            Paragraph(f"{names}. --json lists all, with their values."),
        ]
    linearity = {row.name: row for row in assessment.linearity}
    for report, run in zip(assessment.runs, runs, strict=True):
        blocks += _run_blocks(report, run, linearity.get(report.name))
    for job in assessment.failed_jobs:
        blocks += [Heading(job.name), Paragraph("It died before it logged a step in a known format.", "bad")]
        blocks += _failure(job.failure)
    return Document("Training report", blocks)


def _overview(assessment: Assessment, runs: list[Run]) -> list[Block]:
    rows = [
        [
            report.name,
            report.state,
            number(report.basic["devices"]),
            "\u2264 " * report.throughput.upper_bound + number(report.throughput.tokens_per_s_per_device),
            number(report.convergence.end if report.convergence else None),
            ", ".join(dict.fromkeys(finding.kind for finding in report.findings)) or "none",
        ]
        for report in assessment.runs
    ]
    blocks: list[Block] = [
        Heading("Runs"),
        Table(["Run", "State", "Cards", "Tokens/s/device", "Loss or reward", "Findings"], rows),
    ]
    if len(runs) <= 10:
        for key in (metrics.LOSS, metrics.REWARD, metrics.TOKENS_PER_S):
            blocks.append(Plot(key, {run.name: run.series[key] for run in runs if key in run.series}))
    if assessment.linearity:
        rows = [
            [
                row.name,
                f"{row.devices:,}",
                f"{number(row.per_device)} {row.measure}",
                f"{row.ratio:.3f}",
                "good" if row.good else "poor",
                row.base_name + " (taken for the same model: --set model=)" * row.same_model_assumed,
            ]
            for row in assessment.linearity
        ]
        rule = f"Throughput per device over that of the model's smallest run. {GOOD_LINEARITY} or more is good."
        columns = ["Run", "Cards", "Throughput", "Linearity", "Verdict", "Against"]
        blocks += [Heading("Cluster linearity"), Table(columns, rows), Paragraph(rule, "note")]
    return blocks


def _run_blocks(report: RunReport, run: Run, scaled: Linearity | None) -> list[Block]:
    summary = f"{report.format}, {report.state}, steps {step_range(report.first_step, report.last_step)}"
    blocks: list[Block] = [Heading(report.name), Paragraph(summary, "bad" if report.state == "crashed" else "")]
    if report.failure:
        blocks += _failure(report.failure)
    elif report.error:
        blocks.append(Paragraph("\n".join(report.error.splitlines()[-6:]), "code"))
    blocks += [Heading("Basic information", 3), *_basics(report), Heading("Issue scenario", 3)]
    scenarios = [[scenario.title, scenario.evidence] for scenario in report.scenarios]
    blocks.append(Table([], scenarios) if scenarios else Paragraph("The data shows none; --scenario adds your own."))
    blocks += [Heading("Current performance", 3), _performance(report, scaled), *_plots(report, run)]
    blocks += [Heading("Where the time went", 3), _time_budget(report.time_budget)]
    blocks += [Heading("Tuning objective", 3), _objectives(report), Heading("Findings", 3)]
    findings = [[finding.kind, finding.steps, finding.evidence, finding.advice] for finding in report.findings]
    if findings:
        blocks.append(Table(["Kind", "Steps", "Evidence", "What to try"], findings))
    else:
        blocks.append(Paragraph("None but the failure above.") if report.failure else Paragraph("None.", "good"))
    return blocks + [Paragraph(f"Note: {warning}.", "note") for warning in report.warnings]


def _failure(failure: Failure) -> list[Block]:
    rows = {
        "Cause": failure.kind.replace("_", " "),
        "Rank that the others wait for" if is_wait(failure) else "Rank": failure.rank,
        "Host": failure.host,
        "Time": failure.time,
        "Log": f"{failure.file}, line {failure.line:,}" if failure.line else failure.file,
        "Echoes": f"{count(failure.echoes, 'other rank')} reported only its consequences" if failure.echoes else None,
    }
    known = [[name, str(value)] for name, value in rows.items() if value is not None]
    return [Table([], known), Paragraph(failure.message, "code")]


def _time_budget(budget: TimeBudget) -> Block:
    parts = {
        "Training": budget.training_s,
        "Saving": budget.saving_s,
        "Evaluating": budget.evaluating_s,
        "Lost to restarts": budget.restarting_s,
        "Other": budget.other_s,
        "Wall time": budget.wall_s,
    }
    if not any(parts.values()):
        return Paragraph("Unknown: the log has neither a clock nor step times.")
    rows = [
        [name, "unknown", ""]
        if seconds is None
        else [name, duration(seconds), f"{seconds / budget.wall_s:.1%}" if budget.wall_s else ""]
        for name, seconds in parts.items()
    ]
    return Table(["Part", "Time", "Share"], rows)


def _basics(report: RunReport) -> list[Block]:
    labels = {**basics.TEXTS, **basics.COUNTS}
    rows = [
        [group, "; ".join(f"{labels[name]}: {report.basic[name] or 'unknown'}" for name in names)]
        for group, names in _GROUPS.items()
    ]
    unknown = ", ".join(name for name, value in report.basic.items() if not value)
    blocks: list[Block] = [Table([], rows)]
    return blocks + [Paragraph(f"--set key=value supplies the unknown: {unknown}.", "note")] * bool(unknown)


def _performance(report: RunReport, row: Linearity | None) -> Table:
    rows = []
    for figure in report.figures:
        value = number(figure.value) + f" {figure.unit}" * (figure.value is not None)
        rows.append([figure.name, value, figure.formula, figure.inputs, figure.steps])
    linearity = ["Linearity", "unknown", "add a run of the same model on another number of cards", "", ""]
    if row:
        inputs = f"{number(row.per_device)} / {number(row.base_per_device)} {row.measure} of {row.base_name}"
        linearity[1:] = [f"{row.ratio:.3f}", "throughput per device / that of the smallest run", inputs, "steady state"]
    rows.insert(5, linearity)
    if curve := report.convergence:
        rows.append(
            [
                "Convergence",
                f"{number(curve.start)} \u2192 {number(curve.end)}" + f", {curve.trend}" * (curve.trend != "unknown"),
                "medians at the start and the end; the trend compares the last two fifths",
                f"{curve.metric}, {curve.rows} logged step{'s' * (curve.rows > 1)} each",
                step_range(curve.first_step, curve.last_step),
            ]
        )
    return Table(["Figure", "Value", "Formula", "Inputs", "Steps"], rows, detail_columns=3)


def _objectives(report: RunReport) -> Block:
    if not report.objectives:
        return Paragraph("None given: use --target-throughput or --baseline, or add a smaller run.")
    rows = [
        [
            o.kind,
            o.source,
            f"{number(o.goal)} {o.unit}",
            number(o.current),
            "unknown" if o.gap is None else f"{o.gap:+.1%}",
        ]
        for o in report.objectives
    ]
    return Table(["Objective", "Source", "Goal", "Now", "Gap (now / goal - 1)"], rows)


def _plots(report: RunReport, run: Run) -> list[Plot]:
    def marks(*kinds: str) -> list[tuple[int, int, str]]:
        return [(f.first_step, f.last_step, f.kind) for f in report.findings if f.kind in kinds and f.count == 1]

    def plot(key: str, *kinds: str, ceiling: float | None = None) -> Plot:
        return Plot(key, {key: run.series[key]} if key in run.series else {}, marks(*kinds, "restart"), ceiling)

    steady = run.get(metrics.STEP_TIME)
    for first, last in report.throughput.warm_up_steps:
        steady = steady.take((steady.steps < first) | (steady.steps > last))
    steady = steady.take(~np.isin(steady.steps, report.throughput.stalled_steps))
    speed = metrics.TOKENS_PER_S if metrics.TOKENS_PER_S in run.series else metrics.SAMPLES_PER_S
    return [
        plot(run.convergence_key, "nonfinite", "loss_spike", "divergence", "not_learning"),
        plot(speed, "slowdown", "slow_steps", "stall"),
        plot(
            metrics.STEP_TIME,
            "slowdown",
            "slow_steps",
            "stall",
            ceiling=1.15 * float(steady.values.max()) if steady else None,
        ),
        plot(metrics.GRAD_NORM, "nonfinite", "grad_spike"),
        Plot(
            "memory (GiB)",
            dict(sorted(memory_series(run).items(), key=lambda item: -item[1].values.max())[:4]),
            marks("memory_growth"),
        ),
    ]
