"""Read SwanLab run folders, ours or anyone's, back into runs."""

import os
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import recalled
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config, facts_in
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.run import Run, State, join_launches, set_nonfinite_aside
from swanlab_ext.model.series import Series
from swanlab_ext.plain import flatten, plain
from swanlab_ext.store import yaml_text
from swanlab_ext.store.runfile.framing import read_records
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.schema import record_class

CONFIG_SAVE = 1
OLD_RUN_FILE = "backup.swanlab"
OLD_RUN_PROBLEM = "swanlab 0.7 or older wrote it, in a format that only those versions read. Use their `swanlab sync`"
STATES: dict[int, State] = {1: "finished", 2: "crashed", 3: "aborted"}


def find_run_files(path: Path) -> list[Path]:
    """The run files at or below `path`. A run of an old SDK is given by its `OLD_RUN_FILE`, even if it has none."""
    if path.is_file():
        return [path] if path.match("run-*.swanlab") or path.name == OLD_RUN_FILE else []
    found = []
    for folder, subfolders, names in os.walk(path):
        own = sorted(name for name in names if name.startswith("run-") and name.endswith(".swanlab"))
        is_old = OLD_RUN_FILE in names or (
            "console" in subfolders and Path(folder, "files", "swanlab-metadata.json").exists()
        )
        own = own or [OLD_RUN_FILE] * is_old
        found += [Path(folder, name) for name in own]
        subfolders[:] = [] if own else sorted(name for name in subfolders if not name.startswith("."))
    return found


def stored_config(run_file: Path, payload: bytes) -> dict[str, Any]:
    """The file beside the run wins over the path in its record, which is of the machine that trained."""
    file = run_file.parent / "files" / "config.yaml"
    try:
        entries = yaml.load(payload or (file.read_bytes() if file.exists() else b""), yaml_text.Loader)
        ordered = sorted((entries or {}).items(), key=lambda item: item[1].get("sort", 0))
        return plain({key: entry["value"] for key, entry in ordered})
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, SwanLabExtError):
        raise SwanLabExtError(f"{file} is not a SwanLab config. Restore it, or remove it to go on without.") from None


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
            steps, times, values = self._columns[key] = steps[:place], times[:place], values
        if place == len(steps):
            steps.append(step)
            times.append(time)
        values.append(value)

    def series(self) -> dict[str, Series]:
        shared: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        series = {}
        for key, (steps, times, values) in self._columns.items():
            rows = np.asarray(steps)[: len(values)], np.asarray(times)[: len(values)]
            rows = shared.setdefault((id(steps), len(values)), rows)
            series[key] = Series.of(rows[0], values, rows[1])
        return series


def read_run_file(path: Path, everything: bool = False) -> Run:
    """With `everything`, also the console and the images."""
    if path.name == OLD_RUN_FILE:
        raise SwanLabExtError(OLD_RUN_PROBLEM)
    parse = record_class().FromString
    run = Run(name=path.parent.name, format="swanlab", files=[path])
    columns, payload, ended = _Columns(), b"", False
    for record in map(parse, read_records(path)):
        kind = record.WhichOneof("record_type")
        if kind == "scalar":
            point = record.scalar
            time = point.timestamp
            columns.add(point.key, point.step, time.seconds + time.nanos / 1e9, point.value.number)
        elif kind == "log" and everything:
            run.console.append((record.log.epoch, record.log.timestamp.ToMicroseconds() / 1e6, record.log.line))
        elif kind == "media" and everything and record.media.value.items:
            with suppress(OSError):
                file = path.parent / "media" / "image" / Path(record.media.value.items[0].filename).name
                run.images[record.media.key] = file.read_bytes()
        elif kind == "start":
            run.id, run.name = record.start.id, record.start.name or run.name
            run.started_at = record.start.started_at.ToMicroseconds() / 1e6
        elif kind == "finish" and not ended:
            run.state, run.error, ended = STATES.get(record.finish.state, "aborted"), record.finish.error, True
        elif kind == "save" and record.save.type == CONFIG_SAVE:
            payload = record.save.payload
    if not ended and (manifest := Manifest.load(path.parent)) and manifest.is_open:
        run.state = "running"
    run.series = columns.series()
    set_nonfinite_aside(run.series)
    run.finished_at = max((float(points.times.max()) for points in run.series.values()), default=run.started_at)
    config = flatten(stored_config(path, payload))
    run.config = config if "run/framework" in config else {**as_config(facts_in(config)), **config}
    run.format = str(run.fact("framework") or config.get("FRAMEWORK") or run.format)
    if "estimated" in str(run.fact("times")):
        run.clock = "file" if "file" in run.fact("times") else "estimated"
    run.failure = Failure.from_config(config)
    if isinstance(notices := config.get("run/notices"), list):
        run.notices = [recalled(str(notice)) for notice in notices]
    return run


def join_resumed(runs: Iterable[Run]) -> list[Run]:
    """A run that was resumed offline has one folder per launch, all with one id."""
    joined: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.started_at):
        earlier = joined.get(run.id)
        if earlier and len(run.training_steps) and run.started_at > earlier.started_at:
            checkpoint = run.fact("resumed_from_step") or int(run.training_steps[0]) - 1
            if metrics.RESTART not in run.series:
                run.series[metrics.RESTART] = Series.of(run.training_steps[:1], [1.0], [run.started_at])
            run.series = join_launches([earlier.series, run.series], [checkpoint])
            run.started_at, run.files = earlier.started_at, earlier.files + run.files
        elif earlier and len(run.training_steps) <= len(earlier.training_steps):
            continue
        joined[run.id] = run
    return list(joined.values())
