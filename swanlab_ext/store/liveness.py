"""Whether a run that shows no end is still being written. A file's date alone never says so: a copy has a new one."""

import json
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from swanlab_ext.analysis.figures.timeline import STALL_S, STALL_STEPS
from swanlab_ext.failures.wording import headline
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.notices import MAY_BE_CAUGHT
from swanlab_ext.model.run import Run
from swanlab_ext.store.live.writer_process import is_process_alive

PROGRESS_FILE = "swanlab-ext-progress"  # in a callback's run folder
_PROGRESS_EVERY_S = 1
_LEAST_PATIENCE_S = 600
_PATIENCE_IN_ROWS = 3
_CLOCKS_DIFFER_S = 120  # between the machine that trains and this one
_RECENT_ROWS = 20


class ProgressFile:
    """Shows a follower that steps come between two logged rows.

    It holds the time of the last step in Unix milliseconds, and the longest time between two steps in seconds.
    """

    def __init__(self, run_folder: Path) -> None:
        self._file = run_folder / PROGRESS_FILE
        self._stepped_at = time.time()
        self._longest_s = 0.0
        self._writer: threading.Thread | None = None

    def note_step(self) -> None:
        """A thread writes the file, so that a slow or hung disk does not hold up the training."""
        now = time.time()
        self._longest_s = max(self._longest_s, now - self._stepped_at)
        self._stepped_at = now
        if not (self._writer and self._writer.is_alive()):
            self._writer = threading.Thread(target=self._write, name="progress", daemon=True)
            with suppress(RuntimeError):  # no more threads can be started
                self._writer.start()

    def _write(self) -> None:
        written_at = None
        while written_at != self._stepped_at:
            written_at = self._stepped_at
            with suppress(OSError):
                self._file.write_text(f"{written_at * 1000:.0f} {self._longest_s:.3f}")
            time.sleep(_PROGRESS_EVERY_S)


def is_live_run_running(run: Run) -> bool:
    """Tell whether a run folder without a final state is still being written.

    On the machine that trains, its process decides. Elsewhere the time of its last row does.
    """
    is_alive = is_process_alive(run.config)
    if is_alive is None and run.files:
        is_alive = _is_held_open(run.files[-1].parent)
    return _logged_lately(run) if is_alive is None else is_alive


def is_log_being_written(run: Run, followed: set[str]) -> bool:
    """Tell whether a run from logs that show no sure end is running, by a follower or by its own clock."""
    has_ended = run.failure.has_ended_job if run.failure else run.state != "aborted"
    if has_ended or run.is_superseded or not run.has_steps:
        return False
    return not followed.isdisjoint(run.sources) or _logged_lately(run)


def doubt_failure(run: Run) -> None:
    """Turn the error of a run whose log is being written into a notice. The log then merely stops."""
    if run.failure:
        run.notices.append(MAY_BE_CAUGHT.say(error=headline(run.failure)))
        run.config = {key: value for key, value in run.config.items() if not key.startswith(f"{PREFIX}failure")}
        run.state, run.failure, run.error = "aborted", None, ""


def _logged_lately(run: Run) -> bool:
    """Tell whether the run's own clock puts its last row so near to now that the next one is not overdue."""
    if run.clock == "file":
        return False
    rows = run.get(run.convergence_key).take(slice(-_RECENT_ROWS, None))
    row_s = float(np.median(np.diff(rows.times))) if len(rows) > 1 else 0
    step_s = row_s and row_s / float(np.median(np.diff(rows.steps)))
    # After an error, silence for as long as makes a stall confirms it.
    patience = max(_PATIENCE_IN_ROWS * row_s, max(STALL_S, STALL_STEPS * step_s) if run.failure else _LEAST_PATIENCE_S)
    return -_CLOCKS_DIFFER_S < time.time() - run.finished_at < patience


def _is_held_open(folder: Path) -> bool | None:
    """Tell whether the process that the SDK's metadata names has this run folder open. None if that cannot be seen."""
    import psutil

    try:
        runtime = json.loads((folder / "files" / "swanlab-metadata.json").read_bytes())["runtime"]
        if runtime["hostname"] != socket.gethostname():
            return None
        open_files = psutil.Process(int(runtime["pid"])).open_files()
    except psutil.NoSuchProcess:
        return False
    except (OSError, ValueError, KeyError, TypeError, psutil.AccessDenied):
        return None
    return any(Path(file.path).parent == folder.resolve() for file in open_files)
