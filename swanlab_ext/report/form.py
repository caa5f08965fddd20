"""The problem-information form of one run, as Ascend's support asks for it."""

from typing import Any

from swanlab_ext.analysis.assessment import OBJECTIVES, Objective, RunReport
from swanlab_ext.analysis.figures import basics
from swanlab_ext.analysis.figures.scaling import Linearity
from swanlab_ext.analysis.findings.finding import step_range
from swanlab_ext.analysis.labels import amount
from swanlab_ext.formats import framework_name
from swanlab_ext.language import COMMA, SEMICOLON, joined, say
from swanlab_ext.report.document import Block, Fold, Heading, Paragraph, Table, number
from swanlab_ext.report.learning import change_of

_GROUPS = {
    say("Model"): ("model", "model_type"),
    say("Job scale"): ("nodes", "devices", "device_type"),
    say("Parallel strategy"): (
        "tensor_parallel", "pipeline_parallel", "data_parallel", "context_parallel", "expert_parallel",
    ),
    say("Batch"): ("global_batch_size", "micro_batch_size", "seq_length"),
    say("Framework and versions"): (
        "framework", "framework_version", "cann_version", "mindspore_version", "torch_version",
    ),
}  # fmt: skip
_ALWAYS_LISTED = ("cann_version", "mindspore_version", "torch_version")  # support asks for them, so leave a blank


def run_form(report: RunReport, scaled: Linearity | None) -> list[Block]:
    rows = [[scenario.title, scenario.evidence] for scenario in report.scenarios]
    return [
        Heading(say("Basic information"), 3),
        _basics(report.basic),
        Heading(say("Issue scenario"), 3),
        Table([], rows) if rows else Paragraph(say("None of the usual scenarios applies.")),
        Heading(say("Current performance"), 3),
        *_performance(report, scaled),
        Heading(say("Tuning objective"), 3),
        _objectives(report.objectives),
    ]


def _basics(basic: dict[str, Any]) -> Table:
    basic = basic | {"framework": framework_name(basic["framework"])}
    labels = {**basics.TEXTS, **basics.COUNTS}
    if basic["seq_length_is_measured"]:
        labels["seq_length"] = say("Mean sequence length")
    rows: list[list[str]] = []
    for group, names in _GROUPS.items():
        listed = [name for name in names if basic[name] or name in _ALWAYS_LISTED]
        known = [say("{name}: {value}", name=labels[name], value=basic[name] or "") for name in listed]
        rows.append([group, joined(SEMICOLON, known) or say("not in the logs")])
    return Table([], rows)


def _performance(report: RunReport, scaled: Linearity | None) -> list[Block]:
    if report.last_step < 0:
        return [Paragraph(say("There is no step to measure."))]
    known = [figure for figure in report.figures if figure.value is not None]
    rows = [
        [figure.name, amount(number(figure.value), figure.unit), figure.formula, figure.inputs, figure.steps]
        for figure in known
    ]
    if scaled:
        rates = amount(f"{number(scaled.per_device)} / {number(scaled.base_per_device)}", scaled.measure)
        inputs = joined(COMMA, [rates, scaled.base_name])
        formula = say("throughput per device / that of the smallest run")
        rows.append([say("Linearity"), f"{scaled.ratio:.3f}", formula, inputs, ""])
    if curve := report.convergence:
        formula = say("the level at the start and at the end. The trend compares the last two fifths of the run")
        inputs = say("{metric}. Logged steps in each level: {rows}", metric=curve.metric, rows=curve.rows)
        rows.append(
            [say("Convergence"), change_of(curve), formula, inputs, step_range(curve.first_step, curve.last_step)]
        )
    blocks: list[Block] = [Table([], [row[:2] for row in rows])]
    if unknown := joined(COMMA, (figure.name for figure in report.figures if figure.value is None)):
        blocks.append(Paragraph(say("The logs do not say enough for: {names}.", names=unknown), "note"))
    columns: list[str] = [say("Figure"), say("Formula"), say("Inputs"), say("Steps")]
    return [*blocks, Fold(say("How each figure is calculated"), [Table(columns, [[row[0], *row[2:]] for row in rows])])]


def _objectives(objectives: list[Objective]) -> Block:
    if not objectives:
        return Paragraph(say("No objective was given."))
    rows = [
        [
            OBJECTIVES[goal.kind],
            goal.source,
            amount(number(goal.goal), goal.unit),
            number(goal.current),
            say("unknown") if goal.gap is None else f"{goal.gap:+.1%}",
        ]
        for goal in objectives
    ]
    return Table([say("Objective"), say("Source"), say("Goal"), say("Now"), say("Gap to the goal")], rows)
