"""Add a running job's new points and console lines to its run folder, without writing it anew."""

from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.reading.throughput import add_lost_facts
from swanlab_ext.report.summary import summarise
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import DashboardFiles
from swanlab_ext.store.merge import lasting_facts
from swanlab_ext.store.runfile.config import config_file, config_text, table_config
from swanlab_ext.store.runfile.framing import RunFileWriter
from swanlab_ext.store.runfile.manifest import Manifest, run_file_in
from swanlab_ext.store.runfile.writer import write_column, write_console, write_points
from swanlab_ext.store.state_files import replace_file

# The summary takes a look at every step, so it is renewed only when the run has grown by a share and some rows.
_SUMMARY_GROWTH = 1.05
_SUMMARY_ROWS = 20


class _Point(NamedTuple):
    step: int
    value: float
    time: float

    @classmethod
    def last_of(cls, series: Series) -> "_Point":
        return cls(int(series.steps[-1]), float(series.values[-1]), float(series.times[-1]))


class Appender:
    """Appends to one version of a run folder, for as long as no one else writes it."""

    def __init__(self, read: Run, stored: Run, folder: Path, manifest: Manifest) -> None:
        """The run that was `read` was just written to `folder` as `stored`, which has what its logs lost too."""
        self._run_file = run_file_in(folder, manifest.id)
        self._folder = folder
        self._records = manifest.records
        self._inode = self._run_file.stat().st_ino
        self._size = manifest.size
        self._last = {key: _Point.last_of(points) for key, points in stored.series.items()}
        self._last_line = read.console[-1][0] if read.console else 0
        self._line_shift = stored.console[-1][0] - self._last_line if stored.console else 0
        self._dashboard = DashboardFiles(stored, folder) if manifest.dashboard else None
        self._time_shift = 0.0
        self._manifest = manifest
        self._lost_facts = {name: value for name, value in lasting_facts(stored).items() if read.fact(name) is None}
        self._config = stored.config
        self._config_as_read = read.config
        self._rows_summarised = len(read.get(read.convergence_key))

    def append(self, run: Run) -> bool:
        """Add what is new. Return False, and write nothing, if stored points changed or another process wrote."""
        config_as_read = run.config
        run = run.copy()
        add_lost_facts(run, self._lost_facts)
        new = self._new_points(run)
        if new is None or not self._is_untouched():
            return False
        first = bisect_right(run.console, self._last_line, key=lambda line: line[0])
        lines = [(number + self._line_shift, time, text) for number, time, text in run.console[first:]]
        added = replace(run, series=new, console=lines).shifted(self._time_shift)
        with self._run_file.open("ab") as file:
            writer = RunFileWriter(file, self._size, self._records)
            for key, points in added.series.items():
                if key not in self._last:
                    write_column(writer, key)
                write_points(writer, key, points)
            write_console(writer, added.console)
            size = file.tell()
        self._size = size
        self._records = writer.count
        if self._dashboard:
            for key, points in added.series.items():
                if key not in self._last:
                    index.add_chart(self._folder.parent, self._folder.name, key, self._dashboard.add_chart(key))
                self._dashboard.append(key, points)
            self._dashboard.append_console([text for _, _, text in lines])
        self._last.update({key: _Point.last_of(points) for key, points in added.series.items()})
        self._last_line = max(self._last_line, run.console[-1][0] if run.console else 0)
        self._refresh_config(run, config_as_read)
        return True

    def _refresh_config(self, run: Run, as_read: dict[str, Any]) -> None:
        changed = {key: value for key, value in as_read.items() if self._config_as_read.get(key) != value}
        rows = len(run.get(run.convergence_key))
        if not changed and rows <= _SUMMARY_GROWTH * self._rows_summarised + _SUMMARY_ROWS:
            return
        self._config = {
            **self._config,
            **changed,
            **summarise(run)[1],
            f"{PREFIX}notices": list(map(str, run.notices)),
        }
        self._config_as_read = as_read
        self._rows_summarised = rows
        if run.notices != self._manifest.notices:
            self._manifest.notices = run.notices
            self._manifest.save(self._folder)
        config = table_config(replace(run, config=self._config)) if self._dashboard else self._config
        replace_file(config_file(self._folder), config_text(config))

    def _is_untouched(self) -> bool:
        try:
            status = self._run_file.stat()
        except FileNotFoundError:
            return False
        return (status.st_ino, status.st_size) == (self._inode, self._size)

    def _new_points(self, run: Run) -> dict[str, Series] | None:
        """Return the points after the stored ones. None if a series no longer has its last stored point."""
        new = {}
        for key, points in run.series.items():
            if last := self._last.get(key):
                place = int(points.steps.searchsorted(last.step))
                if place < len(points) and points.steps[place] == last.step and points.values[place] == last.value:
                    if run.clock == "file" and not key.startswith(metrics.SYSTEM_PREFIX):
                        self._time_shift = last.time - float(points.times[place])  # it is dated by its file
                    place += 1
                elif place or points.steps[0] == last.step:  # else the logs have lost that part
                    return None
                points = points.take(slice(place, None))
            if len(points):
                new[key] = points
        return new
