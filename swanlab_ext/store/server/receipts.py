"""What a run folder remembers of its uploads."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from swanlab_ext.store import state_files

RECEIPTS_FILE = "swanlab-ext-uploads.json"


@dataclass
class Receipt:
    """Of one destination. A field that an earlier release did not write has its default."""

    ids: list[str] = field(default_factory=list)  # the experiments that were begun there, the latest last
    complete: str | None = None  # the version of the run that arrived whole
    # These are of the latest experiment.
    lines_before: int | None = None  # what is added to the numbers of the console's lines
    rollbacks_seen: int = 0
    abandoned_steps: list[list[int]] = field(default_factory=list)  # first and last, where it holds an earlier launch

    @classmethod
    def load(cls, folder: Path, destination: str) -> "Receipt":
        entry = (state_files.load(folder / RECEIPTS_FILE) or {}).get("uploads", {}).get(destination, {})
        return cls(**{own.name: entry[own.name] for own in fields(cls) if own.name in entry})

    def save(self, folder: Path, destination: str) -> None:
        uploads = (state_files.load(folder / RECEIPTS_FILE) or {}).get("uploads", {})
        with suppress(OSError):  # a read-only folder only means that a repeat has to ask the server
            state_files.save(folder / RECEIPTS_FILE, {"uploads": {**uploads, destination: asdict(self)}})
