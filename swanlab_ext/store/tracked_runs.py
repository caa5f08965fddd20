"""The runs that our callbacks have put into a store. Their logs must not become a second experiment."""

import time
from collections import defaultdict
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, ignoring_errors
from swanlab_ext.model.run import Run
from swanlab_ext.store.index import run_folder_names
from swanlab_ext.store.known_runs import FIRST_ROWS, KnownRuns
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
            with ignoring_errors(OSError, SwanLabExtError):  # it is not ours to import, so it fails nothing
                if self._take_in(self._log_dir / name):
                    self._settled.add(name)

    def whole_run(self, id: str) -> Run | None:
        """Return the run with all its launches. None if it is gone or damaged."""
        with ignoring_errors(OSError, SwanLabExtError):
            launches = [RunFileReader(file).read_with_liveness() for file in self._launches[id]]
            return next((run for run in join_resumed(launches) if len(run.training_steps)), None)
        return None

    def _take_in(self, folder: Path) -> bool:
        """Return whether the folder needs no further look."""
        if (folder / MANIFEST_FILE).exists():
            return True
        file = next(folder.glob("run-*.swanlab"), None)
        if file is None:
            return False
        reader = RunFileReader(file)
        run = reader.read_with_liveness(FIRST_ROWS)
        is_running = run.state == "running"
        if is_tracked(run):
            self._launches[run.id][file] = None
            self._known.add_tracked(run)
            self.is_any_starting |= is_running and not len(run.training_steps)
        is_long_dead = not is_running and time.time() - run.finished_at > _LONGEST_START_S
        return reader.has_ended or is_long_dead or len(run.training_steps) >= FIRST_ROWS
