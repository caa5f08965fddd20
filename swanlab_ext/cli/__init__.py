"""The `swanlab-ext` command. Each subcommand imports its work when it runs, so that `--help` is instant.

`transfer` has `backfill` and `upload`, `analyse` the commands that only read, and `follow` and `run` their own.
`common` has the flags and the output that they share. `outcome_table` and `follow_table` print their results.
"""

import atexit
import gc
import os

import click

from swanlab_ext._version import __version__
from swanlab_ext.cli.analyse import compare, export, list_runs, report
from swanlab_ext.cli.follow import follow
from swanlab_ext.cli.run import run
from swanlab_ext.cli.transfer import backfill, upload


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="swanlab-ext")
@click.pass_context
def main(context: click.Context) -> None:
    """Put training runs into SwanLab, and say how they performed."""
    if context.invoked_subcommand != "run":  # which hands its environment to the job
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # else NumPy starts a busy thread on each core
    if context.invoked_subcommand != "follow":  # which runs for weeks, and must free memory as it goes
        gc.set_threshold(100_000)  # at Python's 700, the searches for cycles take a tenth of the start
    atexit.register(gc.freeze)  # spares the last searches for cycles, a tenth of a short command's time


for _command in (run, backfill, follow, upload, list_runs, report, compare, export):
    main.add_command(_command)
