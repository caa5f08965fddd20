"""Sort the files that a walk found into jobs and sources, by their names."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from swanlab_ext.failures import plog
from swanlab_ext.reading.sources import layouts, related
from swanlab_ext.reading.sources.attachments import Attachments, resumed_checkpoint
from swanlab_ext.reading.sources.folder_names import names_of_folders, without_pod_number
from swanlab_ext.reading.sources.scratch import STDIN, Origin, Scratch
from swanlab_ext.reading.sources.source import PassedOver, Source, natural, rotation
from swanlab_ext.reading.sources.walk import ATTACHMENTS, FolderCache, Walk, refuse_address

__all__ = ["Job", "JobFinder", "PassedOver", "find_jobs"]

_EVENT_FOLDER_DEPTH = 3  # how far below a job's own folder TensorBoard's may lie


@dataclass
class Job:
    """The files that are read together. They may hold several runs, as a folder of SLURM's or ModelArts' logs does."""

    folder: Path  # for pods in folders of their own, it stands for them all, and need not exist
    name: str = ""
    sources: list[Source] = field(default_factory=list)
    attachments: list[Path] = field(default_factory=list)
    device_logs: list[Path] = field(default_factory=list)  # read only to explain a failure
    alias: str | None = None  # stands for its sources in the catalog, where those are only a pipe's copy
    shares_folder: bool = False  # with runs that are read apart from it
    origin: Origin | None = None  # if its files are temporary copies

    def shown(self, path: object) -> str:
        """Return one of its paths as the user knows it."""
        return self.origin.shown(path) if self.origin else str(path)

    @property
    def path(self) -> Path:
        """Its folder as the user knows it."""
        return Path(self.shown(self.folder))

    @property
    def key(self) -> str:
        """What tells it from the other jobs that were found with it. It is the same each time."""
        return f"{self.origin.given}:{self.path}" if self.origin else str(self.folder)

    @property
    def files(self) -> list[Path]:
        return [part for source in self.sources for part in source.parts] + self.attachments + self.device_logs

    def device_logs_of(self, sources: list[Source], takes_unnamed: bool) -> list[Path]:
        """Return the plog files of the launch that wrote these sources.

        A platform keeps them in a folder with the launch's name. `takes_unnamed`: take those that lie elsewhere too.
        """
        launches = {source.launch for source in sources} | ({None} if takes_unnamed else set())
        return [file for file in self.device_logs if _launch_of_device_log(file) in launches]


@lru_cache(maxsize=2**16)  # asked for each of a folder's runs, at every poll
def _launch_of_device_log(file: Path) -> str | None:
    source = Source(file, (file,))
    return source.launch if source.launch_is_certain else None


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return a path that the user gave, as it stands in the jobs found below it. Links are not followed."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def find_jobs(paths: Iterable[Path], scratch: Scratch) -> tuple[list[Job], list[PassedOver]]:
    """Return the jobs below these paths, and what is in none. The jobs can be read for as long as `scratch` is open."""
    return JobFinder(paths, scratch).find()


class JobFinder:
    """Finds the jobs below some paths, again and again. Where nothing has changed, that costs one `stat` a folder."""

    def __init__(self, paths: Iterable[Path], scratch: Scratch) -> None:
        self.run_files: list[Path] = []  # SwanLab's own, as of the last `find`
        self._paths = list(paths)
        for path in self._paths:
            refuse_address(path)
        self._scratch = scratch
        self._folders = FolderCache()
        self._files: list[Path] = []
        self._numbered: list[dict[int, list[Path]]] = []
        self._of_nodes: set[Path] = set()
        self._jobs: list[Job] = []
        self._passed_over: list[PassedOver] = []
        self._sources: dict[Path, Source] = {}  # by file. They remember what their names mean.

    def find(self) -> tuple[list[Job], list[PassedOver]]:
        """Return the jobs, and what is in none. Each list is the very same as last time if it has not changed."""
        self._folders.begin_walk()
        walk = Walk(self._scratch, self._folders)
        for path in self._paths:
            if path == STDIN:
                walk.visit_stdin()
            else:
                walk.visit(absolute_path(path))
        self.run_files = walk.run_files
        if walk.passed_over != self._passed_over:
            self._passed_over = walk.passed_over
        if walk.files != self._files:
            self._numbered = related.numbered_files(walk.files)
        of_nodes = related.files_of_nodes(self._numbered)
        if (walk.files, of_nodes) != (self._files, self._of_nodes):
            self._of_nodes = of_nodes
            self._jobs = self._jobs_of(walk)
            self._files = walk.files
        return self._jobs, self._passed_over

    def _jobs_of(self, walk: Walk) -> list[Job]:
        by_folder = self._sorted_into_folders(walk)
        _put_events_with_their_logs(by_folder)
        _put_wandb_consoles_with_their_events(by_folder)
        _put_resumes_with_their_first_launches(by_folder)
        jobs = [job for job in by_folder.values() if job.sources or job.device_logs]
        for job in jobs:
            job.sources = _with_numbering_checked(related.with_streams_paired(related.with_trees_grouped(job.sources)))
            if walk.origins:
                job.origin = next(filter(None, map(walk.origins.get, [job.folder, *job.folder.parents])), None)
        names = names_of_folders(map(_home, jobs))
        for job in jobs:
            job.name = names[_home(job)]
        return sorted(jobs, key=lambda job: (natural(_home(job)), job.origin is not None))

    def _sorted_into_folders(self, walk: Walk) -> dict[Path, Job]:
        jobs: dict[Path, Job] = {}
        known = self._sources
        self._sources = {}

        def job_of(source: Source) -> Job:
            self._sources[source.parts[0]] = source
            if source.job_folder not in jobs:
                jobs[source.job_folder] = Job(source.job_folder)
            return jobs[source.job_folder]

        parts_by_log: dict[Path, list[Path]] = defaultdict(list)
        for file in walk.files:
            if file.name in ATTACHMENTS:
                job_of(known.get(file) or Source(file, (file,))).attachments.append(file)
            elif plog.FILE_NAME.fullmatch(file.name):
                job_of(known.get(file) or Source(file, (file,))).device_logs.append(file)
            else:
                parts_by_log[rotation(file)[0]].append(file)
        for log, parts in parts_by_log.items():
            if len(parts) > 1:
                parts.sort(key=lambda file: (-rotation(file)[1], file.suffix != ".gz"))
            source = Source(log, tuple(parts), not walk.named.isdisjoint(parts), is_numbered_node=log in self._of_nodes)
            if known.get(parts[0]) == source:
                source = known[parts[0]]
            job_of(source).sources.append(source)
        return jobs


def _put_events_with_their_logs(jobs: dict[Path, Job]) -> None:
    """Move event files to the job with text logs above them, since their folder may have any name."""
    with_text = {folder for folder, job in jobs.items() if any(not source.is_event_file for source in job.sources)}
    for job in (job for job in jobs.values() if job.sources and job.folder not in with_text):
        above = map(without_pod_number, job.folder.parents[:_EVENT_FOLDER_DEPTH])
        if owner := next((folder for folder in above if folder in with_text), None):
            jobs[owner].sources += job.sources
            job.sources = []


def _put_wandb_consoles_with_their_events(jobs: dict[Path, Job]) -> None:
    """Move a console that wandb kept to the one job, beside wandb's folder, whose event file began with it.

    They are only read together. Whether they are one run depends on their values.
    """
    runs_by_project: dict[Path, list[Path]] = defaultdict(list)
    for folder, job in jobs.items():
        if job.sources and folder.parent.name == layouts.TRACKER_FOLDER:
            runs_by_project[folder.parent.parent].append(folder)
    if not runs_by_project:
        return
    owners = {source.path: job for job in jobs.values() for source in job.sources if source.is_event_file}
    events_by_project: dict[Path, list[Path]] = defaultdict(list)
    for file in owners:
        for folder in runs_by_project.keys() & file.parents:
            events_by_project[folder].append(file)
    for project, event_files in events_by_project.items():
        for run_folder, files in related.event_files_of_wandb_runs(runs_by_project[project], event_files).items():
            owner, *others = {owners[file].folder for file in files}
            if not others and owner != run_folder:
                jobs[owner].sources += jobs[run_folder].sources
                jobs[run_folder].sources = []


def _put_resumes_with_their_first_launches(jobs: dict[Path, Job]) -> None:
    """Move the files of each of ms-swift's folders to the job of the one beside it whose checkpoint it resumed."""
    owners: dict[Path, Job] = {}
    for folder in sorted((folder for folder in jobs if layouts.VERSION_FOLDER.fullmatch(folder.name)), key=natural):
        job = jobs[folder]
        resumed = owners and resumed_checkpoint(Attachments(job.attachments).settings)
        if resumed and (owner := owners.get(folder.parent / resumed[0].parent.name)):
            owners[folder] = owner
            owner.sources += job.sources
            owner.attachments += job.attachments
            job.sources = []
        elif job.sources:
            owners[folder] = job


def _home(job: Job) -> Path:
    """Return the folder that a job is named after."""
    return job.origin.as_if_unpacked(job.folder) if job.origin else job.folder


def _with_numbering_checked(sources: list[Source]) -> list[Source]:
    """Mark the folders that only look like ranks, as `rank_8` and `rank_16` do. Ranks count from 0, or have no gaps."""
    ranks_by_name: dict[str, set[int]] = defaultdict(set)
    for source in sources:
        if source.rank_is_in_folder_name and not source.launch_is_certain:
            ranks_by_name[source.launch_name].add(source.rank or 0)
    sweeps = {name for name, ranks in ranks_by_name.items() if 0 not in ranks and max(ranks) - min(ranks) >= len(ranks)}
    if not sweeps:
        return sources
    return [
        replace(source, numbered_like_ranks=False) if source.launch_name in sweeps else source for source in sources
    ]
