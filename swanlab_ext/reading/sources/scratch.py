"""A temporary folder for what is not yet a file: the logs in an archive, and standard input."""

import hashlib
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from swanlab_ext.errors import LimitError, UsageError, text_of
from swanlab_ext.language import say
from swanlab_ext.reading.sources import archives
from swanlab_ext.reading.sources.source import PassedOver
from swanlab_ext.reading.sources.source_text import Stamp

STDIN = Path("-")


@dataclass(frozen=True)
class Origin:
    """Where the files in a temporary folder came from. Users are shown that place, and never the folder."""

    base: Path  # stands for the root of the file system, so that a job has the same folders above it
    copy: Path
    given: Path
    stamp: Stamp | None = None  # of the archive

    def shown(self, text: object) -> str:
        """Return the text with the user's paths in place of the temporary ones."""
        return str(text).replace(str(self.copy), str(self.given)).replace(str(self.base), "")

    def as_if_unpacked(self, folder: Path) -> Path:
        """Return where this folder would be, had the user unpacked the archive beside itself."""
        if folder.is_relative_to(self.copy / self.copy.name):
            folder = self.copy.parent / folder.relative_to(self.copy)
        return Path(self.base.anchor) / folder.relative_to(self.base)


class Scratch(ExitStack):
    """The temporary folder. It is made when it is first needed, and removed by `close`."""

    def __init__(self) -> None:
        super().__init__()
        self._unpacked: dict[Path, tuple[Origin, list[PassedOver]]] = {}

    @cached_property
    def _folder(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="swanlab-ext-"))

    def _new_base(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="copy-", dir=self._folder))

    def unpack(self, archive: Path, given: Path, is_log: archives.IsLog) -> tuple[Origin, list[PassedOver]]:
        """Return the copy of an archive's logs, and what could not be unpacked. It is made anew only after a change."""
        stamp = Stamp.of(archive.stat())
        known = self._unpacked.get(archive)
        if known and known[0].stamp == stamp:
            return known
        if known:
            shutil.rmtree(known[0].base, ignore_errors=True)
        base = self._new_base()
        folder = base.joinpath(*given.parent.parts[1:], archives.ENDING.sub("", given.name).strip(".") or "archive")
        folder.mkdir(parents=True)
        problems: list[PassedOver] = []

        def note(place: Path, reason: str) -> None:
            problems.append(PassedOver(given / place, reason, serious=True, failure=place == Path()))

        try:
            archives.unpack(archive, folder, is_log, note)
        except LimitError as error:
            shutil.rmtree(folder)
            folder.mkdir()
            problems.clear()
            note(Path(), text_of(error))
        self._unpacked[archive] = Origin(base, folder, given, stamp), problems
        return self._unpacked[archive]

    def save_stdin(self) -> Origin:
        """Copy standard input to a file."""
        if sys.stdin.isatty():
            raise UsageError(say("- reads a log from standard input, but nothing is piped in. Try: cat job.log | ..."))
        base = self._new_base()
        copy = base / "stdin" / "output.log"
        copy.parent.mkdir()
        with copy.open("w+b") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
            file.seek(0)
            digest = hashlib.sha256(file.read(2**20)).hexdigest()[:8]
        return Origin(base, copy, Path(f"stdin-{digest}"))  # two jobs that are piped in are not one log that changed
