"""Open a SwanLab run for a training, and fall back rather than fail."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from swanlab_ext.errors import ignoring_errors, show_traceback
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import Warnings, python_random_kept
from swanlab_ext.store.live import masking
from swanlab_ext.store.live.run import LiveRun, upload_command
from swanlab_ext.store.live.settings import StatedSettings
from swanlab_ext.store.sdk import has_dashboard, without_project_variable


class RaiseToUser(BaseException):
    """Carries a failure that the user asked to have raised past the guard that would make it a warning."""


def open_run(arguments: dict[str, Any], stated: StatedSettings, warnings: Warnings, may_prompt: bool) -> LiveRun:
    """Open the run as stated, else offline, else disabled: the user's own `swanlab.log` calls must not fail either."""
    run = None
    cause = "the server cannot be reached"  # if the SDK falls back by itself
    if stated.mode == "local" and not has_dashboard():
        cause = "mode local needs swanlab-ext[dashboard], which is not installed"
    else:
        try:
            with nullcontext() if may_prompt else _without_terminal_input():
                run = _init(arguments)
        except Exception as error:
            if arguments.get("on_online_error") == "raise":
                raise RaiseToUser from error
            show_traceback(error)
            cause = f"{type(error).__name__}: {error}"
    if run is None and stated.mode in ("online", "local"):
        with ignoring_errors():
            run = _init({**arguments, "mode": "offline"})
    if run is None:
        warnings.once("disk", f"cannot open a SwanLab run ({cause}). Training goes on, but is not tracked")
        return open_disabled_run()
    if run.mode == "offline" and stated.mode != "offline":
        if stated.mode == "online" and not stated.has_api_key:
            cause = "there is no SwanLab login"
        warnings.once("server", f"logging offline ({cause}). Send the run later with", upload_command(run.folder))
    if run.mode != "disabled":
        PROCESS.ids_used.add(run.id)
    return run


def open_disabled_run() -> LiveRun:
    return _init({"mode": "disabled", "project": "disabled"})


def _init(arguments: dict[str, Any]) -> LiveRun:
    with python_random_kept(), without_project_variable():
        random.seed()  # SwanLab draws ids and colours from this stream, which the Trainer has just seeded
        return LiveRun.open(arguments, capture_console=masking.mask_console(PROCESS.mask))


@contextmanager
def _without_terminal_input() -> Iterator[None]:
    """Keep SwanLab from asking for a login, which every release does if standard input is a terminal."""
    terminal = sys.stdin
    with open(os.devnull) as sys.stdin:
        try:
            yield
        finally:
            sys.stdin = terminal
