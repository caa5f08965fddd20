"""`list`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from swanlab_ext.cli import common
from swanlab_ext.cli.common import PATH
from swanlab_ext.errors import UsageError

# Each order's field, and whether its largest value is the best or newest.
_ORDERS = {
    "date": ("started_at", True),
    "name": ("name", False),
    "throughput": ("tokens_per_s_per_device", True),
    "samples": ("samples_per_s", True),
    "loss": ("last_loss", False),
    "reward": ("last_reward", True),
    "steps": ("last_step", True),
    "devices": ("devices", True),
}
_ORDERS |= {order[0]: order for order in _ORDERS.values()}


@click.command("list")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option(
    "--sort",
    type=click.Choice(list(_ORDERS)),
    default="date",
    metavar="BY",
    help="date (default), name, throughput, samples, loss, reward, steps or devices. The best or newest comes first.",
)
@click.option("--output", "-o", type=PATH, metavar="FILE.csv", help="Also write the table as CSV.")
@common.json_option
@common.language_option
@common.reading_options
def list_runs(
    paths: tuple[Path, ...], sort: str, output: Path | None, as_json: bool, language: str, **reading: Any
) -> None:
    """Show one row for each run or failed job. Takes log folders or SwanLab run folders."""
    from swanlab_ext.analysis import listing
    from swanlab_ext.report.run_table import run_table
    from swanlab_ext.report.spreadsheet import write_rows
    from swanlab_ext.report.terminal import print_table

    with common.clear_errors():
        if output and output.suffix.lower() != ".csv":
            raise UsageError(f"list writes CSV, and {output} does not end in .csv. Choose another name.")
        loaded = common.load(list(paths), reading, with_failed_jobs=True)
        rows = list(map(listing.assessed_row, loaded.runs))
        rows = listing.in_order([*rows, *map(listing.row_of_failed_job, loaded.failed_jobs)], *_ORDERS[sort])
        if output:
            write_rows(list(map(asdict, rows)), output)
        if as_json:
            common.print_json({"runs": list(map(asdict, rows))})
        else:
            print_table(common.console(), run_table(rows), language)
    if output:
        common.warn(f"Wrote {output}", "")
    sys.exit(int(any(entry.failure for entry in loaded.passed_over)))
