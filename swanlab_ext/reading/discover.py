"""Walk the user's paths and sort the files into jobs, by name alone: nothing is opened here."""

import errno
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from swanlab_ext.formats import FILE_NAMES, layouts, plog
from swanlab_ext.plain import encodable
from swanlab_ext.reading.source import Source, job_folder, natural, rotation

_ATTACHMENTS = layouts.SETTINGS_FILES + layouts.IMAGE_FILES
_DATA_FOLDERS = re.compile(r"data|data_?sets?|corpus|tokenizer", re.IGNORECASE)
_WEIGHTS_OR_DATA = re.compile(
    r".*\.(?:safetensors|bin|pt|pth|ckpt|distcp|pd\w+|gguf|onnx|h5|npy|npz|pkl|pickle|parquet|arrow|idx|csv|tsv|model"
    r"|mindrecord\d*|db|tiktoken|metadata)|events\.out\..*|(?:vocab|merges|train|test|dev|valid|val)\.(?:jsonl)"
    r"|(?:vocab|merges)\.txt|.*(?:data|dataset|alpaca|predictions)\w*\.jsonl",
    re.IGNORECASE,
)
_BINARY = re.compile(r".*\.(?:wandb|swanlab|so|pyc)")
_NOT_A_LOG = re.compile(
    r".*\.(?:pyi?|sh|md|rst|ya?ml|toml|ini|cfg|ipynb|html?|js|css|jinja|png|jpe?g|gif|svg|pdf|zip|tar|tgz|xz|bz2|7z"
    r"|whl|c|cpp|h|xlsx?|docx?|mp[34]|wav|lock)|(?!.*(?:state|log|metrics)).*\.json|\..*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class PassedOver:
    path: Path
    reason: str
    serious: bool = False  # something that the user asked for, or would expect, is missing from the result
    failure: bool = False


@dataclass
class Job:
    folder: Path
    name: str = ""
    sources: list[Source] = field(default_factory=list)
    attachments: list[Path] = field(default_factory=list)
    device_logs: list[Path] = field(default_factory=list)  # read only to explain a failure
    alias: str | None = None  # stands for its sources in the catalog, where those are only a pipe's copy
    shares_folder: bool = False  # with runs that are read apart from it

    @property
    def files(self) -> list[Path]:
        return [part for source in self.sources for part in source.parts] + self.attachments + self.device_logs


def find_jobs(paths: Iterable[Path]) -> tuple[list[Job], list[PassedOver]]:
    walk = _Walk()
    for path in paths:
        walk.visit(Path(os.path.abspath(path.expanduser())))
    jobs: dict[Path, Job] = {}
    parts: dict[Path, list[Path]] = {}

    def job_of(file: Path) -> Job:
        folder = job_folder(file)
        return jobs.setdefault(folder, Job(folder))

    for file in walk.files:
        if file.name in _ATTACHMENTS:
            job_of(file).attachments.append(file)
        elif plog.FILE_NAME.fullmatch(file.name):
            job_of(file).device_logs.append(file)
        else:
            parts.setdefault(rotation(file)[0], []).append(file)
    for log, files in parts.items():
        files.sort(key=lambda file: (-rotation(file)[1], file.suffix != ".gz"))
        job_of(log).sources.append(Source(log, tuple(files), named=any(file in walk.named for file in files)))
    found = sorted(
        (job for job in jobs.values() if job.sources or job.device_logs), key=lambda job: natural(job.folder)
    )
    for job in found:
        job.sources = _with_numbering_checked(job.sources)
    _name(found)
    return found, walk.passed_over


def _with_numbering_checked(sources: list[Source]) -> list[Source]:
    """Folders of ranks count from 0, or at least without gaps. `rank_8`, `rank_16` and `rank_32` are a sweep."""
    numbers: dict[str, set[int]] = defaultdict(set)
    for source in (source for source in sources if source.rank_is_in_folder_name):
        numbers[source.launch_name].add(source.rank or 0)
    unlike = {name for name, own in numbers.items() if 0 not in own and max(own) - min(own) >= len(own)}
    return [replace(s, numbered_like_ranks=False) if unlike and s.launch_name in unlike else s for s in sources]


def _name(jobs: list[Job]) -> None:
    """A job is named after its folder, with as many of the folders above it as make the name unique."""
    depth = 1
    while jobs:
        names = [encodable("-".join(job.folder.parts[1:][-depth:])) or "run" for job in jobs]
        counts = Counter(names)
        for job, name in zip(jobs, names, strict=True):
            job.name = name
        jobs = [job for job in jobs if counts[job.name] > 1 and len(job.folder.parts) > depth + 1]
        depth += 1


class _Walk:
    def __init__(self) -> None:
        self.files: list[Path] = []
        self.named: set[Path] = set()
        self.passed_over: list[PassedOver] = []
        self._seen: dict[object, Path] = {}

    def visit(self, root: Path) -> None:
        pending, links = [root], list[Path]()
        while pending or links:  # links come last, so that a folder keeps its own name and not `latest`
            path = pending.pop() if pending else links.pop(0)
            try:
                for child in self._enter(path, root):
                    (links if child.is_symlink() else pending).append(child)
            except OSError as error:
                missing = isinstance(error, FileNotFoundError) and path == root
                reason = "it does not exist; check the path" if missing else f"it cannot be read ({error.strerror})"
                is_broken_link = path != root and error.errno in (errno.ENOENT, errno.ELOOP)
                self.passed_over.append(PassedOver(path, reason, serious=True, failure=not is_broken_link))

    def _enter(self, path: Path, root: Path) -> Iterator[Path]:
        status, named = path.stat(), path == root
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
        if identity in self._seen:
            if not named:
                self._pass(path, f"it is a link to {self._seen[identity]}, which is read already", serious=True)
        elif stat.S_ISDIR(status.st_mode):
            self._seen[identity] = path
            if not named and layouts.FOLDER_WITHOUT_LOGS.fullmatch(path.name):
                self._pass(path, "folders of this name hold no training log")
                return
            names = sorted(os.listdir(path), key=natural, reverse=True)
            if any(name.startswith("run-") and name.endswith(".swanlab") for name in names):
                self._pass(path, "it is a SwanLab run already; `swanlab-ext upload` sends it to a server")
            elif path.name == layouts.TRACKER_FOLDER:
                consoles = (
                    path / name / layouts.TRACKER_CONSOLE for name in filter(layouts.TRACKER_RUN.fullmatch, names)
                )
                yield from filter(Path.exists, consoles)
            else:
                yield from (path / name for name in names)
        elif not stat.S_ISREG(status.st_mode):
            self._pass(path, "it is a pipe, socket or device; save the log to a file", serious=True)
        elif (not named or _BINARY.fullmatch(path.name)) and (reason := _why_closed(path, root)):
            self.passed_over.append(PassedOver(path, reason, serious=named, failure=named))
        else:
            self._seen[identity] = path
            self.files.append(path)
            if named:
                self.named.add(path)

    def _pass(self, path: Path, reason: str, serious: bool = False) -> None:
        self.passed_over.append(PassedOver(path, reason, serious))


def _why_closed(path: Path, root: Path) -> str | None:
    name = path.name.removesuffix(".gz")
    if name in _ATTACHMENTS or name in FILE_NAMES:
        return None
    in_data_folder = path.parent != root and _DATA_FOLDERS.fullmatch(path.parent.name) and "log" not in name
    if _WEIGHTS_OR_DATA.fullmatch(name) or (in_data_folder and name.endswith((".jsonl", ".json", ".txt"))):
        return "it is named like weights or data, which are never opened; name the file itself to read it"
    if _BINARY.fullmatch(name):
        return "it is a binary file, not a text log"
    if _NOT_A_LOG.fullmatch(name):
        return "files of this type are not training logs; if this one is, give its own path"
    if "plog" in path.parts[-3:-1] and not plog.FILE_NAME.fullmatch(name):
        return "it lies among the logs of CANN, but is none of them"
    if path.parent.name.startswith("checkpoint-"):
        return "it is part of a checkpoint"
    return None
