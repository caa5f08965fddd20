"""What a row of the table in `known_errors.py` says of an error."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from swanlab_ext.failures.advice import Situation
from swanlab_ext.model.failure import Kind

FATAL_KINDS = ("device_memory", "host_memory", "device", "communication")  # a worker hardly survives these


class Role(Enum):
    """What an error proves about the death of its job."""

    CAUSE = auto()  # it says why
    VAGUE = auto()  # it says which part failed, but has many possible reasons
    WRAPPER = auto()  # it stands for another error, which a worker printed
    SYMPTOM = auto()  # it says that a process died, but not why
    WAIT = auto()  # it says that another rank did not answer in time
    ECHO = auto()  # it is what follows once another rank has died
    VERDICT = auto()  # a launcher or a runtime says only that the job failed


class Where(Enum):
    """Where a signature's words count."""

    IN_ERROR = auto()  # only in an exception, the lines below it, or plog
    ALONE = auto()  # also on a line of their own, if the job then stops
    FINAL = auto()  # also on a line of their own, which always ends the job


@dataclass(frozen=True)
class Signature:
    """An error that we know, and what to do about it."""

    kind: Kind
    role: Role
    where: Where
    pattern: str  # bound each repetition, since a line may be very long
    advice: str | Callable[[Situation], str] | None = None

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def advice_in(self, situation: Situation) -> str | None:
        return self.advice(situation) if callable(self.advice) else self.advice
