"""Read SwanLab run folders, ours or anyone's, back into runs."""

import os
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config, facts_in
from swanlab_ext.model.run import Run, Series, State, later_wins, set_nonfinite_aside
from swanlab_ext.plain import flatten, plain
from swanlab_ext.store.runfile.framing import read_records
from swanlab_ext.store.sdk import record_class

CONFIG_SAVE = 1
STATES: dict[int, State] = {1: "finished", 2: "crashed", 3: "aborted"}


def find_run_files(path: Path) -> list[Path]:
    """The run files at or below `path`."""
    if path.is_file():
        return [path] if path.match("run-*.swanlab") else []
    found = []
    for folder, subfolders, names in os.walk(path):
        own = sorted(name for name in names if name.startswith("run-") and name.endswith(".swanlab"))
        found += [Path(folder, name) for name in own]
        subfolders[:] = [] if own else sorted(name for name in subfolders if not name.startswith("."))
    return found


def stored_config(run_file: Path, payload: bytes) -> dict[str, Any]:
    """The file beside the run wins over the path in its record, which is of the machine that trained."""
    file = run_file.parent / "files" / "config.yaml"
    try:
        entries = yaml.load(
            payload or (file.read_bytes() if file.exists() else b""), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        ordered = sorted((entries or {}).items(), key=lambda item: item[1].get("sort", 0))
        return plain({key: entry["value"] for key, entry in ordered})
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, SwanLabExtError):
        raise SwanLabExtError(f"{file} is not a SwanLab config; restore it, or remove it to go on without.") from None


def read_run_file(path: Path) -> Run:
    record = record_class()()
    run = Run(name=path.parent.name, format="swanlab", files=[path])
    columns: dict[str, tuple[array[int], array[float], array[float]]] = {}
    payload, ended = b"", False
    for raw in read_records(path):
        record.ParseFromString(raw)
        kind = record.WhichOneof("record_type")
        if kind == "scalar":
            point = record.scalar
            column, time = columns.get(point.key), point.timestamp
            if column is None:
                column = columns[point.key] = (array("q"), array("d"), array("d"))
            column[0].append(point.step)
            column[1].append(point.value.number)
            column[2].append(time.seconds + time.nanos / 1e9)
        elif kind == "start":
            run.id, run.name = record.start.id, record.start.name or run.name
            run.started_at = record.start.started_at.ToMicroseconds() / 1e6
        elif kind == "finish" and not ended:
            run.state, run.error, ended = STATES.get(record.finish.state, "aborted"), record.finish.error, True
        elif kind == "save" and record.save.type == CONFIG_SAVE:
            payload = record.save.payload
    run.series = {key: Series.of(*column) for key, column in columns.items()}
    set_nonfinite_aside(run.series)
    run.finished_at = max((float(points.times.max()) for points in run.series.values()), default=run.started_at)
    config = flatten(stored_config(path, payload))
    run.config = config if "run/framework" in config else {**as_config(facts_in(config)), **config}
    run.format = str(run.fact("framework") or config.get("FRAMEWORK") or run.format)
    if "estimated" in str(run.fact("times")):
        run.clock = "estimated"
    if isinstance(notices := config.get("run/notices"), list):
        run.notices = [str(notice) for notice in notices]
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
            run.series = later_wins(earlier.series, run.series, checkpoint)
            run.started_at, run.files = earlier.started_at, earlier.files + run.files
        elif earlier and len(run.training_steps) <= len(earlier.training_steps):
            continue
        joined[run.id] = run
    return list(joined.values())
