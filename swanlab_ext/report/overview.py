"""What a report says of several runs together: their table, their cost, their linearity, and what differs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import Assessment
from swanlab_ext.analysis.figures.scaling import GOOD_LINEARITY
from swanlab_ext.analysis.listing import Row, list_of
from swanlab_ext.analysis.settings import interest_in
from swanlab_ext.language import COMMA, joined, plural, say
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.report import conclusion
from swanlab_ext.report.document import Block, Fold, Index, Paragraph, Table, number, settings_table, shown_setting
from swanlab_ext.report.run_table import SAMPLES, TOKENS, cells_of, run_table, table_of

_MOST_SIDE_BY_SIDE = 6
_MOST_SETTINGS = 6
_PROBLEM = say("Failure or finding")
# The table's columns, and what each is sorted by. Figures of different kinds stay apart. None is the cell's text.
_SORTED_BY: dict[str, Callable[[Row], Any] | None] = {
    say("Run"): None,
    say("State"): None,
    _PROBLEM: None,
    say("Date"): lambda row: row.started_at,
    say("Device-hours"): lambda row: row.device_hours,
    say("Duration"): lambda row: row.duration_s,
    say("Devices"): lambda row: row.devices,
    say("Steps"): lambda row: row.last_step,
    TOKENS: lambda row: row.tokens_per_s_per_device,
    SAMPLES: lambda row: row.samples_per_s,
    say("Loss or reward"): lambda row: (0, row.last_loss) if row.last_reward is None else (1, row.last_reward),
    say("Best evaluation"): lambda row: (row.best_eval_metric, row.best_eval),
    say("Final scores"): lambda row: sorted(row.final_scores.items()),
    say("Model"): None,
    say("Framework"): None,
}


class Overview:
    """The runs as `list` has them, the newest first. Those that need attention come before the others."""

    def __init__(self, assessment: Assessment) -> None:
        self.assessment = assessment
        summaries = {report.run: report.summary for report in assessment.runs}
        self.totals = list_of(list(summaries), "date", None, summaries).totals
        by_date = sorted(assessment.runs, key=lambda report: -(report.run.started_at or report.run.finished_at))
        self.troubled = list(filter(conclusion.needs_attention, by_date))
        self.reports = sorted(by_date, key=conclusion.needs_attention, reverse=True)
        self.rows = [report.summary.row for report in self.reports]

    def verdict(self) -> Paragraph:
        text = plural(
            len(self.troubled),
            "1 of {all:,} runs needs attention.",
            "{count:,} of {all:,} runs need attention.",
            all=len(self.rows),
        )
        return Paragraph(text, "warn" if self.troubled else "good")

    def table(self) -> Index:
        lines = []
        for report, row in zip(self.reports, self.rows, strict=True):
            cells = cells_of(row)
            goals = [scenario.title for scenario in conclusion.missed_goals(report)]
            cells[_PROBLEM] = joined(COMMA, [cells[_PROBLEM], *goals])
            if row.state == "crashed" and not cells[_PROBLEM]:
                cells[_PROBLEM] = say("unknown")
            if report.run.fact(NUMBERED_ROWS):
                cells[say("Steps")] = say("{count:,} rows", count=row.last_step)
            lines.append({name: cells[name] for name in _SORTED_BY})
        table = replace(table_of(lines, run_table([]).spare_columns), marked_rows=len(self.troubled))
        keys = {name: list(map(key, self.rows)) for name, key in _SORTED_BY.items() if key}
        return Index(**vars(table), sort_keys=keys)

    def linearity(self) -> Fold:
        rows = [
            [
                row.name,
                f"{row.devices:,}",
                labels.amount(number(row.per_device), row.measure),
                f"{row.ratio:.3f}",
                say("good") if row.good else say("poor"),
                row.base_name,
            ]
            for row in self.assessment.linearity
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
        return Fold(say("Cluster linearity"), [Table(columns, rows, True), Paragraph(rule, "note")] if rows else [])

    def differences(self) -> Fold:
        """Show the few settings that tell the runs of each framework apart. One that all state gets a column."""
        blocks: list[Block] = []
        for framework in dict.fromkeys(report.format for report in self.reports):
            group = [report.summary.row for report in self.reports if report.format == framework]
            keys = sorted(dict.fromkeys(key for row in group for key in row.settings), key=interest_in)
            shown = keys[:_MOST_SETTINGS]
            group = [row for row in group if row.settings.keys() & shown]
            shared = [key for key in shown if all(key in row.settings for row in group)]
            lines: list[dict[str, str | None]] = []
            for row in group:
                values = {key: shown_setting(row.settings[key], 40) for key in shown if key in row.settings}
                others = joined(COMMA, (f"{key}={value}" for key, value in values.items() if key not in shared))
                lines.append({say("Run"): row.name, **{key: values[key] for key in shared}, say("Settings"): others})
            if lines:
                blocks.append(replace(table_of(lines, []), is_of_figures=shared == shown))
            if len(keys) > len(shown):
                blocks.append(Paragraph(say("{count:,} more settings differ.", count=len(keys) - len(shown)), "note"))
        return Fold(say("What differs"), blocks)


def all_settings(assessment: Assessment) -> Fold:
    """Show every setting that differs, for a few runs side by side."""
    blocks: list[Block] = []
    if assessment.changed_settings and len(assessment.compared) <= _MOST_SIDE_BY_SIDE:
        blocks += [Paragraph(note, "note") for note in assessment.notes]
        blocks += settings_table(assessment.compared, assessment.changed_settings)
    return Fold(say("Settings and versions that differ"), blocks)
