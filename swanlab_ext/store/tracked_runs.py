"""The runs that our callbacks have put into a store. Their logs must not become a second experiment."""

import time
from collections import defaultdict
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, show_traceback
from swanlab_ext.model.run import Run
from swanlab_ext.store.index import run_folder_names
from swanlab_ext.store.known_runs import FIRST_ROWS, KnownRuns
from swanlab_ext.store.liveness import is_live_run_running
from swanlab_ext.store.runfile.manifest import MANIFEST_FILE
from swanlab_ext.store.runfile.reader import RunFileReader, is_tracked, join_resumed

_LONGEST_START_S = 24 * 3600  # for which a run on another machine may be silent before its first rows


class TrackedRuns:
    """Reads only the first rows of each run into `known`, and a whole run when it is asked for."""

    def __init__(self, log_dir: Path, known: KnownRuns) -> None:
        self.is_any_starting = False  # at the last look: one was running, and had stored no row yet
        self._log_dir = log_dir
        self._known = known
        self._settled: set[str] = set()  # the folders that need no further look
        self._launches: dict[str, dict[Path, None]] = defaultdict(dict)  # by id: its run files

    def __contains__(self, id: str) -> bool:
        return id in self._launches

    def look(self) -> None:
        """Take in the runs that have begun since the last look, and those that had only just begun then."""
        self.is_any_starting = False
        for name in set(run_folder_names(self._log_dir)) - self._settled:
            try:
                if self._take_in(self._log_dir / name):
                    self._settled.add(name)
            except (OSError, SwanLabExtError) as error:  # it is not ours to import, so it fails nothing
                show_traceback(error)

    def whole_run(self, id: str) -> Run | None:
        """Return the run with all its launches. None if it is gone or damaged."""
        try:
            launches = [_read(RunFileReader(file)) for file in self._launches[id]]
        except (OSError, SwanLabExtError) as error:
            show_traceback(error)
            return None
        return next((run for run in join_resumed(launches) if len(run.training_steps)), None)

    def _take_in(self, folder: Path) -> bool:
        """Return whether the folder needs no further look."""
        if (folder / MANIFEST_FILE).exists():
            return True
        file = next(folder.glob("run-*.swanlab"), None)
        if file is None:
            return False
        reader = RunFileReader(file)
        run = reader.read(FIRST_ROWS)
        is_running = not reader.has_ended and is_live_run_running(run)
        if is_tracked(run):
            self._launches[run.id][file] = None
            self._known.add_tracked(run)
            self.is_any_starting |= is_running and not len(run.training_steps)
        is_long_dead = not is_running and time.time() - run.finished_at > _LONGEST_START_S
        return reader.has_ended or is_long_dead or len(run.training_steps) >= FIRST_ROWS


def _read(reader: RunFileReader) -> Run:
    run = reader.read()
    if not reader.has_ended and is_live_run_running(run):
        run.state = "running"
    return run
