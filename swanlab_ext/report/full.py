"""The whole report, for a page or Markdown. It speaks of no flags: its reader may never have seen the command."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import Assessment, RunReport
from swanlab_ext.analysis.figures.evaluation import NAMES
from swanlab_ext.analysis.figures.performance import MFU
from swanlab_ext.analysis.figures.scaling import Linearity
from swanlab_ext.analysis.listing import Row, Totals
from swanlab_ext.language import COMMA, SEMICOLON, SPACE, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.model.notices import duration, without_hint
from swanlab_ext.report import conclusion, death, form, learning, plots, time_spent
from swanlab_ext.report.document import (
    Block,
    Document,
    Heading,
    Paragraph,
    Plot,
    Table,
    Tiles,
    number,
    on_the_logs_clock,
)
from swanlab_ext.report.overview import Overview, all_settings
from swanlab_ext.report.predictions import prediction_blocks
from swanlab_ext.report.run_table import failure_table, shown_hours

_FEW_RUNS = 10


def report_document(assessment: Assessment) -> Document:
    overview, runs = Overview(assessment), [report.run for report in assessment.runs]
    linearity = {row.name: row for row in assessment.linearity}
    pages = [Document(report.name, _one_run(report, linearity.get(report.name))) for report in overview.reports]
    if len(runs) == 1:
        return Document(pages[0].title, [*pages[0].blocks, all_settings(assessment)])
    blocks: list[Block] = [overview.verdict(), _key_figures_of_all(overview.totals, overview.rows)]
    blocks += [failure_table(overview.totals)] if overview.totals.by_failure else []
    blocks.append(overview.table())
    trained = [run for run in runs if run.has_steps]
    folds = [overview.differences(), overview.linearity()]
    are_few = len(trained) <= _FEW_RUNS
    blocks += [*plots.together(trained), *(block for fold in folds for block in fold.opened())] if are_few else folds
    in_markdown = len(runs) if are_few else len(overview.troubled)
    return Document(say("Training report"), [*blocks, all_settings(assessment)], pages, in_markdown)


def _one_run(report: RunReport, scaled: Linearity | None) -> list[Block]:
    run = report.run
    blocks: list[Block] = [*conclusion.opening(report), *conclusion.what_to_do(report)]
    ending: list[Block] = [*death.last_output(report)]
    if report.failure:
        ending = [Heading(say("The failure"), 3), *death.failure_blocks(report.failure, report.time_zone)]
    if not run.has_steps:
        return blocks + ending + form.run_form(report, None)
    main, *others = plots.plots_of(report)
    if window := conclusion.window(report):
        blocks.append(Paragraph(window))
    learned = [*learning.sentences(report), learning.best_checkpoint(report)]
    blocks += [_key_figures(report), main, Paragraph(joined(SPACE, learned)), *ending, *_findings(report)]
    blocks += [*others, Heading(say("Where the time went"), 3), Paragraph(conclusion.when(report))]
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


def _key_figures(report: RunReport) -> Tiles:
    """A figure that is not known has no tile."""
    run, row, speed = report.run, report.summary.row, report.throughput
    tiles = Tiles()
    if curve := report.convergence:
        is_rl = curve.metric == metrics.REWARD
        name, last = (say("Last reward"), row.last_reward) if is_rl else (say("Last loss"), row.last_loss)
        start = say("from {start}", start=number(curve.first_value)) if curve.first_step < curve.last_step else ""
        tiles.add(name, number(last), start)
    if key := row.best_eval_metric:
        where = joined(COMMA, [NAMES.get(key, key), say("step {step:,}", step=row.best_eval_step)])
        tiles.add(say("Best evaluation"), number(row.best_eval), where)
    total = run.fact("total_steps")
    planned = say("of {total:,}", total=total) if isinstance(total, int) and total else ""
    tiles.add(say("Rows") if run.fact(NUMBERED_ROWS) else say("Steps"), f"{report.last_step:,}", planned)
    if rate := speed.tokens_per_s_per_device:
        tiles.add(say("Throughput"), "\u2264" * speed.upper_bound + number(rate), labels.UNITS["tokens/s/device"])
    elif rate := speed.samples_per_s or speed.overall_samples_per_s:
        tiles.add(say("Throughput"), number(rate), "samples/s")
    if speed.step_time_s:
        tiles.add(say("Step time"), duration(speed.step_time_s))
    if mfu := report.mfu:
        peak = say("of {peak:g} TFLOP/s", peak=report.peak_tflops) if report.peak_tflops else say("as logged")
        tiles.add(MFU, f"{mfu:.1f}%", peak)
    if row.duration_s:
        tiles.add(say("Duration"), duration(row.duration_s), "" if run.clock == "logged" else say("estimated"))
    if row.device_hours is not None:
        lost = row.lost_device_hours and say("{hours} lost", hours=shown_hours(row.lost_device_hours))
        devices = say("{name}: {value}", name=say("Devices"), value=f"{row.devices:,}")
        tiles.add(say("Device-hours"), shown_hours(row.device_hours), joined(SEMICOLON, [lost or None, devices]))
    return tiles


def _key_figures_of_all(totals: Totals, rows: list[Row]) -> Tiles:
    tiles = Tiles()
    days = sorted(on_the_logs_clock(row.started_at, row.time_zone).date() for row in rows if row.started_at)
    tiles.add(say("Runs"), f"{totals.runs:,}", " \u2013 ".join(dict.fromkeys(map(str, days[:1] + days[-1:]))))
    tiles.add(say("Crashed"), f"{sum(row.state == 'crashed' for row in rows):,}")
    for name, hours, left_out in (
        (say("Device-hours"), totals.device_hours, totals.runs_without_device_hours),
        (say("Lost device-hours"), totals.lost_device_hours, totals.runs_without_lost_device_hours),
    ):
        known = say("known for {count:,} of {all:,} runs", count=totals.runs - left_out, all=totals.runs)
        tiles.add(name, say("unknown") if hours is None else shown_hours(hours), known if left_out else "")
    return tiles
