"""A source, which is one log with its rotated parts, and what its path says. Its content may show otherwise."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Literal

from swanlab_ext.errors import cause_of, show_traceback
from swanlab_ext.failures import plog
from swanlab_ext.language import say
from swanlab_ext.plain import encodable
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.folder_names import outer_folder
from swanlab_ext.reading.sources.layouts import Layout

_NUMBER_GROUPS = ("rank", "local_rank", "node")
_GROUPS_THAT_DIFFER_IN_A_LAUNCH = (*_NUMBER_GROUPS, "role", "tree", "varies")
_TIME_STAMP = re.compile(r"(?:(?<=/)v\d+-)?\d{4}[\d_:T-]*\d")
_DIGITS = re.compile(r"([0-9]+)")
_END_OF_TIME = 99991231_235959


def natural(text: object) -> list[object]:
    """Return a sort key that puts `run_9` before `run_10`."""
    return [int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(str(text)))]


def rotation(path: Path) -> tuple[Path, int]:
    """Return the log that this file is a part of, and the part's age: 0 for the newest, and more for an older one."""
    name = path.name.removesuffix(".gz")
    if found := layouts.NUMBERED_PART.fullmatch(name):
        return path.with_name(found["log"]), int(found["age"])
    if found := layouts.DATED_PART.fullmatch(name):
        return path.with_name(found["log"]), _END_OF_TIME - int(found["day"] + found["time"])
    return (path if name in ("", path.name) else path.with_name(name)), 0


@dataclass(frozen=True)
class Source:
    """One log, and the job, launch, node and rank that its path tells."""

    path: Path
    parts: tuple[Path, ...]  # its files when it was found, oldest first
    named: bool = False  # by the user, not found in a folder
    # What only the names of other files can tell:
    numbered_like_ranks: bool = True  # together with the sources of the same `launch_name`
    other_stream: Path | None = None  # the path of the source that is the other half of its console
    is_numbered_node: bool = False  # and no task of an array, which has the same kind of name
    first_tree: str = ""  # of the trees that torchrun's nodes made at one launch

    def __getstate__(self) -> dict[str, object]:
        """Leave out what is cached, since a match cannot be sent to another process."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def possible_files(self) -> list[Path]:
        """Its parts, and the names that one more rotation would give them, oldest first."""
        if not layouts.NUMBERED_PART.fullmatch(f"{self.path.name}.1"):
            return list(self.parts)
        dated = [part for part in self.parts if layouts.DATED_PART.match(part.name)]
        ages = {rotation(part)[1] for part in self.parts if part not in dated} or {0}
        ages |= {age + 1 for age in ages}
        names = [self.path.name + (f".{age}" if age else "") for age in sorted(ages, reverse=True)]
        return dated + [self.path.with_name(name + ending) for name in names for ending in (".gz", "")]

    @cached_property
    def is_event_file(self) -> bool:
        return bool(layouts.EVENT_FILE.fullmatch(self.path.name))

    @cached_property
    def _layout(self) -> Layout:
        if self.is_event_file:  # its name has a host's in it, such as node3
            return layouts.PLAIN
        if self.is_numbered_node:
            return layouts.NUMBERED_NODE
        text = self.path.as_posix()
        return next((layout for layout in layouts.LAYOUTS if layout.pattern.search(text)), layouts.PLAIN)

    @cached_property
    def _match(self) -> re.Match[str]:
        return next(self._layout.pattern.finditer(self.path.as_posix()))

    def _group(self, name: str) -> str | None:
        return self._match[name] if name in self._layout.pattern.groupindex else None

    def _filled(self, template: str) -> str:
        return template.format(above=self._match.string[: self._match.start()], **self._match.groupdict(""))

    def _starred(self, *groups: str) -> str:
        """Return its path with a `*` in place of each of these groups."""
        text = self._match.string
        spans = [self._match.span(group) for group in groups if self._group(group) is not None]
        for start, end in sorted(spans, reverse=True):
            text = f"{text[:start]}*{text[end:]}"
        return text if self._layout is layouts.PLAIN else layouts.NODE_IN_FOLDER_NAME.sub("*", text)

    # The job

    @cached_property
    def job_folder(self) -> Path:
        """The folder of the job that wrote it: above `logs/`, `output/log/rank_0/` and the like."""
        if self._layout.folder:
            return outer_folder(Path(self._filled(self._layout.folder + "/")))
        folder = self.path.parent
        if layouts.TRACKER_RUN.fullmatch(folder.parent.name):
            return folder.parent
        while self.is_event_file and layouts.EVENT_FOLDER.fullmatch(folder.name):
            folder = folder.parent
        if plog.FILE_NAME.fullmatch(self.path.name):
            while plog.FOLDER.fullmatch(folder.name) or layouts.INNER_FOLDER.fullmatch(folder.name):
                folder = folder.parent
        return outer_folder(folder)

    @property
    def job(self) -> str | None:
        """What the platform calls its job, such as `modelarts-job-ID`. One folder may hold many."""
        return encodable(self._filled(self._layout.job)) or None

    @property
    def title(self) -> str | None:
        """What its name says about the job, if anything."""
        if self.launch_is_certain:
            return self.job
        if self.is_event_file:
            folder = self.path.parent.name
            return None if layouts.EVENT_FOLDER.fullmatch(folder) else encodable(folder)
        stem = self.path.stem
        return None if layouts.GENERIC_STEM.fullmatch(stem) else encodable(stem)

    @property
    def facts(self) -> dict[str, int]:
        """The numbers of devices and of nodes, where its name has them."""
        found = {fact: pattern.search(self.path.name) for fact, pattern in layouts.FACTS_IN_NAMES.items()}
        return {fact: int(match[1]) for fact, match in found.items() if match}

    # The launch

    @property
    def launch_is_certain(self) -> bool:
        """Whether a platform named it. Then it says nothing of any source with another `launch`."""
        return bool(self._layout.launch)

    @cached_property
    def launch(self) -> str:
        """What all logs of its launch share, whatever their node, rank or stream. A log may hold later launches too."""
        if self.launch_is_certain:
            return self._filled(self._layout.launch) + self._launch_mark
        if self.other_stream and self.stream == "err":
            return Source(self.other_stream, (), is_numbered_node=self.is_numbered_node).launch
        return layouts.STREAM_ENDING.sub("", self.launch_name)

    @cached_property
    def launch_name(self) -> str:
        """Its path without the node and the rank: what the ranks' versions of one log share."""
        return self._starred(*_GROUPS_THAT_DIFFER_IN_A_LAUNCH) + self._launch_mark

    @property
    def _launch_mark(self) -> str:
        return f"#{self.first_tree}" if self.first_tree else ""

    @cached_property
    def run_name(self) -> str:
        """Without time stamps and the restart's number as well: what the sources of all launches of one run share."""
        name = self._starred(*_GROUPS_THAT_DIFFER_IN_A_LAUNCH, "attempt")
        return _TIME_STAMP.sub("*", self.path.parent.as_posix() if self.is_event_file else name)

    # The node and the rank

    @property
    def tree(self) -> str | None:
        """The random name that torchrun gave its node's folder."""
        return self._group("tree")

    @property
    def node(self) -> str | None:
        """What tells its node from the others of its launch, if its name does."""
        number = self._group("node")
        return self.tree if number is None else f"{self._group('role') or 'node'}-{number}"

    @cached_property
    def rank(self) -> int | None:
        """The number of its process or node, which puts the logs of a launch in order."""
        return next((int(number) for number in map(self._group, _NUMBER_GROUPS) if number), None)

    @property
    def rank_is_certain(self) -> bool:
        """`lora_rank8.log` only looks like a rank's log."""
        return self.rank is not None and not self._layout.is_guess and self.numbered_like_ranks

    @property
    def is_process_log(self) -> bool:
        """Whether one process wrote it, and not a whole node."""
        return self.rank_is_certain and self._group("node") is None

    @property
    def rank_is_local(self) -> bool:
        """Whether each node counts from 0. Then `rank` is the job's own only if the launch has one node."""
        return self._group("local_rank") is not None

    @property
    def rank_is_in_folder_name(self) -> bool:
        match = self._match
        return any("/" in match.string[match.end(group) :] for group in _NUMBER_GROUPS if self._group(group))

    # The stream

    @property
    def stream(self) -> Literal["out", "err"]:
        """Which half of a console its name suggests. It is only a half if it has an `other_stream`."""
        words = layouts.STREAM_WORD.findall(self.path.name)
        return "err" if words and words[-1].removeprefix("std").startswith("e") else "out"

    @property
    def is_error_log(self) -> bool:
        """Whether it is MindSpore's log of one rank's errors, to which every launch adds."""
        return self.path.name == layouts.ERROR_FILE and self.is_process_log


@dataclass(frozen=True)
class PassedOver:
    """A path that is part of no run, and why."""

    path: Path
    reason: str
    serious: bool = False  # something that the user asked for, or would expect, is missing from the result
    failure: bool = False  # the command's exit status is 1 because of it

    @classmethod
    def unreadable(cls, path: Path, error: Exception) -> "PassedOver":
        """Return the entry for a file that raised this error when it was read."""
        show_traceback(error)
        reason = say(
            "it cannot be read ({cause}). Check the disk and the permissions, and try again", cause=cause_of(error)
        )
        return cls(path, reason, serious=True, failure=True)
