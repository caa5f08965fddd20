"""The reading flags: what the user says about the logs. It overrides what they say themselves.

Each is declared here, for the commands and the Python functions alike.
`--help` loads this file, so it must not load NumPy.
"""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from datetime import timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from swanlab_ext.errors import UsageError
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.facts import FLAGS

_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(\d{1,2})(?::?([0-5]\d))?")


def _flag(metavar: str, help: str, default: Any = None, name: str | None = None) -> Any:
    """Declare a field that is a flag too. The metavar `N` makes it a positive whole number."""
    return field(default=default, metadata={"metavar": metavar, "help": help, "name": name})


@dataclass(frozen=True)
class ReadOptions:
    """The flags of the commands that read logs. A wrong one raises `UsageError` here, before any file is read."""

    format: str | None = _flag("NAME", "Read the logs as this format, instead of detecting it.")
    devices: int | None = _flag("N", "Number of devices in the whole job.")
    seq_length: int | None = _flag("N", "Sequence length.")
    global_batch_size: int | None = _flag("N", "Samples per optimizer step.")
    tz: str | None = _flag("ZONE", "Zone of the log's clock, like Asia/Shanghai. Default: this machine's.")
    console: bool = True
    numbers_rows: bool = False  # of a console whose steps can't be told. Such a run must not be stored
    patterns: tuple[str, ...] = _flag("REGEX", "Read its named groups as metrics; may be repeated.", (), "--pattern")
    logging_steps: int | None = _flag("N", "Steps between a Trainer's metric lines, if no line tells.")
    encoding: str | None = _flag("NAME", "The logs' encoding, like gbk, instead of detecting it.")

    def __post_init__(self) -> None:
        from swanlab_ext.formats import BY_NAME
        from swanlab_ext.formats.common.patterns import compiled

        object.__setattr__(self, "patterns", as_texts(self.patterns))
        if self.format is not None and self.format not in BY_NAME:
            names = joined(COMMA, sorted(BY_NAME))
            raise UsageError(
                say("There is no format {name}. Choose from {names}.", name=repr(self.format), names=names)
            )
        for name in (flag.name for flag in fields(self) if flag.metadata.get("metavar") == "N"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise UsageError(
                    say("{name} must be a positive whole number, not {value}.", name=name, value=repr(value))
                )
        try:
            if self.encoding is not None:
                b"\xff".decode(self.encoding, "replace")  # also refuses the codecs that are not for text, such as `hex`
        except (LookupError, ValueError, TypeError):
            given = repr(self.encoding)
            message = say("There is no encoding {name}. Give one like utf-8, gbk or utf-16-le.", name=given)
            raise UsageError(message) from None
        self.zone()
        compiled(self.patterns)

    @property
    def facts(self) -> dict[str, int]:
        """The facts about the job that the user gave."""
        return {name: getattr(self, name) for name in FLAGS if getattr(self, name) is not None}

    @property
    def local_zone(self) -> object:
        """A value that changes whenever the time zone that applies to the logs does."""
        return self.tz or (time.tzname, time.timezone)

    def zone(self) -> tzinfo | None:
        """Return the zone of the logs' clocks. None stands for this machine's."""
        return None if self.tz is None else zone_named(self.tz)


def zone_named(name: str) -> tzinfo:
    """Return the zone of a name like `Asia/Shanghai` or `+08:00`. Raises `UsageError` if there is none."""
    try:
        if found := _OFFSET.fullmatch(name):
            offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
            return timezone(offset if found[1] == "+" else -offset)
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = say("There is no time zone {name}. Give one like Asia/Shanghai or +08:00.", name=repr(name))
        raise UsageError(message) from None


def as_texts(texts: Iterable[str]) -> tuple[str, ...]:
    """Take the value of an argument that may be one text or several."""
    return (texts,) if isinstance(texts, str) else tuple(texts)
