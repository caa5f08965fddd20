"""The scenes of a job's launches that have no step: those that are starting, and those that died so."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from swanlab_ext.following.job import FileWatch
from swanlab_ext.following.life_cycle import Sight
from swanlab_ext.following.scene import Scene, with_end
from swanlab_ext.following.status import Status
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_reader import Reading
from swanlab_ext.reading.sources.jobs import Job

_BYTES_THAT_TELL = 2**20


@dataclass
class SteplessLaunch:
    """It has no experiment, so it is known by the name that its logs share."""

    id: str
    scene: Scene
    files: list[Path]


def stepless_launches(job: Job, reading: Reading, watch: FileWatch, is_over: bool) -> list[SteplessLaunch]:
    dead_runs = [run for run in reading.runs if not run.has_steps]
    if not reading.starting and not dead_runs:
        return []
    source_of = {job.shown(file): source for source in job.sources for file in source.parts}
    launches: dict[str, SteplessLaunch] = {}

    def add(file: str, name: str | None, dead: Run | None) -> None:
        source = source_of.get(file)
        stem = source.launch if source else str(job.folder)
        files = [part for other in job.sources if other.launch == stem for part in other.parts] or job.files
        sight = Sight(None, watch.size(files), watch.written_at(files))
        name = name or (source and len(reading.runs) > 0 and source.title) or job.name
        scene = Scene(with_end(sight, "aborted", None, is_over), Status(name))
        if dead and dead.failure:
            sight = with_end(sight, dead.state, dead.failure, is_over)
            sight = replace(sight, end_mark=_mark_of(dead.failure))
            scene = Scene(sight, Status(name), failure=dead.failure, has_unread_steps=dead.has_unread_steps)
        launches[stem] = SteplessLaunch(job.shown(stem), scene, files)

    for starting in reading.starting:
        add(job.shown(starting), None, None)
    for run in dead_runs:
        add((run.failure and run.failure.file) or "", run.name, run)
    return list(launches.values())


def _mark_of(failure: Failure) -> str:
    """Tell one death from the next with the same message: by the log up to the error, which has a clock or a pid."""
    lines = []
    with suppress(OSError), open(failure.file or "", "rb") as file:
        lines = file.read(_BYTES_THAT_TELL).split(b"\n")[: failure.line]
    return hashlib.sha256(b"\n".join([*lines, ascii((failure.line, failure.kind)).encode()])).hexdigest()[:16]
