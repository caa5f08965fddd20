"""The whole report, for a page or Markdown. It speaks of no flags: its reader may never have seen the command."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import Assessment, RunReport
from swanlab_ext.analysis.figures.scaling import Linearity
from swanlab_ext.analysis.listing import Row
from swanlab_ext.language import SPACE, joined, say
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.model.notices import without_hint
from swanlab_ext.model.run import Run
from swanlab_ext.report import conclusion, death, form, learning, plots, tiles, time_spent
from swanlab_ext.report.document import Block, Document, Heading, Paragraph, Plot, Table
from swanlab_ext.report.overview import Overview, all_settings
from swanlab_ext.report.predictions import prediction_blocks
from swanlab_ext.report.run_table import failure_table

_FEW_RUNS = 10


def report_document(assessment: Assessment, runs: list[Run]) -> Document:
    overview = Overview(assessment, runs)
    linearity = {row.name: row for row in assessment.linearity}
    pages = [
        Document(run.name, _one_run(overview.reports[run], run, row, linearity.get(run.name)))
        for run, row in overview.rows.items()
    ]
    if len(runs) == 1:
        return Document(pages[0].title, [*pages[0].blocks, all_settings(assessment)])
    blocks: list[Block] = [overview.verdict(), tiles.of_all_runs(overview.totals, list(overview.rows.values()))]
    blocks += [failure_table(overview.totals)] if overview.totals.by_failure else []
    blocks.append(overview.table())
    trained = [run for run in runs if run.has_steps]
    folds = [overview.differences(), overview.linearity()]
    are_few = len(trained) <= _FEW_RUNS
    blocks += [*plots.together(trained), *(block for fold in folds for block in fold.opened())] if are_few else folds
    in_markdown = len(runs) if are_few else len(overview.troubled)
    return Document(say("Training report"), [*blocks, all_settings(assessment)], pages, in_markdown)


def _one_run(report: RunReport, run: Run, row: Row, scaled: Linearity | None) -> list[Block]:
    blocks: list[Block] = [*conclusion.opening(report, run), *conclusion.what_to_do(report, run)]
    ending: list[Block] = [*death.last_output(report, run)]
    if report.failure:
        ending = [Heading(say("The failure"), 3), *death.failure_blocks(report.failure, report.time_zone)]
    if not run.has_steps:
        return blocks + ending + form.run_form(report, None)
    main, *others = plots.plots_of(report, run)
    if window := conclusion.window(report, run):
        blocks.append(Paragraph(window))
    learned = [*learning.sentences(report, run), learning.best_checkpoint(report)]
    blocks += [tiles.of_one_run(report, run, row), main, Paragraph(joined(SPACE, learned)), *ending, *_findings(report)]
    blocks += [*others, Heading(say("Where the time went"), 3), Paragraph(conclusion.when(report, run))]
    blocks += time_spent.bars(report) + prediction_blocks(run) + form.run_form(report, scaled)
    blocks += [Paragraph(say("Note: {note}.", note=without_hint(note)), "note") for note in report.warnings]
    for block in blocks if run.fact(NUMBERED_ROWS) else ():
        if isinstance(block, Plot):
            block.axis = say("row of the log (its steps are not known)")
    return blocks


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
