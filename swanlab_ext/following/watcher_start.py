"""Start the watcher of `swanlab-ext run`. This runs just before the command replaces `run`, so it loads little."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from swanlab_ext.following.options import AlertOptions
from swanlab_ext.language import say
from swanlab_ext.store.live.writer_process import process_config

RUN_LIST_VARIABLE = "SWANLAB_EXT_RUN_LIST"  # names the file to which callbacks add their run folders
_PACKAGE_HOME = str(Path(__file__).parents[2])
# It forks and ends, so the watcher is no child of the command, which might wait for all of its own.
# `python -c` searches the working folder first, where a training's own files could hide the modules that we need.
_PROGRAM = (
    "import os, sys; os.fork() and os._exit(0); sys.path[0] = sys.argv[1];"
    " from swanlab_ext.cli.follow import be_watcher; be_watcher()"
)


@dataclass
class WatchedCommand:
    """What the watcher is told, through a pipe: its command line shows no address, and nothing of the command."""

    alerts: dict[str, Any]  # the fields of `AlertOptions`
    words: list[str]
    process: dict[str, Any]  # the command's, as a run's config would name it
    started_at: float
    name: str
    log_dir: str
    run_list: str  # the file to which callbacks add their run folders


def start_watcher(command: Sequence[str], alerts: AlertOptions, name: str, log_dir: str) -> dict[str, str]:
    """Leave a watcher of this process, and return the variables that the command needs. Raises OSError."""
    if not hasattr(os, "fork"):
        raise OSError(say("this system cannot fork"))
    descriptor, run_list = tempfile.mkstemp(prefix="swanlab-ext-runs-")
    os.close(descriptor)
    watched = WatchedCommand(asdict(alerts), list(command), process_config(), time.time(), name, log_dir, run_list)
    program = [sys.executable, "-c", _PROGRAM, _PACKAGE_HOME]
    told = json.dumps(asdict(watched)).encode()
    try:
        subprocess.run(program, input=told, stdout=subprocess.DEVNULL, start_new_session=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        os.unlink(run_list)
        raise ChildProcessError(sys.executable) from None
    return {RUN_LIST_VARIABLE: run_list}
