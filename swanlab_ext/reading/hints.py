"""What the names of files and folders suggest. Content has the last word."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from swanlab_ext.plain import encodable

# Names that a framework gives to the logs of one job's processes.
_PROCESS = re.compile(r"(?:/rank_|/workerlog\.|/worker_|msrun_log[^/]*/[^/]*_)(\d{1,6})(?=/[^/]+$|(?:\.log)?$)")
_NODE = re.compile(r"(?:run_log-(?:N?\d+-)?R?|npu_info-R?)(\d{1,6})(?=(?:[-_]WS\d+)?\.\w+$)")
_MAYBE_NODE = re.compile(r"(?:node|rank|worker)[-_]?(\d{1,4})(?!\d)(?=[^/]*$|/(?:[^/]*/){0,2}[^/]*$)", re.IGNORECASE)
_NODE_FOLDER = re.compile(r"(?<=/)((?:node|worker)[-_]?)\d+(?=/)", re.IGNORECASE)
_INNER_FOLDER = re.compile(
    r"(?:run_|train_)?logs?|output|scripts|.*msrun_log.*|(?:rank|node|worker)[-_]?\d+|checkpoint-\d+|saved_checkpoints",
    re.IGNORECASE,
)
_GENERIC_STEM = re.compile(
    r"(?:train(?:ing|er)?|info|std(?:out|err)|out(?:put)?|nohup|run|main|worker|workerlog|node|rank|log|console|metrics)"
    r"(?:[-_.]?(?:log|state|(?:node|rank)?\d{1,3}))?|.*run_log.*|grpo_metrics.*",
    re.IGNORECASE,
)
_ROTATED = re.compile(r"(.+\.(?:log|txt|out))\.(\d{1,3})")


def natural(text: object) -> list[object]:
    """A sort key that puts `run_9` before `run_10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(text)))]


def job_folder(path: Path) -> Path:
    """The folder of the job that wrote this file: above `logs/`, `output/log/rank_0/` and the like."""
    folder = path.parent
    if re.fullmatch(r"rank_\d+", folder.name) and folder.parent.name.startswith("log"):
        folder = folder.parent.parent
    while _INNER_FOLDER.fullmatch(folder.name):
        folder = folder.parent
    return folder


def rotation(path: Path) -> tuple[Path, int]:
    """The log that this file is a part of, and the part's age."""
    name = path.name.removesuffix(".gz")
    found = _ROTATED.fullmatch(name)
    return (path.with_name(found[1]), int(found[2])) if found else (path.with_name(name or path.name), 0)


@dataclass(frozen=True)
class Source:
    """One log: a file, or its rotated parts from oldest to newest."""

    path: Path
    parts: tuple[Path, ...]
    named: bool = False  # by the user, not found in a folder

    @cached_property
    def _rank(self) -> re.Match[str] | None:
        text = self.path.as_posix()
        return _PROCESS.search(text) or _NODE.search(text) or _MAYBE_NODE.search(text)

    @property
    def rank(self) -> int | None:
        return int(self._rank[1]) if self._rank else None

    @property
    def is_process_log(self) -> bool:
        return self._rank is not None and self._rank.re is _PROCESS

    @property
    def rank_is_certain(self) -> bool:
        """`lora_rank8.log` only looks like a rank's log."""
        return self._rank is not None and self._rank.re is not _MAYBE_NODE

    @cached_property
    def family(self) -> str:
        """The name that the logs of all ranks of one launch share."""
        text, found = self.path.as_posix(), self._rank
        return _NODE_FOLDER.sub(r"\1*", f"{text[: found.start(1)]}*{text[found.end(1) :]}") if found else text

    @cached_property
    def kin(self) -> str:
        """The name that they also share with other launches, whose time stamps differ."""
        return re.sub(r"\d{4}[\d_:T-]*\d", "*", self.family)

    @property
    def facts(self) -> dict[str, int]:
        patterns = {"devices": r"[-_]WS([1-9]\d{0,5})(?!\d)", "nodes": r"run_log-N?([1-9]\d{0,4})-"}
        return {fact: int(found[1]) for fact, p in patterns.items() if (found := re.search(p, self.path.name))}

    @property
    def title(self) -> str | None:
        """The file's name, if that says anything about the job."""
        stem = self.path.stem
        return None if _GENERIC_STEM.fullmatch(stem) else encodable(stem)
