"""The process that writes a live run. A run that was killed has no final state, so only its process can tell."""

import os
import socket
from collections.abc import Mapping
from typing import Any

from swanlab_ext.model.facts import PREFIX, as_config

_START_TOLERANCE_S = 5.0  # the system computes a start time from its clock, which may be adjusted


def process_config() -> dict[str, Any]:
    """Return the config entries that name this process. Its start, in Unix seconds, tells it from a later one."""
    import psutil  # slow to load, and a report of logs needs neither function

    started_at = round(psutil.Process().create_time(), 2)
    return as_config({"host": socket.gethostname(), "pid": os.getpid(), "process_started_at": started_at})


def is_process_alive(config: Mapping[str, Any]) -> bool | None:
    """Tell whether the process that a run's config names still runs. None if that cannot be seen from this host."""
    import psutil

    pid = config.get(f"{PREFIX}pid")
    started_at = config.get(f"{PREFIX}process_started_at")
    if config.get(f"{PREFIX}host") != socket.gethostname():
        return None
    if not isinstance(pid, int) or pid <= 0 or not isinstance(started_at, int | float):
        return None
    try:
        process = psutil.Process(pid)
        is_same = abs(process.create_time() - started_at) < _START_TOLERANCE_S
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return None
