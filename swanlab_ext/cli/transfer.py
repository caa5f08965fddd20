"""`backfill` and `upload`."""

import os
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from swanlab_ext import limits
from swanlab_ext.cli import common
from swanlab_ext.cli.common import COUNT, PATH, POSITIVE
from swanlab_ext.errors import UsageError
from swanlab_ext.language import say

_STEP = common.Number(click.INT, allows_zero=True, largest=limits.STEP)
_destination_options = common.options(
    click.option("--project", "-p", metavar="P", help="SwanLab project. Default: backfill, or an uploaded run's own."),
    click.option("--workspace", "-w", metavar="W", help="SwanLab workspace. Default: yours."),
    click.option(
        "--timeout", type=POSITIVE, default=120, metavar="SECONDS", help="Stop an upload that stalls so long."
    ),
)

import_options = common.options(
    _destination_options,
    click.option("--mode", metavar="local|offline|online", help="Default: SWANLAB_MODE, else local."),
    click.option("--log-dir", type=PATH, metavar="DIR", help="The store of runs. Default: ./swanlog."),
    click.option("--name", metavar="N", help="Experiment name. Default: the job's folder or file."),
    click.option("--group", metavar="G", help="Experiment group."),
    click.option("--tag", "tags", multiple=True, metavar="T", help="Experiment tag; may be repeated."),
    click.option("--dry-run", is_flag=True, help="Show which files make which run, and write nothing."),
    click.option("--jobs", type=COUNT, default=1, metavar="N", help="Import with N processes."),
    click.option("--console/--no-console", default=None, help="Store the console log, as by default, or not."),
    click.option("--max-points", type=COUNT, metavar="N", help="Thin each series to about N points."),
    common.reading_options,
)


@click.command(cls=common.Command, epilog="/shared/jobs --project history --tz Asia/Shanghai")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@common.json_option
@import_options
def backfill(paths: tuple[Path, ...], as_json: bool, jobs: int, timeout: float, **flags: Any) -> None:
    """Replay training logs as SwanLab experiments. Safe to repeat.

    With --mode local, run folders among the paths are shown in the dashboard too.
    """
    from swanlab_ext.backfill import run_backfill
    from swanlab_ext.cli.outcome_table import print_outcomes
    from swanlab_ext.reading.all_jobs import named_by_no_run, why_no_run
    from swanlab_ext.store.plan import make_plan

    with common.clear_errors(), common.progress() as progress:
        plan = make_plan(paths, **flags)
        common.name_team_files(plan.options.files)
        result = run_backfill(list(paths), plan, jobs, timeout, progress)
    if as_json:
        common.print_json(result, ok=result.ok)
    else:
        print_outcomes(common.console(), result, plan.dry_run, common.chosen_language())
    for warning in plan.options.warnings:
        common.warn(warning)
    named_by_the_error = [] if result.runs else named_by_no_run(result.passed_over)
    common.warn_passed_over(entry for entry in result.passed_over if entry not in named_by_the_error)
    if not result.runs:
        common.warn(say("Error: {message}", message=why_no_run(list(paths), result.passed_over)), "red")
    common.warn_of_runs((run.name, warning) for run in result.runs for warning in run.warnings)
    common.warn_of_runs([(run.name, run.error) for run in result.runs if run.error], are_errors=True)
    for name in plan.options.facts_by_run:
        if not any(run.name == name for run in result.runs):
            common.warn(say("--set names the run '{name}', and there is none. `list` shows the names.", name=name))
    if any(run.run_dir for run in result.runs) and not plan.dry_run:
        folder = shlex.quote(result.log_dir)
        if plan.mode == "local":
            common.warn(say("To see them: swanlab watch {folder}", folder=folder), "")
        elif plan.mode == "offline":
            common.warn(say("To send them: swanlab-ext upload {folder}", folder=folder), "")
            if not (flags["mode"] or os.environ.get("SWANLAB_MODE")):
                why = say("The mode is offline because the dashboard is missing: pip install 'swanlab-ext[dashboard]'")
                common.warn(why, "")
    _name_projects(run.project_url for run in result.runs)
    sys.exit(0 if result.ok else 1)


@click.command(cls=common.Command, epilog="swanlog --project history")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@_destination_options
@click.option(
    "--start-step",
    type=_STEP,
    metavar="N",
    help="Send the steps from N on again, to fill a gap.",
)
@click.option("--end-step", type=_STEP, metavar="N", help="Send the steps up to and with N again.")
@common.json_option
def upload(
    folders: tuple[Path, ...], start_step: int | None, end_step: int | None, as_json: bool, **flags: Any
) -> None:
    """Send run folders to SwanLab. Exit status 0 means that every point arrived."""
    from dataclasses import asdict

    from swanlab_ext.cli.outcome_table import print_uploads
    from swanlab_ext.reading.sources.walk import refuse_address
    from swanlab_ext.store.server.transfer import Destination
    from swanlab_ext.store.server.upload import upload_folders

    with common.clear_errors(), common.progress() as progress:
        for folder in folders:
            refuse_address(folder)
        steps = range(start_step or 0, 2**63 - 1 if end_step is None else end_step + 1)
        if not steps:
            raise UsageError(say("--start-step lies after --end-step."))
        again = None if start_step is None and end_step is None else steps
        destination = Destination(flags["project"], flags["workspace"], again)
        results = upload_folders(list(folders), destination, flags["timeout"], progress)
    if as_json:
        common.print_json({"runs": [{"run_dir": folder, **asdict(sent)} for folder, sent in results.items()]})
    else:
        print_uploads(common.console(), results, common.chosen_language())
    common.warn_of_runs((folder.name, notice) for folder, sent in results.items() for notice in sent.notices)
    common.warn_of_runs([(path.name, sent.error) for path, sent in results.items() if sent.error], are_errors=True)
    _name_projects(sent.project_url for sent in results.values())
    sys.exit(int(any(sent.error for sent in results.values())))


def _name_projects(urls: Iterable[str | None]) -> None:
    for url in dict.fromkeys(filter(None, urls)):
        common.warn(say("To see them: {url}", url=url), "")
