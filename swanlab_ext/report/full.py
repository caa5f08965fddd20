"""The whole report, for a page or Markdown. It speaks of no flags: its reader may never have seen the command."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import Assessment, RunReport
from swanlab_ext.analysis.figures.scaling import Linearity
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import without_hint
from swanlab_ext.model.run import Run
from swanlab_ext.report import conclusion, death, form, learning, overview, time_spent
from swanlab_ext.report.document import Block, Document, Fold, Heading, Paragraph, Plot, Table
from swanlab_ext.report.plots import TITLES, plots_of
from swanlab_ext.report.predictions import prediction_blocks

_MOST_IN_FULL = 10
_PLOTTED_TOGETHER = (metrics.LOSS, metrics.EVAL_LOSS, metrics.REWARD, metrics.EVAL_REWARD, metrics.TOKENS_PER_S)
_ERROR_LINES = 6


def report_document(assessment: Assessment, runs: list[Run]) -> Document:
    is_one = len(runs) == 1
    trained = [run for run in runs if run.has_steps]
    blocks = [] if is_one else overview.overview(assessment, runs) + _all_together(assessment, trained)
    linearity = {row.name: row for row in assessment.linearity}
    healthy: list[Block] = []
    for report, run in zip(assessment.runs, runs, strict=True):
        is_open = is_one or conclusion.needs_attention(report)
        if is_open or len(trained) <= _MOST_IN_FULL:
            opening: list[Block] = [Heading(report.name), *conclusion.conclusion(report, run)]
            details = _details(report, run, linearity.get(report.name))
            if is_open:
                blocks += opening + details
            else:
                healthy += [*opening, Fold(say("Plots and details"), details)]
    blocks += overview.all_settings_blocks(assessment) if is_one else healthy
    return Document(say("Training report"), blocks)


def _all_together(assessment: Assessment, runs: list[Run]) -> list[Block]:
    blocks: list[Block] = []
    for key in _PLOTTED_TOGETHER if 1 < len(runs) <= _MOST_IN_FULL else ():
        # A policy's loss is near 0 by design, and would only flatten the others.
        plotted = [run for run in runs if not (key.endswith("/loss") and metrics.REWARD in run.series)]
        blocks.append(Plot(TITLES[key], {run.name: run.series[key] for run in plotted if key in run.series}))
    blocks += overview.linearity_blocks(assessment)
    return blocks + overview.telling_settings_blocks(runs) + overview.all_settings_blocks(assessment)


def _details(report: RunReport, run: Run, scaled: Linearity | None) -> list[Block]:
    blocks: list[Block] = []
    if report.failure:
        blocks += [Heading(say("The failure"), 3), *death.failure_blocks(report.failure, report.time_zone)]
    elif report.error and report.state == "crashed":
        blocks.append(Paragraph("\n".join(report.error.splitlines()[-_ERROR_LINES:]), "code"))
    elif run.last_lines and report.state == "aborted":
        blocks += [Paragraph(say("Its last lines:"), "note"), Paragraph("\n".join(run.last_lines), "code")]
    if not run.has_steps:
        return blocks + form.run_form(report, None)
    blocks += plots_of(report, run)
    if best := learning.best_checkpoint(report):
        blocks.append(Paragraph(best))
    blocks += _findings(report) + time_spent.bars(report) + prediction_blocks(run) + form.run_form(report, scaled)
    return blocks + [Paragraph(say("Note: {note}.", note=without_hint(note)), "note") for note in report.warnings]


def _findings(report: RunReport) -> list[Block]:
    rows = [
        [labels.FINDINGS[finding.kind], labels.SEVERITIES[finding.severity], finding.evidence, finding.advice]
        for finding in report.findings
    ]
    columns: list[str] = [say("Finding"), say("Severity"), say("Evidence"), say("What to try")]
    blocks: list[Block] = [Heading(say("Findings"), 3), Table(columns, rows)] if rows else []
    # Of a run with no trouble, the conclusion has said this.
    if conclusion.needs_attention(report) and (unchecked := conclusion.not_checked(report)):
        blocks.append(Paragraph(unchecked, "note"))
    return blocks
