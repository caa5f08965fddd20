"""How a run ended, by the evidence of all its ranks."""

import re

from swanlab_ext.formats.launch import Launch
from swanlab_ext.model.run import State
from swanlab_ext.reading.hints import Source
from swanlab_ext.reading.parse import last_launch
from swanlab_ext.reading.ranks import Start

# What the other ranks, and the launcher, report once one rank has died.
_KNOCK_ON = re.compile(r"ChildFailed|Connection (?:closed|reset)|[Tt]ime(?:d )?out|Broken pipe|remote process exit")
_START_UP_S = 3600


def ending(last: Start, other_logs: list[Source]) -> tuple[State, str]:
    if last.finished:
        return "finished", ""
    witnesses = [part.launch for part in reversed(last.parts)]
    for source in other_logs:
        if (launch := last_launch(source, last.main.format)) and not _is_older(launch, last.launch):
            witnesses.append(launch)
    failed = [launch for launch in witnesses if launch.error]
    if not failed:
        return "aborted", ""
    cause = min(failed, key=_how_indirect)
    return (
        "aborted" if cause.cancelled else "crashed",
        f"{cause.error}\n(from {cause.path.parent.name}/{cause.path.name})",
    )


def _is_older(witness: Launch, launch: Launch) -> bool:
    """An `error.log` is appended to, so its last error may be an earlier launch's."""
    seen = witness.error_time or (witness.times[-1] if witness.clocked else witness.started)
    if seen is None or not launch.clocked:
        return False
    # A rank that prints no steps shows its last clock while it starts up.
    return seen < launch.times[0] - (0 if witness.path.name == "error.log" else _START_UP_S)


def _how_indirect(launch: Launch) -> tuple[bool, ...]:
    last_line = launch.error.rpartition("\n")[2]
    return launch.cancelled, bool(_KNOCK_ON.search(last_line)), "Traceback" not in launch.error
