"""Why a job died, and the evidence from which that is judged."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from swanlab_ext.model.facts import PREFIX

Kind = Literal[
    "device_memory",
    "host_memory",
    "communication",
    "device",
    "numerical",
    "storage",
    "environment",
    "exception",
    "killed",
    "cancelled",
]


@dataclass
class Failure:
    kind: Kind
    message: str  # the lines that state the cause, as printed
    file: str | None = None
    line: int | None = None
    rank: int | None = None  # where it happened; for a timeout, the rank that the others wait for
    host: str | None = None
    time: str | None = None  # in UTC
    echoes: int = 0  # how many other ranks only report its consequences

    def as_config(self) -> dict[str, Any]:
        return {_config_key(name): value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Failure | None":
        stated = {own.name: config[key] for own in fields(cls) if (key := _config_key(own.name)) in config}
        return cls(**stated) if {"kind", "message"} <= stated.keys() else None


def _config_key(name: str) -> str:
    return f"{PREFIX}failure" if name == "kind" else f"{PREFIX}failure_{name}"


@dataclass
class FailedJob:
    """A job that died before its first logged step."""

    name: str
    failure: Failure


@dataclass(eq=False)
class Evidence:
    """One error as a log printed it. Times are on the log's own clock."""

    lines: list[str]  # those that say what went wrong
    file: Path
    line: int
    rank: int | None = None
    host: str | None = None
    time: float | None = None  # of its own lines, or of the next error or verdict
    time_before: float | None = None  # the last clock before it
    traceback: list[str] = field(default_factory=list)  # with `lines` at their places in it
    is_exception: bool = False
    is_logged: bool = False  # a logger printed it, which usually means that it was caught
    is_aside: bool = False  # of a thread, a destructor or a Ray worker, whose errors need not end the job
    is_outlived: bool = False  # steps followed it
    quiet_lines_before: int = 0  # how many ordinary lines its log had until then
    awaits: list[int] = field(default_factory=list)  # the ranks that it names as not answering

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(eq=False)
class Testimony:
    """What one log says of how its launch ended."""

    evidence: list[Evidence] = field(default_factory=list)
    rank: int | None = None  # if the log is one process's
    host: str | None = None
    quiet_lines: int = 0  # lines that are no part of an error
