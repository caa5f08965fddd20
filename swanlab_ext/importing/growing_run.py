"""Store a run again and again while its job runs: by appending where that is enough, and else whole."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from swanlab_ext.analysis.figures.summary_columns import summary_config
from swanlab_ext.errors import show_traceback
from swanlab_ext.importing.importer import WRITE_ERRORS, Importer, Stored
from swanlab_ext.importing.outcome import TRACKED, RunOutcome
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.identity import TELLING_ROWS
from swanlab_ext.model.run import Run
from swanlab_ext.reading.throughput import add_lost_facts
from swanlab_ext.store.appender import Appender
from swanlab_ext.store.runfile.manifest import run_file_in

_RETRY_S = 30
_WAIT_FOR_CALLBACK_S = 60  # for which a callback may keep its first rows in memory
_CHEAP_POINTS = 10_000  # a stored run with fewer is compared again at once
# The summary takes a look at every step, so it is renewed only when the run has grown by a share and some rows.
_SUMMARY_GROWTH = 1.05
_SUMMARY_ROWS = 20
_KNOWN_AT_THE_END = (f"{PREFIX}failure", f"{PREFIX}finished_at")


class GrowingRun:
    """One followed run's experiment. No call changes the run that it is given, or raises if a write fails."""

    def __init__(self, importer: Importer) -> None:
        self.outcome: RunOutcome | None = None  # of the last time that it was written whole
        self.is_behind = False  # the last reading was an older state of the experiment, and was not stored
        self._importer = importer
        self._appender: Appender | None = None
        self._lost_facts: dict[str, Any] = {}
        self._config: dict[str, Any] = {}  # as stored
        self._config_as_read: dict[str, Any] = {}
        self._rows_summarised = 0
        self._began_at = time.monotonic()
        self._retry_at: float | None = None
        self._notices: list[str] = []

    @property
    def run_file(self) -> Path | None:
        """What is to be uploaded. A callback's run is not ours to send."""
        if self.outcome is None or self.outcome.run_dir is None or self.outcome.status == TRACKED:
            return None
        return run_file_in(Path(self.outcome.run_dir), self.outcome.id)

    @property
    def is_retry_due(self) -> bool:
        """Whether the last call should be repeated, even if the logs have not changed."""
        return self._retry_at is not None and self._retry_at <= time.monotonic()

    def store(self, run: Run, not_these: Collection[str] = ()) -> None:
        """Store what is new of a run that has not ended."""
        if self._importer.plan.dry_run or self._is_still_tracked(run) or self._append(run):
            return
        running = _copy_of(run)
        running.state = "running"
        running.error = ""
        running.failure = None
        running.config = _without_ending(run.config)
        stored = self._write_whole(running, not_these)
        self._begin_appending(run, running, stored)

    def finish(self, run: Run, not_these: Collection[str] = ()) -> None:
        """Store the run with its final state, as `backfill` would. If it goes on after all, call `store` again."""
        self._importer.catalog.tracked.look()
        self._write_whole(_copy_of(run), not_these)
        self._config_as_read = {}

    def take_notices(self) -> list[str]:
        """Return, once, what storing the run has given to say. The run's own notices are not among them."""
        notices = self._notices
        self._notices = []
        return notices

    def _is_still_tracked(self, run: Run) -> bool:
        is_tracked = self.outcome is not None and self.outcome.status == TRACKED
        return is_tracked and self._has_same_launches(run)

    def _has_same_launches(self, run: Run) -> bool:
        return bool(self._config_as_read) and run.fact("restarts") == self._config_as_read.get(f"{PREFIX}restarts")

    def _waits_for_callback(self, run: Run, not_these: Collection[str]) -> bool:
        """Tell whether to hold a new run back until its rows show whether a callback stores this training."""
        has_waited = time.monotonic() - self._began_at > _WAIT_FOR_CALLBACK_S
        if self.outcome is not None or (has_waited and len(run.training_steps) > TELLING_ROWS):
            return False
        return self._importer.may_be_tracked(run, not_these)

    def _append(self, run: Run) -> bool:
        """Return whether appending was enough."""
        if self._appender is None or self.outcome is None or not self._has_same_launches(run):
            return False
        completed = _copy_of(run)
        add_lost_facts(completed, self._lost_facts)
        try:
            with self._importer.log_dir.lock(self.outcome.id):
                if not self._appender.append(completed):
                    return False
                self._refresh_config(self._appender, run, completed)
        except WRITE_ERRORS as error:  # writing it whole will report that
            show_traceback(error)
            self._appender = None
            return False
        self.is_behind = False
        self._retry_at = None
        return True

    def _refresh_config(self, appender: Appender, run: Run, completed: Run) -> None:
        as_read = _without_ending(run.config)
        changed = {key: value for key, value in as_read.items() if self._config_as_read.get(key) != value}
        rows = len(run.get(run.convergence_key))
        if changed or rows > _SUMMARY_GROWTH * self._rows_summarised + _SUMMARY_ROWS:
            notices = list(map(str, completed.notices))
            self._config |= {**changed, **summary_config(completed), f"{PREFIX}notices": notices}
            appender.replace_config(self._config)
            self._config_as_read = as_read
            self._rows_summarised = rows

    def _write_whole(self, run: Run, not_these: Collection[str]) -> Stored:
        notices_as_read = set(run.notices)
        stored = self._importer.store(run, not_these, is_followed=True)
        self.outcome = stored.outcome
        self.is_behind = stored.is_behind
        self._appender = None
        self._lost_facts = stored.lost_facts
        self._retry_at = time.monotonic() + _RETRY_S if stored.outcome.error else None
        if not (stored.is_behind and run.state == "running"):  # a log that is being copied is soon whole again
            self._notices += [notice for notice in stored.outcome.warnings if notice not in notices_as_read]
        return stored

    def _begin_appending(self, run: Run, running: Run, stored: Stored) -> None:
        """`running` is what `run` was stored as."""
        self._config = running.config
        self._config_as_read = _without_ending(run.config)
        self._rows_summarised = len(run.get(run.convergence_key))
        if stored.manifest and stored.outcome.run_dir:
            last_line = run.console[-1][0] if run.console else 0
            self._appender = Appender(running, Path(stored.outcome.run_dir), stored.manifest, last_line)
        elif stored.outcome.status != TRACKED and stored.outcome.points > _CHEAP_POINTS:
            self._retry_at = time.monotonic() + _RETRY_S  # an older state or a copy, which each try reads back


def _copy_of(run: Run) -> Run:
    return replace(run, series=dict(run.series), config=dict(run.config), notices=list(run.notices))


def _without_ending(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config without the keys that only the run's end can tell."""
    return {key: value for key, value in config.items() if not key.startswith(_KNOWN_AT_THE_END)}
