"""`run`: set the environment that turns tracking on, and become the command."""

import os
import signal
import sys
from typing import Any

import click

from swanlab_ext.cli.common import COUNT, POSITIVE, Command, warn
from swanlab_ext.cli.follow import alert_options, leave_watcher
from swanlab_ext.errors import ignoring_errors, show_traceback
from swanlab_ext.language import say

_NOT_FOUND = 127  # a shell's exit statuses
_CANNOT_EXECUTE = 126


@click.command(
    cls=Command,
    epilog="--mode offline -- llamafactory-cli train qwen.yaml",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--project", "-p", metavar="P", help="SwanLab project.")
@click.option("--workspace", "-w", metavar="W", help="SwanLab workspace. Default: yours.")
@click.option("--name", metavar="N", help="Experiment name. Default: the Trainer's run_name or output folder.")
@click.option(
    "--mode",
    type=click.Choice(["online", "offline", "local", "disabled"]),
    help="Default: online with a login, else offline.",
)
@click.option("--log-dir", type=os.path.abspath, metavar="DIR", help="The store of runs. Default: ./swanlog.")
@click.option("--group", metavar="G", help="Experiment group.")
@click.option("--tag", "tags", multiple=True, metavar="T", help="Experiment tag; may be repeated.")
@click.option(
    "--peak-tflops", type=POSITIVE, metavar="X", help="One device's peak TFLOP/s, for MFU. Default: by its name."
)
@click.option("--predictions", type=COUNT, metavar="N", help="Log the model's answers to N rows of its data.")
@alert_options
def run(command: tuple[str, ...], **arguments: Any) -> None:
    """Run a training command, and track each Trainer in it. No code needs to change."""
    from swanlab_ext.integration.automatic.autolog import variables_for_children

    _warn_if_no_login(arguments["mode"])
    variables = os.environ | leave_watcher(command, arguments)  # this takes the flags for alerts out of `arguments`
    variables |= variables_for_children({name: value for name, value in arguments.items() if value})
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores them, and the command would inherit that
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        show_traceback(error)
        warn(
            say(
                "Error: cannot run {program}: {cause}. Check its name, and that it is in PATH.",
                program=command[0],
                cause=error.strerror,
            ),
            "red",
        )
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE)


def _warn_if_no_login(mode: str | None) -> None:
    """Say now what the callback would say only once the model has loaded. It never stops to ask for a login."""
    if (mode or os.environ.get("SWANLAB_MODE")) in ("offline", "local", "disabled"):
        return  # and spare the time that importing swanlab takes
    with ignoring_errors():  # the command may have another Python, whose swanlab works
        from swanlab_ext.store.live.settings import stated_settings

        stated = stated_settings({"mode": mode} if mode else {})
        if stated.mode == "online" and not stated.has_api_key:
            warn(
                say(
                    "There is no SwanLab login, so the training is stored offline, unless the command logs in or "
                    "chooses a mode. To log online, run `swanlab login` first."
                )
            )
