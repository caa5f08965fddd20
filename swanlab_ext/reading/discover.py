"""Walk the user's paths and sort the files into jobs, by name alone: nothing is opened here."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from swanlab_ext.plain import encodable
from swanlab_ext.reading.hints import Source, job_folder, natural, rotation

SETTINGS_FILES = ("training_args.yaml", "exp-config.yaml", "exp_config.yaml", "exp-config.yml")
IMAGE_FILES = ("training_loss.png", "training_eval_loss.png", "training_reward.png")

_CLOSED_FOLDERS = re.compile(r"plog|lora_merged|global_step_?\d+|iter_\d+|kernel_meta\w*|__pycache__|wandb|\..+")
_DATA_FOLDERS = re.compile(r"data|data_?sets?|corpus|tokenizer", re.IGNORECASE)
_WEIGHTS_OR_DATA = re.compile(
    r".*\.(?:safetensors|bin|pt|pth|ckpt|distcp|pd\w+|gguf|onnx|h5|npy|npz|pkl|pickle|parquet|arrow|idx|csv|tsv|model"
    r"|mindrecord\d*|db|tiktoken|metadata)|events\.out\..*|(?:vocab|merges|train|test|dev|valid|val)\.(?:jsonl)"
    r"|(?:vocab|merges)\.txt|.*(?:data|dataset|alpaca|predictions)\w*\.jsonl",
    re.IGNORECASE,
)
_NOT_A_LOG = re.compile(
    r".*\.(?:py[ci]?|sh|md|rst|ya?ml|toml|ini|cfg|ipynb|html?|js|css|jinja|png|jpe?g|gif|svg|pdf|zip|tar|tgz|xz|bz2|7z"
    r"|whl|so|o|c|cpp|h|xlsx?|docx?|mp[34]|wav|lock|swanlab)|(?!.*(?:state|log|metrics)).*\.json|\..*",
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
    shares_folder: bool = False  # with runs that are read apart from it

    @property
    def files(self) -> list[Path]:
        return [part for source in self.sources for part in source.parts] + self.attachments


def find_jobs(paths: Iterable[Path]) -> tuple[list[Job], list[PassedOver]]:
    walk = _Walk()
    for path in paths:
        walk.visit(Path(os.path.abspath(path.expanduser())))
    jobs: dict[Path, Job] = {}
    parts: dict[Path, list[Path]] = {}
    for file in walk.files:
        if file.name in SETTINGS_FILES + IMAGE_FILES:
            jobs.setdefault(job_folder(file), Job(job_folder(file))).attachments.append(file)
        else:
            parts.setdefault(rotation(file)[0], []).append(file)
    for log, files in parts.items():
        files.sort(key=lambda file: (-rotation(file)[1], file.suffix != ".gz"))
        source = Source(log, tuple(files), named=any(file in walk.named for file in files))
        jobs.setdefault(job_folder(log), Job(job_folder(log))).sources.append(source)
    found = sorted((job for job in jobs.values() if job.sources), key=lambda job: natural(job.folder))
    _name(found)
    return found, walk.passed_over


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
                self.passed_over.append(PassedOver(path, reason, serious=True, failure=path == root))

    def _enter(self, path: Path, root: Path) -> Iterator[Path]:
        status, named = path.stat(), path == root
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
        if identity in self._seen:
            if not named:
                self._pass(path, f"it is a link to {self._seen[identity]}, which is read already", serious=True)
        elif stat.S_ISDIR(status.st_mode):
            self._seen[identity] = path
            if not named and _CLOSED_FOLDERS.fullmatch(path.name):
                self._pass(path, "folders of this name hold no training log")
                return
            names = sorted(os.listdir(path), key=natural, reverse=True)
            if any(name.startswith("run-") and name.endswith(".swanlab") for name in names):
                self._pass(path, "it is a SwanLab run already; `swanlab-ext upload` sends it to a server")
            else:
                yield from (path / name for name in names)
        elif not stat.S_ISREG(status.st_mode):
            self._pass(path, "it is a pipe, socket or device; save the log to a file", serious=True)
        elif not named and (reason := _why_closed(path, root)):
            self._pass(path, reason)
        else:
            self._seen[identity] = path
            self.files.append(path)
            if named:
                self.named.add(path)

    def _pass(self, path: Path, reason: str, serious: bool = False) -> None:
        self.passed_over.append(PassedOver(path, reason, serious))


def _why_closed(path: Path, root: Path) -> str | None:
    name = path.name.removesuffix(".gz")
    if name in SETTINGS_FILES + IMAGE_FILES or name in ("trainer_log.jsonl", "trainer_state.json"):
        return None
    in_data_folder = path.parent != root and _DATA_FOLDERS.fullmatch(path.parent.name) and "log" not in name
    if _WEIGHTS_OR_DATA.fullmatch(name) or (in_data_folder and name.endswith((".jsonl", ".json", ".txt"))):
        return "it is named like weights or data, which are never opened; name the file itself to read it"
    if _NOT_A_LOG.fullmatch(name):
        return "its name is not a log's; name the file itself to read it"
    if path.parent.name.startswith("checkpoint-"):
        return "it is part of a checkpoint"
    return None
