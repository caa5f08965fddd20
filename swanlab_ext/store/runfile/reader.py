"""Read SwanLab run folders, ours or anyone's, back into runs."""

import os
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config, facts_in
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.launch import join_launches
from swanlab_ext.model.run import TIMES, Run, State, Texts, set_nonfinite_aside
from swanlab_ext.model.series import Series
from swanlab_ext.plain import flatten
from swanlab_ext.store import migrations
from swanlab_ext.store.liveness import is_live_run_running
from swanlab_ext.store.runfile.config import CONFIG_SAVE, config_bytes, stored_config
from swanlab_ext.store.runfile.framing import RecordReader
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.schema import name_of, record_class

OLD_RUN_FILE = "backup.swanlab"
OLD_RUN_PROBLEM = say(
    "swanlab 0.7 or older wrote it, in a format that only those versions read. Use their `swanlab sync`"
)
STATES: dict[int, State] = {1: "finished", 2: "crashed", 3: "aborted"}
CALLBACK_FACTS = ("swanlab_ext_version", "process_started_at")  # a run that has one of these is a callback's


def find_run_files(path: Path) -> list[Path]:
    """Return the run files at or below `path`. An old SDK's run is given by `OLD_RUN_FILE`, even if it has none."""
    if path.is_file():
        return [path] if path.match("run-*.swanlab") or path.name == OLD_RUN_FILE else []
    found = []
    for folder, subfolders, names in os.walk(path):
        run_files = sorted(name for name in names if name.startswith("run-") and name.endswith(".swanlab"))
        has_old_layout = "console" in subfolders and Path(folder, "files", "swanlab-metadata.json").exists()
        if not run_files and (OLD_RUN_FILE in names or has_old_layout):
            run_files = [OLD_RUN_FILE]
        found += [Path(folder, name) for name in run_files]
        subfolders[:] = [] if run_files else sorted(name for name in subfolders if not name.startswith("."))
    return found


class MediaItem(NamedTuple):
    """One text, image or sound."""

    caption: str
    file: Path
    payload: bytes  # if the run file holds the content itself

    def content(self) -> bytes:
        return self.payload or self.file.read_bytes()


class MediaPoint(NamedTuple):
    """What was logged under one key at one step."""

    key: str
    kind: str  # text, image, audio, ...
    step: int
    time: float
    items: list[MediaItem]


class RunFileReader:
    """Reads one run file, and keeps its place so that it can read on when the file has grown."""

    def __init__(self, path: Path, with_console: bool = False) -> None:
        if path.name == OLD_RUN_FILE:
            raise SwanLabExtError(OLD_RUN_PROBLEM)
        self.path = path
        self.media: list[MediaPoint] = []
        self._with_console = with_console
        self._records = RecordReader(path)
        self._columns = _Columns()
        self._console: list[tuple[int, float, str]] = []
        self.start: Any = None  # its start record
        self._finish: Any = None
        self._config_payload = b""
        self._config_bytes: bytes | None = None  # that `_config` was parsed from
        self._config: dict[str, Any] = {}

    @property
    def has_ended(self) -> bool:
        """Whether the last `read` has seen a final state."""
        return self._finish is not None

    def read(self, rows: int | None = None) -> Run:
        """Return the run as it stands. With `rows`, stop reading once it has so many losses or rewards."""
        self._take_new_records(rows)
        run = Run(name=self.path.parent.name, format="swanlab", files=[self.path], console=list(self._console))
        if self.start is not None:
            run.id = self.start.id
            run.name = self.start.name or run.name
            run.started_at = _seconds(self.start.started_at)
        if manifest := Manifest.load(self.path.parent):
            run.launches = manifest.launches
            run.state = "running" if manifest.is_open else run.state
        if self._finish is not None:
            run.state = STATES.get(self._finish.state, "aborted")
            run.error = self._finish.error
        run.series = self._columns.series()
        set_nonfinite_aside(run.series)
        run.finished_at = run.last_time
        self._describe(run, manifest.notices if manifest else [])
        if manifest:
            run.format = manifest.format or run.format
            is_older = manifest.given is None
            run.given = migrations.given_before(run, self.start, manifest.read_by) if is_older else manifest.given or {}
        return run

    def read_with_liveness(self, rows: int | None = None) -> Run:
        """Read a live run, and give it the state `running` if it has no final one and is still being written."""
        run = self.read(rows)
        if not self.has_ended and is_live_run_running(run):
            run.state = "running"
        return run

    def _take_new_records(self, rows: int | None) -> None:
        add_point = self._columns.add
        for record in map(record_class().FromString, self._records.new_records()):
            kind = record.WhichOneof("record_type")
            if kind != "scalar":
                self._take_other(kind, record)
                continue
            point = record.scalar
            time = point.timestamp
            add_point(point.key, point.step, time.seconds + time.nanos / 1e9, point.value.number)
            if rows and point.key in (metrics.LOSS, metrics.REWARD) and self._columns.length(point.key) >= rows:
                return

    def _take_other(self, kind: str, record: Any) -> None:
        if kind == "log" and self._with_console:
            self._console.append((record.log.epoch, _seconds(record.log.timestamp), record.log.line))
        elif kind == "media":
            point = record.media
            medium = name_of(point, "type").lower()
            folder = self.path.parent / "media" / medium
            items = [
                MediaItem(item.caption, folder / Path(item.filename).name, item.payload) for item in point.value.items
            ]
            self.media.append(MediaPoint(point.key, medium, point.step, _seconds(point.timestamp), items))
        elif kind == "start":
            self.start = record.start
        elif kind == "finish" and self._finish is None:
            self._finish = record.finish
        elif kind == "save" and record.save.type == CONFIG_SAVE:
            self._config_payload = record.save.payload

    def _describe(self, run: Run, coded_notices: list[str]) -> None:
        """Give the run its config, and what that tells of it."""
        content = config_bytes(self.path, self._config_payload)
        if content != self._config_bytes:
            config = flatten(stored_config(self.path, content))
            self._config = config if "run/framework" in config else {**as_config(facts_in(config)), **config}
            self._config_bytes = content
        run.config = dict(self._config)
        run.format = str(run.fact("framework") or run.config.get("FRAMEWORK") or run.format)
        run.clock = next((clock for clock, times in TIMES.items() if times == run.fact("times")), run.clock)
        run.failure = Failure.from_config(run.config)
        if isinstance(notices := run.fact("notices"), list):
            by_text = {str(notice): notice for notice in coded_notices}
            run.notices = [by_text.get(text) or migrations.coded_notice(text) for text in map(str, notices)]

    def texts(self) -> Texts:
        """Return the texts that were read so far. One whose file is gone is left out."""
        texts: Texts = {}
        for point in self.media:
            for item in point.items if point.kind == "text" else ():
                with suppress(OSError):
                    words = item.content().decode(errors="replace")
                    texts.setdefault(point.key, {}).setdefault(point.step, []).append((item.caption, words))
        return texts

    def images(self) -> dict[str, bytes]:
        """Return the latest image of each key."""
        images = {}
        for point in self.media:
            if point.kind == "image" and point.items:
                with suppress(OSError):
                    images[point.key] = point.items[0].content()
        return images


def read_run_file(path: Path, everything: bool = False) -> Run:
    """Read a run once. With `everything`, also its console, texts and images."""
    reader = RunFileReader(path, with_console=everything)
    run = reader.read()
    if everything:
        run.texts = reader.texts()
        run.images = reader.images()
    return run


def is_tracked(run: Run) -> bool:
    """Tell whether one of our callbacks stored this run."""
    return not run.sources and any(run.fact(name) is not None for name in CALLBACK_FACTS)


def join_resumed(runs: Iterable[Run]) -> list[Run]:
    """Join the launches of live runs: one that was resumed offline has a folder for each, all with one id."""
    joined: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.started_at):
        earlier = joined.get(run.id)
        if earlier and run.fact("is_reopened"):  # for scores that came after its end
            earlier.series |= {
                key: Series.join([earlier.get(key), points])
                for key, points in run.series.items()
                if not key.startswith(metrics.SYSTEM_PREFIX)
            }
            earlier.files += run.files
            continue
        if earlier and len(run.training_steps) and run.started_at > earlier.started_at:
            _continue(earlier, run)
        elif earlier and len(run.training_steps) <= len(earlier.training_steps):
            continue
        joined[run.id] = run
    return list(joined.values())


def _continue(earlier: Run, run: Run) -> None:
    """Add to `run` what the earlier launch logged up to the checkpoint."""
    checkpoint = run.fact("resumed_from_step") or int(run.training_steps[0]) - 1
    if metrics.RESTART not in run.series:
        run.series[metrics.RESTART] = Series.of(run.training_steps[:1], [1.0], [run.started_at])
    run.series = join_launches([earlier.series, run.series], [checkpoint])
    for key, by_step in earlier.texts.items():
        kept = {step: texts for step, texts in by_step.items() if step <= checkpoint}
        run.texts[key] = {**kept, **run.texts.get(key, {})}
    run.texts = {key: by_step for key, by_step in run.texts.items() if by_step}
    run.console = earlier.console + run.console
    run.started_at = earlier.started_at
    run.files = earlier.files + run.files


def _seconds(timestamp: Any) -> float:
    return timestamp.ToMicroseconds() / 1e6


class _Columns:
    """Points by key. Most keys have the same steps and times, which are then held once."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[array[int], array[float], array[float]]] = {}
        self._by_first_point: dict[tuple[int, float], tuple[array[int], array[float]]] = {}

    def add(self, key: str, step: int, time: float, value: float) -> None:
        if key not in self._columns:
            self._columns[key] = (*self._by_first_point.setdefault((step, time), (array("q"), array("d"))), array("d"))
        steps, times, values = self._columns[key]
        place = len(values)
        if place < len(steps) and (steps[place] != step or times[place] != time):
            steps = steps[:place]  # from here on this key has rows of its own
            times = times[:place]
            self._columns[key] = steps, times, values
        if place == len(steps):
            steps.append(step)
            times.append(time)
        values.append(value)

    def length(self, key: str) -> int:
        return len(self._columns[key][2])

    def series(self) -> dict[str, Series]:
        """Return copies, since an array that NumPy looks into can no longer grow."""
        shared: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        series = {}
        for key, (steps, times, values) in self._columns.items():
            rows = id(steps), len(values)
            if rows not in shared:
                shared[rows] = np.array(steps)[: len(values)], np.array(times)[: len(values)]
            series[key] = Series.of(shared[rows][0], np.array(values), shared[rows][1])
        return series
