"""What a run folder remembers of its uploads."""

from contextlib import suppress
from pathlib import Path

from swanlab_ext.store import state_files

RECEIPTS_FILE = "swanlab-ext-uploads.json"


class Receipts:
    """By destination: the experiments that were begun there, and the version of the run that arrived whole."""

    def __init__(self, folder: Path, destination: str) -> None:
        self._path, self._destination = folder / RECEIPTS_FILE, destination
        entry = (state_files.load(self._path) or {}).get("uploads", {}).get(destination, {})
        self.ids: list[str] = entry.get("ids", [])
        self.complete: str | None = entry.get("complete")

    def record(self, server_id: str, complete: str | None) -> None:
        uploads = (state_files.load(self._path) or {}).get("uploads", {})
        self.ids = [known for known in self.ids if known != server_id] + [server_id]
        uploads[self._destination] = {"ids": self.ids, "complete": complete}
        with suppress(OSError):  # a read-only folder only means that a repeat has to ask the server
            state_files.save(self._path, {"uploads": uploads})
