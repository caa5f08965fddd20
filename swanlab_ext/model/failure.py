"""Why a job died, and the evidence from which that is judged."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, cast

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
    """The cause of a death. `report --json` prints these fields."""

    kind: Kind
    message: str  # the lines that state the cause, as printed
    file: str | None = None
    line: int | None = None
    rank: int | None = None  # where it happened; for a timeout, the rank that the others wait for
    host: str | None = None
    time: str | None = None  # in UTC
    echoes: int = 0  # how many other ranks only report its consequences
    is_certain: bool = True  # a line states the cause, and not only a symptom
    advice: str | None = None  # what to do, or where to look next. None if no signature knows the error.

    # These two have no annotation, so that they are not stored, printed or copied.
    # Whether a launcher, a scheduler or a fatal signal shows that the process has ended.
    is_confirmed = False
    # The error further down in the same log, if that may be of a launch which printed nothing else.
    of_relaunch = cast("Failure | None", None)

    @property
    def state(self) -> Literal["aborted", "crashed"]:
        """The state of a run that ended with this failure."""
        return "aborted" if self.kind == "cancelled" else "crashed"

    @property
    def has_ended_job(self) -> bool:
        """Whether it can be no error that the job caught."""
        return self.is_confirmed or self.kind == "cancelled"

    def as_config(self) -> dict[str, Any]:
        """Return what is stored with a run. The advice is not: it is made anew, so that it can be translated."""
        stored = {name: value for name, value in asdict(self).items() if value is not None and name != "advice"}
        if self.is_certain:
            del stored["is_certain"]  # so that a run which an older version stored stays up to date
        return {_config_key(name): value for name, value in stored.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Failure | None":
        """Return the failure that `as_config` stored, or None."""
        names = [entry.name for entry in fields(cls)]
        stored = {name: config[_config_key(name)] for name in names if _config_key(name) in config}
        return cls(**stored) if {"kind", "message"} <= stored.keys() else None


def _config_key(name: str) -> str:
    return f"{PREFIX}failure" if name == "kind" else f"{PREFIX}failure_{name}"


@dataclass(eq=False)
class Evidence:
    """One error as a log printed it. Times are on the log's own clock."""

    lines: list[str]  # those that say what went wrong
    file: Path
    line: int
    rank: int | None = None
    host: str | None = None
    prefix: str = ""  # that a launcher puts before each line of its process
    time: float | None = None  # of its own lines, or else the next clock after it
    time_before: float | None = None  # the last clock before it
    traceback: list[str] = field(default_factory=list)  # with `lines` at their places in it
    program: str | None = None  # the file of its outermost frame
    is_exception: bool = False
    is_whole: bool | None = None  # its traceback begins where its process does. None if it shows no frame.
    is_of_worker: bool = False  # of Ray
    is_logged: bool = False  # a logger printed it, which usually means that it was caught
    is_aside: bool = False  # of a thread or a Ray worker, whose errors need not end the job
    is_outlived: bool = False  # steps followed it
    ordinary_lines_before: int = 0  # how many ordinary lines its log had until then
    awaits: list[int] = field(default_factory=list)  # the ranks that it names as not answering

    @property
    def may_be_survived(self) -> bool:
        """Whether the way that it was printed shows that the job may have gone on."""
        return self.is_logged or self.is_aside or self.is_outlived

    @property
    def is_uncaught(self) -> bool:
        """PyTorch puts a rank before a traceback only when nobody caught it."""
        return self.is_exception and "[rank" in self.prefix

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(eq=False)
class LogEnding:
    """The errors that one log shows after its last step, and its other signs of how the launch ended."""

    evidence: list[Evidence] = field(default_factory=list)
    rank: int | None = None  # if the log is one process's
    host: str | None = None
    ordinary_lines: int = 0  # the number of lines that are no part of an error
    has_trained: bool = False  # a line that was not read as a step shows a loss, or a training's progress bar
    has_finished: bool = False  # just before its first error, a line says that training is over
    last_lines: list[str] = field(default_factory=list)  # a few, of those after its last step
    has_succeeded: bool = False  # the platform says that the job returned 0
