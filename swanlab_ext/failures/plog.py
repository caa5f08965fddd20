"""Read CANN's own logs, `plog-PID_TIME.log` and `device-PID_TIME.log`. A process's rank may be in another file."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from swanlab_ext.failures.known_errors import awaited_ranks, signature_of
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import loose_clock_in
from swanlab_ext.model.failure import Evidence, LogEnding

FILE_NAME = lazy_regex(r"(?:plog|device)-(\d{1,10})(?:_\d{1,20})?\.log")
FOLDER = lazy_regex(r"plog|debug|run|process_log|ascend|ascend_log|device-\d+|security")

_ERROR = lazy_regex(r"\[ERROR\] .{0,1000}")
_HEADING = lazy_regex(r"\[ERROR\] [^\]]{0,200}\] ?")  # up to the end of the source file's name
_IDENTITY = lazy_regex(r"rankNum\[(\d{1,7})\], ?rank\[(\d{1,7})\](.{0,600})")
_DEVICE = lazy_regex(r"(?:phydevId|device)\[(\d{1,3})\]")
_SERVER = lazy_regex(r"server\[([\d.]{7,15})")
_RANK_IN_ERROR = lazy_regex(r"role\[\d\] rank\[(\d{1,7})\]|localRank:(\d{1,7})")
_AWAITED_DEVICE = lazy_regex(r"remote physic id:(\d{1,3})")
_LOST_DEVICE = lazy_regex(r"Exception Location\[IP/ID\]:\[([\d.]{7,15})/(\d{1,3})\]")
_HOST_FOLDER = lazy_regex(r"(?:worker|node)[-_]?\d+")
_RANK_FOLDER = lazy_regex(r"rank_?(\d{1,7})")
_TELLING_FOLDERS = 6  # above a file, whose names may tell its host and its rank
_CLOCK_CHARS = 120
_MESSAGE_LINES = 6
_ERRORS_JUDGED = 40  # at each end of a file
_ONE_ERROR_S = 60  # lines within this time tell of the same error


@dataclass
class _Process:
    """What the files of one process say of it."""

    ending: LogEnding = field(default_factory=LogEnding)
    world_size: int = 0  # of the largest communicator seen, in which its rank is the job's
    device: int | None = None
    server: str | None = None


class DeviceLogs:
    """Collects the errors and the rank of each process, from all of its files."""

    def __init__(self) -> None:
        self._processes: dict[tuple[str | None, Path | None, str], _Process] = defaultdict(_Process)

    def add(self, file: Path, text: str, first_line: int) -> None:
        """Read a piece of a file. A `first_line` of 0 says that its place in the file is unknown."""
        folders = file.parent.parts[-_TELLING_FOLDERS:][::-1]
        host = next(filter(_HOST_FOLDER.fullmatch, folders), None)
        rank_folder = next(filter(None, map(_RANK_FOLDER.fullmatch, folders)), None)
        home = next((folder for folder in file.parents if not FOLDER.fullmatch(folder.name)), None)
        process_id = re.split(r"[-_.]", file.name)[1]
        process = self._processes[host, home, process_id]
        ending = process.ending
        ending.host = host or ending.host
        if rank_folder and ending.rank is None:
            ending.rank = int(rank_folder[1])
        for world_size, rank, rest in _IDENTITY.findall(text):
            if int(world_size) > process.world_size:
                process.world_size = int(world_size)
                ending.rank = int(rank)
                process.device = int(found[1]) if (found := _DEVICE.search(rest)) else None
                process.server = found[1] if (found := _SERVER.search(rest)) else None
        _add_errors(ending, file, text, first_line)

    def endings(self) -> list[LogEnding]:
        """Return each process's errors, with the ranks that they wait for."""
        processes = self._processes.values()
        rank_of_device: dict[tuple[str | None, int | None], int | None] = {
            (process.server, process.device): process.ending.rank for process in processes if process.server
        }
        for process in processes:
            ending = process.ending
            ending.host = ending.host or process.server
            for evidence in ending.evidence:
                if ending.rank is None and (found := _RANK_IN_ERROR.search(evidence.text)):
                    ending.rank = int(found[1] or found[2])
                devices = [(process.server, int(device)) for device in _AWAITED_DEVICE.findall(evidence.text)]
                devices += [(server, int(device)) for server, device in _LOST_DEVICE.findall(evidence.text)]
                evidence.awaits = awaited_ranks(evidence.text)
                evidence.awaits += [rank for device in devices if (rank := rank_of_device.get(device)) is not None]
        return [process.ending for process in processes]


def _add_errors(ending: LogEnding, file: Path, text: str, first_line: int) -> None:
    """Add the errors that have a signature. Healthy jobs log others here too."""
    evidence = None
    errors = list(_ERROR.finditer(text))
    del errors[_ERRORS_JUDGED:-_ERRORS_JUDGED]
    for found in errors:
        line = found[0].strip()
        if not signature_of(_HEADING.sub("", line, count=1)):
            continue
        time = loose_clock_in(line[:_CLOCK_CHARS])
        if evidence is None or (time or 0) - (evidence.time or 0) >= _ONE_ERROR_S:
            number = first_line + text.count("\n", 0, found.start()) if first_line else 0
            evidence = Evidence([line], file, number, time=time)
            ending.evidence.append(evidence)
        elif len(evidence.lines) < _MESSAGE_LINES:
            evidence.lines.append(line)
