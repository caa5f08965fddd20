"""The report for a terminal: a run on one screen, and many runs as a table."""

import re

from swanlab_ext.analysis.assessment import Assessment, RunReport
from swanlab_ext.language import COMMA, SEMICOLON, joined, plural, say
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.run import Run
from swanlab_ext.report import conclusion, full
from swanlab_ext.report.document import Block, Document, Heading, Paragraph, number
from swanlab_ext.report.form import value_of

_MOST_RUNS_IN_DETAIL = 3
_MOST_TROUBLED = 20
_MOST_LINES, _LONGEST_LINE = 3, 150
_MOST_FINDINGS = _MOST_NOTES = 2
_FIGURES = ("Samples", "Overall throughput", "Peak memory", "Compute")


def brief_document(assessment: Assessment, runs: list[Run]) -> Document:
    pairs, blocks = list(zip(assessment.runs, runs, strict=True)), list[Block]()
    total = len(runs) + len(assessment.failed_jobs)
    if total > 1:
        blocks += full.overview(assessment, runs) + full.linearity_blocks(assessment)
    if total <= _MOST_RUNS_IN_DETAIL:
        sections = [_one_run(report, run) for report, run in pairs]
    else:
        sections = [_trouble(report, run) for report, run in pairs if conclusion.needs_attention(report)]
    for job in assessment.failed_jobs:
        sections.append([Heading(job.name), *full.failed_job_blocks(job.failure), *_failure(job.failure)])
    blocks += [block for section in sections[:_MOST_TROUBLED] for block in section]
    if len(sections) > _MOST_TROUBLED:
        blocks.append(Paragraph(say("{count:,} more need attention.", count=len(sections) - _MOST_TROUBLED), "warn"))
    hint = say("For plots and the whole form, add -o report.html or -o report.md.")
    return Document(say("Training report"), [*blocks, Paragraph(hint, "note")])


def _trouble(report: RunReport, run: Run) -> list[Block]:
    what = _failure(report.failure, 1) if report.failure else [Paragraph(conclusion.first_thing(report))]
    return [Heading(report.name), conclusion.ending(report, run), *what]


def _failure(failure: Failure, most: int = _MOST_LINES) -> list[Block]:
    lines = [line[:_LONGEST_LINE] + "..." * (len(line) > _LONGEST_LINE) for line in failure.message.splitlines()[:most]]
    place = joined(COMMA, [full.place_of(failure), failure.time and conclusion.shown_time(failure.time)])
    return [Paragraph("\n".join(lines), "code"), *[Paragraph(place, "note")] * bool(place)]


def _one_run(report: RunReport, run: Run) -> list[Block]:
    ending, facts, first = conclusion.conclusion(report, run)
    blocks: list[Block] = [Heading(report.name), ending, *(_failure(report.failure) if report.failure else []), facts]
    known = [figure for figure in report.figures if figure.value is not None and figure.name in _FIGURES]
    figures = [say("{name}: {value}", name=figure.name, value=value_of(figure)) for figure in known]
    for goal in (goal for goal in report.objectives if goal.gap is not None):
        against = say("{gap:+.1%} against {goal} {unit}", gap=goal.gap, goal=number(goal.goal), unit=goal.unit)
        figures.append(say("{name}: {value}", name=goal.kind, value=against))
    blocks += [Paragraph(text) for text in (joined(SEMICOLON, figures), full.best_checkpoint(report)) if text]
    leading = [] if report.failure else conclusion.serious_findings(report)[:1]
    others = [finding for finding in report.findings if finding not in leading]
    shown = 1 if report.failure else _MOST_FINDINGS
    blocks += [first, *(Paragraph(say("Also: {finding}.", finding=conclusion.described(f))) for f in others[:shown])]
    blocks += [Paragraph(say("Note: {note}.", note=note), "note") for note in report.warnings[:_MOST_NOTES]]
    if left_out := len(others[shown:]) + len(report.warnings[_MOST_NOTES:]):
        more = plural(
            left_out,
            "The full report has 1 more finding or note.",
            "The full report has {count:,} more findings and notes.",
        )
        blocks.append(Paragraph(more, "note"))
    flags = dict.fromkeys(
        flag for f in report.figures if f.value is None for flag in re.findall(r"--[a-z-]+", f.formula)
    )
    said = " ".join(["--set", *report.warnings[:_MOST_NOTES]])
    if wanted := ", ".join(flag for flag in flags if flag not in said):
        blocks.append(Paragraph(say("For more figures, give {flags}.", flags=wanted), "note"))
    return blocks
