"""The report for a terminal: a run on one screen, and many runs as a table."""

from swanlab_ext.analysis.assessment import OBJECTIVES, Assessment, RunReport
from swanlab_ext.analysis.figures.performance import BRIEF_FIGURES
from swanlab_ext.analysis.labels import amount
from swanlab_ext.failures.wording import shortened
from swanlab_ext.language import COMMA, SEMICOLON, has_code, joined, plural, say
from swanlab_ext.model.facts import FLAGS
from swanlab_ext.model.notices import CANNOT_COMPUTE
from swanlab_ext.report import conclusion, death, learning
from swanlab_ext.report.document import Block, Document, Heading, Paragraph, number, shown_time
from swanlab_ext.report.overview import Overview
from swanlab_ext.report.run_table import cost_in_words

_MOST_RUNS_IN_DETAIL = 3
_MOST_TROUBLED = 20
_MOST_FINDINGS = 2
_MOST_NOTES = 2
_ERROR_LINES = 3
_ERROR_LINE_CHARS = 150


def brief_document(assessment: Assessment) -> Document:
    runs = [report.run for report in assessment.runs]
    if not runs:
        return Document("", [Paragraph(say("Every run ended before that time."))])
    blocks: list[Block] = []
    if len(runs) > 1:
        overview = Overview(assessment)
        blocks += [overview.verdict(), overview.table(), Paragraph(cost_in_words(overview.totals))]
        blocks += overview.linearity().opened()
        blocks += overview.differences().opened() if sum(run.has_steps for run in runs) <= _MOST_TROUBLED else []
    is_detailed = len(runs) <= _MOST_RUNS_IN_DETAIL
    sections = [
        _section(report, is_detailed and report.run.has_steps)
        for report in assessment.runs
        if is_detailed or conclusion.needs_attention(report)
    ]
    blocks += [block for section in sections[:_MOST_TROUBLED] for block in section]
    if len(sections) > _MOST_TROUBLED:
        blocks.append(Paragraph(say("{count:,} more need attention.", count=len(sections) - _MOST_TROUBLED), "warn"))
    hint = say("For plots and the whole form, add -o report.html or -o report.md.")
    return Document(say("Training report"), [*blocks, Paragraph(hint, "note")])


def _section(report: RunReport, with_figures: bool) -> list[Block]:
    """Say how a run went. Of one among many, or one that has no steps, say only what is wrong."""
    blocks: list[Block] = [Heading(report.name), *conclusion.opening(report)]
    if failure := report.failure:
        most_lines = _ERROR_LINES if with_figures or not report.run.has_steps else 1
        blocks.append(Paragraph("\n".join(shortened(failure.message, most_lines, _ERROR_LINE_CHARS)), "code"))
        time = failure.time and shown_time(failure.time, report.time_zone)
        if place := joined(COMMA, [death.place_of(failure), time]):
            blocks.append(Paragraph(place, "note"))
    elif with_figures:
        blocks += death.last_output(report, _ERROR_LINE_CHARS)
    if not with_figures:
        return [*blocks, *conclusion.what_to_do(report)]
    blocks.append(conclusion.facts(report))
    blocks += [Paragraph(text) for text in (_figures(report), learning.best_checkpoint(report)) if text]
    return [*blocks, *conclusion.what_to_do(report), *_the_rest(report), *_wanted_flags(report)]


def _figures(report: RunReport) -> str:
    known = [figure for figure in report.figures if figure.value is not None and figure.name in BRIEF_FIGURES]
    figures = [
        say("{name}: {value}", name=figure.name, value=amount(number(figure.value), figure.unit)) for figure in known
    ]
    for goal in report.objectives:
        if goal.gap is not None and goal.kind != "baseline":  # the opening has that one
            against = say("{now} against {goal}", now=f"{goal.gap:+.1%}", goal=amount(number(goal.goal), goal.unit))
            figures.append(say("{name}: {value}", name=OBJECTIVES[goal.kind], value=against))
    return joined(SEMICOLON, figures)


def _the_rest(report: RunReport) -> list[Block]:
    """Give the first few of the other findings and of the notes, and count what is left."""
    leading = [] if conclusion.has_fault(report) else conclusion.serious_findings(report)[:1]
    others = [finding for finding in conclusion.leading_findings(report) if finding not in leading]
    shown = 1 if report.failure else _MOST_FINDINGS
    blocks: list[Block] = [
        Paragraph(say("Also: {finding}.", finding=conclusion.described(finding))) for finding in others[:shown]
    ]
    blocks += [Paragraph(say("Note: {note}.", note=note), "note") for note in report.warnings[:_MOST_NOTES]]
    if left_out := len(others[shown:]) + len(report.warnings[_MOST_NOTES:]):
        more = plural(
            left_out,
            "The full report has 1 more finding or note.",
            "The full report has {count:,} more findings and notes.",
        )
        blocks.append(Paragraph(more, "note"))
    return blocks


def _wanted_flags(report: RunReport) -> list[Block]:
    """Name the flags that would give more figures, unless a note has named them."""
    flags = dict.fromkeys(flag for figure in report.figures for flag in figure.flags)
    if any(has_code(note, CANNOT_COMPUTE) for note in report.warnings[:_MOST_NOTES]):
        flags = {flag: None for flag in flags if flag not in FLAGS.values()}
    return [Paragraph(say("For more figures, give {flags}.", flags=joined(COMMA, flags)), "note")] if flags else []
