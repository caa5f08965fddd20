"""What SwanLab shows of a run before it is opened: the `summary/` entries of its config, its description and its tags.

They are config entries because a server lets us change nothing else later: no point, no description and no tag.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from swanlab_ext import limits
from swanlab_ext.analysis.assessment import Goals, RunReport, report_on
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.listing import RunSummary, row_of_run
from swanlab_ext.errors import ignoring_errors
from swanlab_ext.formats import framework_name
from swanlab_ext.language import SPACE, joined
from swanlab_ext.model.run import Run
from swanlab_ext.report import conclusion, death

PREFIX = "summary/"
VERDICT = "summary/verdict"
BEST_EVAL = "summary/best_eval"
DURATION = "summary/duration_s"
CONCLUSION = "summary/conclusion"
TAGS = "summary/tags"
_SIGNIFICANT_DIGITS = 4


def summarise(run: Run, checkpoints_on_disk: Mapping[int, str] | None = None) -> tuple[RunSummary, dict[str, Any]]:
    """Return the run's summary for `list`, and its config entries. A run is judged only once it has ended.

    Unknown entries are None, and not left out, because a table takes the order of its columns from its first run.
    """
    subject, report = Subject(run), None
    with ignoring_errors():  # a fault in a rule must not keep a run from being stored
        if run.state != "running" and (run.has_steps or run.failure):
            report = report_on(subject, Goals(), checkpoints_on_disk or {})
    summary = report.summary if report else RunSummary(row_of_run(subject), None, 0, None)
    row = summary.row
    serious = [finding.kind for finding in report.findings if finding.severity != "info"] if report else []
    fault = row.failure if report and conclusion.has_fault(report) else None
    entries = {
        VERDICT: report and _verdict(report),
        "summary/finding": fault or row.worst_finding or row.failure,
        BEST_EVAL: _rounded(row.best_eval),
        "summary/last_loss": _rounded(row.last_loss),
        "summary/last_reward": _rounded(row.last_reward),
        "summary/tokens_per_s_per_device": _rounded(row.tokens_per_s_per_device),
        "summary/samples_per_s": _rounded(row.samples_per_s),
        DURATION: _rounded(report.time_budget.wall_s if report else None),
        CONCLUSION: report and _conclusion(report),
        TAGS: fitting_tags([framework_name(row.framework), row.model, row.failure, *serious]),
    }
    return summary, entries


def fitting_tags(tags: Iterable[str | None]) -> list[str]:
    """Return each tag once, as many and as long as SwanLab takes them."""
    return list(dict.fromkeys(tag[: limits.TAG_CHARS] for tag in tags if tag))[: limits.TAGS]


def _verdict(report: RunReport) -> Literal["ok", "attention", "failed", "stopped"]:
    if report.state == "crashed" or conclusion.has_fault(report):
        return "failed"
    if conclusion.serious_findings(report):
        return "attention"
    return "ok" if report.state == "finished" else "stopped"


def _conclusion(report: RunReport) -> str:
    """The advice comes last, because it may be long, and the local dashboard shows two lines."""
    resuming = death.resuming(report) if report.run.has_steps else None
    sentences = [conclusion.ending(report).text, resuming, conclusion.first_thing(report, is_brief=True)]
    return str(joined(SPACE, sentences))


def _rounded(value: float | None) -> float | None:
    """Keep four significant digits, and all digits before the point."""
    if value is None:
        return None
    return round(value, 0) if abs(value) >= 10**_SIGNIFICANT_DIGITS else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
