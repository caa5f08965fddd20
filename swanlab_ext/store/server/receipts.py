"""What is remembered of uploads: by a run folder for good, and by this machine while a server may still be counting."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from getpass import getuser
from pathlib import Path
from typing import Any

from swanlab_ext.store import state_files

RECEIPTS_FILE = "swanlab-ext-uploads.json"
_VERSION = 2
_RECENT_S = 600

Steps = dict[tuple[str, str], int]  # the latest step of each kind of row and key


@dataclass
class Receipt:
    """What a run folder has sent to one destination. A field that its file lacks has its default."""

    folder: Path
    destination: str
    ids: list[str] = field(default_factory=list)  # the experiments that were begun there, the latest last
    complete: str | None = None  # the version of the run that arrived whole
    creating: list[str] = field(default_factory=list)  # the id and description of one that may have been made since
    # These are of the latest experiment.
    stands_for: str | None = None  # the id that the run asked for, if it has another there
    is_shared: bool = False  # it was running before this folder first wrote to it
    lines_before: int | None = None  # what is added to the numbers of the console's lines
    rollbacks_seen: int = 0
    abandoned_steps: list[list[int]] = field(default_factory=list)  # first and last, where it holds earlier values

    @classmethod
    def load(cls, folder: Path, destination: str) -> "Receipt":
        entry = _all_uploads(folder).get(destination, {})
        return cls(folder, destination, **{one.name: entry[one.name] for one in fields(cls) if one.name in entry})

    def save(self) -> None:
        entry = asdict(self)
        del entry["folder"], entry["destination"]
        uploads = {**_all_uploads(self.folder), self.destination: entry}
        with suppress(OSError):  # a read-only folder only means that a repeat has to ask the server
            state_files.save(self.folder / RECEIPTS_FILE, {"uploads": uploads}, _VERSION)

    def is_for(self, id: str) -> bool:
        """Tell whether the latest experiment was begun for the run with this id."""
        return bool(self.ids) and id == (self.stands_for or self.ids[-1])


def _all_uploads(folder: Path) -> dict[str, Any]:
    return (state_files.load(folder / RECEIPTS_FILE, _VERSION) or {}).get("uploads", {})


class RecentSteps:
    """The steps that were sent to an experiment in the last minutes, which the server's own count may still lack.

    They are not kept in a run folder, because the launches of a resumed run are several folders with one experiment.
    """

    def __init__(self, experiment_address: str) -> None:
        self._file = scratch_file(experiment_address)
        saved: dict[str, Any] = {}
        with suppress(OSError):
            if time.time() - self._file.stat().st_mtime < _RECENT_S:
                saved = state_files.load(self._file) or {}
        self.taken: Steps = {(kind, key): step for kind, key, step in saved.get("taken", [])}
        self.unanswered: Steps = {(kind, key): step for kind, key, step in saved.get("unanswered", [])}
        self.wait_until: float = saved.get("wait_until", 0)  # after which what is unanswered and uncounted is lost

    def save(self, unanswered: Steps, wait_s: float) -> None:
        self.unanswered = unanswered
        self.wait_until = time.time() + wait_s
        content = {
            "taken": [[*which, step] for which, step in self.taken.items()],
            "unanswered": [[*which, step] for which, step in unanswered.items()],
            "wait_until": self.wait_until,
        }
        with suppress(OSError):
            state_files.save(self._file, content)


def scratch_file(name: str) -> Path:
    """Return a path that all of this user's processes on this machine share."""
    user = os.getuid() if hasattr(os, "getuid") else getuser()
    return Path(tempfile.gettempdir(), f"swanlab-ext-locks-{user}", hashlib.sha256(name.encode()).hexdigest()[:24])
