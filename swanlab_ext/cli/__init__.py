"""The `swanlab-ext` command. Each subcommand imports its work when it runs, so that `--help` is instant.

`transfer` has `backfill` and `upload`, `analyse` the commands that only read, and `follow` and `run` their own.
`common` has the flags and the output that they share. `outcome_table` and `follow_table` print their results.
"""

import click

from swanlab_ext._version import __version__
from swanlab_ext.cli.analyse import compare, export, list_runs, report
from swanlab_ext.cli.follow import follow
from swanlab_ext.cli.run import run
from swanlab_ext.cli.transfer import backfill, upload


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="swanlab-ext")
def main() -> None:
    """Put training runs into SwanLab, and say how they performed."""


for _command in (run, backfill, follow, upload, list_runs, report, compare, export):
    main.add_command(_command)
