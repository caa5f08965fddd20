"""What a backfilled run folder remembers, so that the next import can tell what changed."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import as_json, from_json, say
from swanlab_ext.model import metrics
from swanlab_ext.model.launch import LaunchRecord, MadeOfLaunches
from swanlab_ext.model.run import Clock, Run
from swanlab_ext.model.series import Series
from swanlab_ext.store import migrations, state_files

MANIFEST_FILE = "swanlab-ext.json"
_VERSION = 4
_SAMPLES = 100
# They change when a log is only copied: a log without a clock is dated by its file.
_INCIDENTAL = ("run/started_at", "run/finished_at", "run/notices", "run/failure_file", "run/source")


@dataclass(frozen=True)
class Lineage:
    """A few points of a run's curve, by which to look the run up."""

    key: str
    steps: list[int]
    values: list[float]

    @classmethod
    def of(cls, run: Run) -> "Lineage":
        curve = run.get(run.curve_key)
        places = np.linspace(0, len(curve) - 1, min(len(curve), _SAMPLES)).astype(int)
        sample = curve.take(places)
        return cls(run.curve_key, sample.steps.tolist(), sample.values.tolist())

    def distinct_id(self, shared_id: str) -> str:
        """Return an id for this run, where another run with the same first row has `shared_id`."""
        return f"{shared_id}-{hashlib.sha256(repr(self.values).encode()).hexdigest()[:8]}"


@dataclass
class Manifest(MadeOfLaunches):
    """The content of a run folder's `swanlab-ext.json`."""

    id: str
    name: str
    digest: str  # of everything that was stored
    history: dict[str, tuple[int, str]]  # key -> number of points, and their digest
    lineage: Lineage
    launches: list[LaunchRecord]
    notices: list[str]  # with their codes. The config has only their English text.
    started_at: float
    clock: Clock
    server_id: str  # changes with the history, since a server can't overwrite points
    superseded: list[str] = field(default_factory=list)  # earlier server ids, oldest first
    dashboard: bool = False
    size: int = 0  # of the run file
    records: int = 0  # in the run file
    format: str = ""  # as it was read, whatever `--set` calls its framework
    given: dict[str, Any] | None = None  # the run's. None until a run of an older format is written again.
    is_open: bool = False  # its job was running: the run file may have grown since, and has no final state
    is_followed: bool = False  # now or once
    rollbacks: list[int] = field(default_factory=list)  # of a followed run: the first step that each one changed
    read_by: str = ""  # the release and the flags that gave the run its values

    @classmethod
    def load(cls, folder: Path) -> "Manifest | None":
        """Return None for a run that did not come from logs."""
        content = state_files.load(folder / MANIFEST_FILE, _VERSION)
        if not content:
            return None
        try:
            content = migrations.current_manifest(content)
            content["history"] = {key: tuple(entry) for key, entry in content["history"].items()}
            content["lineage"] = Lineage(**content["lineage"])
            content["launches"] = [LaunchRecord(**launch) for launch in content["launches"]]
            content["notices"] = list(map(from_json, content["notices"]))
            return cls(**content)
        except (TypeError, KeyError, AttributeError):
            file = str(folder / MANIFEST_FILE)
            raise SwanLabExtError(say("{file} is damaged. Remove its folder and import again.", file=file)) from None

    def save(self, folder: Path) -> None:
        state_files.save(folder / MANIFEST_FILE, self.as_json(), _VERSION)

    def as_json(self) -> dict[str, Any]:
        launches = [launch.as_json() for launch in self.launches]
        notices = list(map(as_json, self.notices))
        return {**vars(self), "lineage": vars(self.lineage), "launches": launches, "notices": notices}

    def superseding_id(self, superseded: list[str]) -> str:
        """Return the id on a server for these points, where the experiments `superseded` hold earlier values."""
        version = hashlib.sha256(repr((superseded, sorted(self.history.items()))).encode()).hexdigest()
        return f"{self.id}-r{version[:8]}"

    def is_whole(self, folder: Path) -> bool:
        """Tell whether the run file is as long as it was written."""
        run_file = run_file_in(folder, self.id)
        size = run_file.stat().st_size if run_file.is_file() else -1
        return size >= self.size if self.is_open else size == self.size

    def is_extended_by(self, run: Run) -> bool:
        """Tell whether every stored point is still there, with only later steps or new keys added.

        Times that were only guessed from a file's date may have changed.
        """
        return all(
            _points_digest(key, run.get(key).take(slice(count)), self.clock) == digest
            for key, (count, digest) in self.history.items()
        )


def run_file_in(folder: Path, id: str) -> Path:
    return folder / f"run-{id}.swanlab"


def id_in(folder_name: str) -> str:
    """Return the id in a run folder's name, which is `run-DATE-ID`."""
    return folder_name.split("-", 2)[-1]


def stem_of(id: str) -> str:
    """Return what the ids of runs with one first row share."""
    return id.partition("-")[0]


def point_digests(run: Run) -> dict[str, tuple[int, str]]:
    """Return a manifest's `history`."""
    return {key: (len(points), _points_digest(key, points, run.clock)) for key, points in run.series.items()}


def _points_digest(key: str, points: Series, clock: str) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(points.steps, "<i8").data)
    digest.update(np.ascontiguousarray(points.values, "<f8").data)
    if clock != "file" and not key.startswith(metrics.SYSTEM_PREFIX):
        digest.update(np.round(points.times[:1]).astype("<i8").data)  # another --tz moves them all
    return digest.hexdigest()[:20]


def digest_of(run: Run, history: dict[str, tuple[int, str]]) -> str:
    """Return a digest that changes with anything that is worth storing again."""
    config = {key: value for key, value in run.config.items() if key not in _INCIDENTAL}
    images = {key: hashlib.sha256(data).hexdigest() for key, data in run.images.items()}
    console = [text for _, _, text in run.console]
    error = run.error.rpartition("\n(from ")[0]
    content = [run.name, run.state, error, config, history, images, console, run.given]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
