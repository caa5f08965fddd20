"""The tables that `backfill` and `upload` end with."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from swanlab_ext.analysis.findings.finding import step_range
from swanlab_ext.analysis.labels import STATES
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.notices import by_kind
from swanlab_ext.report.document import Table, printable
from swanlab_ext.report.run_table import SAMPLES, TOKENS, last_value, speed_cells, table_of
from swanlab_ext.report.terminal import print_table, print_text
from swanlab_ext.store.outcome import TRACKED, UP_TO_DATE, BackfillResult, RunOutcome

if TYPE_CHECKING:
    from swanlab_ext.store.server.transfer import Uploaded

_FILES_LISTED = 10
_ALIKE_LISTED = 3
_STATUSES = {
    "would import": say("would import"),
    "imported": say("imported"),
    "extended": say("extended"),
    "replaced": say("replaced"),
    "updated": say("updated"),
    UP_TO_DATE: say("up to date"),
    TRACKED: say("tracked"),
    "uploaded": say("uploaded"),
    "failed": say("failed"),
}
_UPLOADS = {"uploaded": say("uploaded"), UP_TO_DATE: say("upload up to date"), "failed": say("upload failed")}


def print_outcomes(console: Console, result: BackfillResult, with_files: bool, language: str) -> None:
    """Print a row for each run. `with_files` adds which files made which run, and why others made none."""

    def print_line(line: str, indent: str = "", style: str = "") -> None:
        print_text(console, indent + printable(line, language), style, language)

    if result.runs:
        spare: list[str] = [say("Warnings"), SAMPLES, say("Format"), TOKENS, say("Loss or reward")]
        print_table(console, table_of(list(map(_row, result.runs)), spare), language)
    if not with_files:
        return
    for run in result.runs:
        console.print()
        print_line(run.name, style="bold")
        if run.given:
            print_line(say("With: {flags}", flags=_flags_of(run.given)), "  ")
        for file in run.files[:_FILES_LISTED]:
            print_line(file, "  ")
        if len(run.files) > _FILES_LISTED:
            print_line(say("and {count:,} more; --json lists all", count=len(run.files) - _FILES_LISTED), "  ")
    if result.passed_over:
        console.print()
        print_line(say("Left out"), style="bold")
    for alike in by_kind(result.passed_over, lambda entry: entry.reason):
        for entry in alike[:_ALIKE_LISTED]:
            print_line(say("{name}: {message}", name=str(entry.path), message=entry.reason), "  ")
        if (more := len(alike) - _ALIKE_LISTED) > 0:
            print_line(say("and {count:,} more of this kind; --json lists all", count=more), "  ")


def print_uploads(console: Console, results: Mapping[Path, "Uploaded"], language: str) -> None:
    rows = [[folder.name, _STATUSES[sent.status], f"{sent.points:,}"] for folder, sent in results.items()]
    print_table(console, Table([say("Run folder"), say("Upload"), say("Points sent")], rows), language)


def _flags_of(given: dict[str, Any]) -> str:
    """Return what was said of a run, under the team file's keys."""
    flat = {key: value for key, value in (given | given.get("set", {})).items() if key not in ("set", "file_tags")}
    if "file_tags" in given:
        flat["tags"] = given["file_tags"] + given.get("tags", [])
    shown = {key: " ".join(value) if isinstance(value, list) else value for key, value in flat.items()}
    return joined(COMMA, [f"{key}={value}" for key, value in shown.items()])


def _row(run: RunOutcome) -> dict[str, str | None]:
    upload = _UPLOADS[run.upload] if run.upload and run.upload != run.status else None
    return {
        say("Name"): run.name,
        say("Format"): run.format,
        say("Steps"): step_range(run.first_step, run.last_step),
        say("Loss or reward"): last_value(run.last_loss, run.last_reward),
        **speed_cells(run.tokens_per_s_per_device, run.samples_per_s),
        say("State"): STATES[run.state],
        say("Warnings"): str(len(run.warnings) or ""),
        say("Result"): joined(COMMA, [_STATUSES[run.status], upload]),
    }
