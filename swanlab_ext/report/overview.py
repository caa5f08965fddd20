"""What a report says of several runs together: their table, their linearity, and the settings that differ."""

from swanlab_ext.analysis.assessment import Assessment
from swanlab_ext.analysis.figures.scaling import GOOD_LINEARITY
from swanlab_ext.analysis.listing import row_of_run
from swanlab_ext.analysis.settings import interest_in, telling_settings
from swanlab_ext.language import plural, say
from swanlab_ext.model.run import Run
from swanlab_ext.report.conclusion import needs_attention
from swanlab_ext.report.document import Block, Fold, Heading, Paragraph, Table, number, settings_table, shown_setting
from swanlab_ext.report.run_table import run_table

_MOST_SIDE_BY_SIDE = 6
_MOST_SETTINGS = 6


def overview(assessment: Assessment, runs: list[Run]) -> list[Block]:
    """List all runs. Those that need attention come first, and are marked."""
    if not runs:
        return [Paragraph(say("Every run ended before that time."))]
    troubled, healthy = [], []
    for report, run in zip(assessment.runs, runs, strict=True):
        row = row_of_run(run, report.throughput, report.findings)
        if needs_attention(report):
            troubled.append(row)
        else:
            healthy.append(row)
    table = run_table(troubled + healthy)
    table.marked_rows = len(troubled)
    lead = plural(
        len(troubled),
        "1 of {all:,} runs needs attention.",
        "{count:,} of {all:,} runs need attention.",
        all=len(table.rows),
    )
    return [Paragraph(lead, "warn" if troubled else "good"), table]


def linearity_blocks(assessment: Assessment) -> list[Block]:
    rows = [
        [
            row.name,
            f"{row.devices:,}",
            f"{number(row.per_device)} {row.measure}",
            f"{row.ratio:.3f}",
            say("good") if row.good else say("poor"),
            row.base_name,
        ]
        for row in assessment.linearity
    ]
    columns: list[str] = [
        say("Run"),
        say("Devices"),
        say("Throughput"),
        say("Linearity"),
        say("Result"),
        say("Compared with"),
    ]
    rule = say(
        "Throughput per device, divided by that of the model's smallest run. {good} or more is good.",
        good=GOOD_LINEARITY,
    )
    return [Heading(say("Cluster linearity")), Table(columns, rows, True), Paragraph(rule, "note")] if rows else []


def telling_settings_blocks(runs: list[Run]) -> list[Block]:
    """Show the few settings that tell the runs of each framework apart, with one row a run."""
    settings = telling_settings(runs)
    blocks: list[Block] = []
    for framework in dict.fromkeys(run.format for run in runs):
        group = [run for run in runs if run.format == framework and settings[run]]
        keys = sorted(dict.fromkeys(key for run in group for key in settings[run]), key=interest_in)
        shown = keys[:_MOST_SETTINGS]
        rows = [[run.name, *(shown_setting(settings[run].get(key), 40) for key in shown)] for run in group]
        if keys:
            blocks.append(Table([say("Run"), *shown], rows, is_of_figures=True))
        if len(keys) > len(shown):
            blocks.append(Paragraph(say("{count:,} more settings differ.", count=len(keys) - len(shown)), "note"))
    return [Heading(say("What differs")), *blocks] if blocks else []


def all_settings_blocks(assessment: Assessment) -> list[Block]:
    """Show every setting that differs, for a few runs side by side."""
    notes: list[Block] = [Paragraph(note, "note") for note in assessment.notes]
    if not assessment.changed_settings or len(assessment.compared) > _MOST_SIDE_BY_SIDE:
        return notes
    table = settings_table(assessment.compared, assessment.changed_settings)
    return [Fold(say("Settings and versions that differ"), notes + table)]
