"""A temporary folder for what is not yet a file: the logs in an archive, and standard input."""

import hashlib
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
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


@dataclass
class Unpacked:
    """The copy of an archive's logs, and what could not be unpacked."""

    origin: Origin
    problems: list[PassedOver] = field(default_factory=list)


class Scratch:
    """The temporary folder. It is made when it is first needed, and removed by `close`."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._unpacked: dict[Path, Unpacked] = {}

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()

    def _new_base(self) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="swanlab-ext-")
        return Path(tempfile.mkdtemp(prefix="copy-", dir=self._folder.name))

    def unpack(self, archive: Path, given: Path, is_log: archives.IsLog) -> Unpacked:
        """Unpack an archive's logs, or refuse it. Either is done once, unless the archive changes."""
        stamp = Stamp.of(archive.stat())
        known = self._unpacked.get(archive)
        if known and known.origin.stamp == stamp:
            return known
        if known:
            shutil.rmtree(known.origin.base, ignore_errors=True)
        base = self._new_base()
        folder = base.joinpath(*given.parent.parts[1:], archives.ENDING.sub("", given.name).strip(".") or "archive")
        folder.mkdir(parents=True)
        result = Unpacked(Origin(base, folder, given, stamp))

        def note(place: Path, reason: str) -> None:
            result.problems.append(PassedOver(given / place, reason, serious=True, failure=place == Path()))

        try:
            archives.unpack(archive, folder, is_log, note)
        except LimitError as error:
            shutil.rmtree(folder)
            folder.mkdir()
            result.problems.clear()
            note(Path(), text_of(error))
        self._unpacked[archive] = result
        return result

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
