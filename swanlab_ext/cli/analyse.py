"""`report`, `compare`, `export` and `list`."""

import math
import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from swanlab_ext.analysis.compare.rules import RULES, THRESHOLDS
from swanlab_ext.analysis.orders import ORDERS
from swanlab_ext.cli import common
from swanlab_ext.cli.common import PATH, POSITIVE
from swanlab_ext.errors import UsageError
from swanlab_ext.language import say

if TYPE_CHECKING:
    from swanlab_ext.report.document import Document

_LIMIT = common.Number(click.FLOAT, allows_zero=True, largest=math.inf)
_output_option = click.option(
    "--output", "-o", type=PATH, metavar="FILE.html|FILE.md", help="Also write a page or Markdown."
)
_steps_option = click.option("--steps", metavar="FIRST:LAST", help="Look only at these steps.")
_since_option = click.option(
    "--since", metavar="DATE|7d", help="Leave out the runs that ended before this date, or this long ago."
)
_runs_option = click.option("--run", "names", multiple=True, metavar="NAME", help="Only this run; may be repeated.")
_threshold_options = common.options(
    *(
        click.option(f"--{name.replace('_', '-')}", type=_LIMIT, metavar="X", help=f"Limit on {meaning}.")
        for name, meaning in THRESHOLDS.items()
    )
)


def _check_output(output: Path | None) -> None:
    if output and output.suffix.lower() in (".html", ".htm"):
        from swanlab_ext.report.page import require_page_libraries

        require_page_libraries()
    elif output and output.suffix.lower() != ".md":
        raise UsageError(say("{file} is neither .html nor .md. Its ending chooses the format.", file=output))


def _deliver(
    whole: "Document", brief: "Document", result: object, output: Path | None, as_json: bool, language: str
) -> None:
    from swanlab_ext import answers
    from swanlab_ext.report.terminal import print_document

    if output:
        from swanlab_ext.report.markdown import render_markdown
        from swanlab_ext.report.page import render_page

        content = (render_markdown if output.suffix.lower() == ".md" else render_page)(whole, language)
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(content, encoding="utf-8")
    if as_json:
        common.print_json(answers.as_json(result))
    else:
        print_document(common.console(), brief, language)
    if output:
        common.warn(say("Wrote {file}", file=output), "")


@click.command(cls=common.Command, epilog="/shared/jobs/sft -o report.html")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@_output_option
@common.json_option
@common.language_option
@_steps_option
@click.option("--target-throughput", "target", type=POSITIVE, metavar="X", help="The goal, in tokens/s per device.")
@click.option("--target-source", metavar="TEXT", help="Where the goal comes from.")
@click.option("--baseline", type=PATH, metavar="PATH", help="A run to measure against.")
@click.option("--peak-tflops", type=POSITIVE, metavar="X", help="One device's peak TFLOP/s, for MFU.")
@click.option("--scenario", "scenarios", multiple=True, metavar="TEXT", help="An issue scenario that logs can't show.")
@_since_option
@_runs_option
@common.reading_options
def report(
    paths: tuple[Path, ...], output: Path | None, as_json: bool, language: str, baseline: Path | None, **flags: Any
) -> None:
    """Say how runs performed. Takes logs, stores or run folders."""
    from swanlab_ext import answers
    from swanlab_ext.analysis.assessment import Goals
    from swanlab_ext.report.brief import brief_document

    with common.clear_errors():
        _check_output(output)
        goals = Goals(**common.taken(Goals, flags))
        with common.loading(flags) as loader:
            assessment = answers.report(loader, list(paths), goals, baseline, **flags)
        brief = brief_document(assessment)
        whole = brief
        if output and assessment.runs:
            from swanlab_ext.report.full import report_document

            whole = report_document(assessment)
        _deliver(whole, brief, assessment, output, as_json, language)
    has_trained = any(one.run.has_steps for one in assessment.runs)
    sys.exit(int(not has_trained or any(entry.failure for entry in loader.passed_over)))


@click.command(cls=common.Command, epilog="gpu/train.log npu/train.log -o compare.html")
@click.argument("baseline", type=PATH)
@click.argument("candidate", type=PATH)
@_output_option
@common.json_option
@common.language_option
@_steps_option
@click.option("--rule", type=click.Choice(list(RULES)), help="The pass rule. Default: mindspore, or reward for RL.")
@click.option("--metric", metavar="KEY", help="The series to compare. Default: train/loss, or train/reward for RL.")
@_threshold_options
@click.option("--baseline-run", metavar="NAME", help="Which run, if BASELINE holds several.")
@click.option("--candidate-run", metavar="NAME", help="Which run, if CANDIDATE holds several.")
@common.reading_options
def compare(baseline: Path, candidate: Path, output: Path | None, as_json: bool, language: str, **flags: Any) -> None:
    """Check that two runs agree. Relative limits are fractions. Exit status: 0 pass, 1 fail, 2 unusable input."""
    from swanlab_ext.analysis.compare import alignment
    from swanlab_ext.report.comparison import comparison_document

    named_paths = [(baseline, flags.pop("baseline_run")), (candidate, flags.pop("candidate_run"))]
    with common.clear_errors(status=2):
        _check_output(output)
        with common.loading(flags) as loader:
            one, other = loader.load_each(named_paths, flags.pop("steps"))
        result = alignment.compare(one, other, **flags)
        whole, brief = (comparison_document(result, one, other, with_hints=hints) for hints in (False, True))
        _deliver(whole, brief, result, output, as_json, language)
    sys.exit(0 if result.verdict == "pass" else 1)


@click.command(cls=common.Command, epilog="/shared/jobs/sft -o sft.csv")
@click.argument("path", type=PATH)
@click.option("--output", "-o", type=PATH, metavar="FILE.csv", help="Default: standard output.")
@click.option("--run", "name", metavar="NAME", help="Which run, if PATH holds several.")
@common.reading_options
def export(path: Path, output: Path | None, name: str | None, **reading: Any) -> None:
    """Write a run as CSV, one row a step."""
    from swanlab_ext.report.spreadsheet import open_csv, write_csv

    with common.clear_errors():
        with common.loading(reading) as loader:
            (run,) = loader.load_each([(path, name)])
        for notice in run.notices:
            common.warn(say("{name}: {notice}.", name=run.name, notice=notice))
        if output is None:
            write_csv(run, sys.stdout)
        elif output.exists() and any(file.exists() and output.samefile(file) for file in run.files):
            raise UsageError(say("{file} is one of the run's own files. Choose another name.", file=output))
        else:
            with open_csv(output, run.series) as file:
                write_csv(run, file)


@click.command("list", common.Command, epilog="/shared/jobs --since 7d --sort eval")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option(
    "--sort",
    type=click.Choice(list(ORDERS)),
    default="date",
    metavar="BY",
    help="date (default), name, eval, throughput, samples, loss, reward, steps or devices. Best or newest first.",
)
@_since_option
@_runs_option
@click.option("--output", "-o", type=PATH, metavar="FILE.csv", help="Also write the table as CSV.")
@common.json_option
@common.language_option
@common.reading_options
def list_runs(paths: tuple[Path, ...], output: Path | None, as_json: bool, language: str, **flags: Any) -> None:
    """Show one row for each run or failed job, and what they cost. Takes logs, stores or run folders."""
    from swanlab_ext import answers
    from swanlab_ext.analysis.listing import Row
    from swanlab_ext.report.run_table import listing_document
    from swanlab_ext.report.spreadsheet import write_rows
    from swanlab_ext.report.terminal import print_document

    with common.clear_errors():
        if output and output.suffix.lower() != ".csv":
            raise UsageError(say("list writes CSV, and {file} does not end in .csv. Choose another name.", file=output))
        with common.loading(flags) as loader:
            listing = answers.listing(loader, list(paths), **flags)
        if output:
            write_rows([field.name for field in fields(Row)], list(map(asdict, listing.runs)), output)
        if as_json:
            common.print_json(listing)
        else:
            print_document(common.console(), listing_document(listing, flags["sort"]), language)
    common.warn_of_runs(loader.kept_apart)
    if output:
        common.warn(say("Wrote {file}", file=output), "")
    sys.exit(int(any(entry.failure for entry in loader.passed_over)))
