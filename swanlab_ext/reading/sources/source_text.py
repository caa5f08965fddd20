"""Keep the place in one log while it grows, rotates, is compressed or is emptied.

A file is known by its content, not by its name: by its first bytes, and by those just before the place.
"""

import os
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from swanlab_ext.errors import SwanLabExtError, show_traceback, text_of
from swanlab_ext.formats.base import Lines
from swanlab_ext.language import say
from swanlab_ext.model.notices import with_hint
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.reading.sources.text import (
    BLOCK_BYTES,
    DAMAGED_ARCHIVE,
    Bytes,
    Place,
    open_plain_file,
    read_blocks,
    split_lines,
    unpacked,
)

OnRead = Callable[[int], None] | None
_KNOWN_BYTES = 1024
_TRIES = 5
_MOST_HELD_CHARS_IN_BOOKMARK = 2**14  # a bookmark keeps the line that it lies in, so long lines get none


class ReadAgain(Exception):
    """The source changed elsewhere than at its end, or must be parsed in another way."""


class Stamp(NamedTuple):
    """Stays the same while a file is only renamed."""

    device: int
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def stamps_of(paths: list[Path]) -> dict[Path, Stamp]:
    """Return the stamps of those that are plain files. To open a pipe of such a name would wait for ever."""
    stamps = {}
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                stamps[path] = Stamp.of(status)
    return stamps


@dataclass(eq=False)
class _OpenFile:
    """One of a source's files, while it is read."""

    path: Path
    stamp: Stamp
    packed: BufferedReader
    content: Bytes

    def bytes_at(self, offset: int, size: int) -> bytes:
        with suppress(*DAMAGED_ARCHIVE):
            self.content.seek(offset)
            return self.content.read(size)
        return b""

    def is_beginning_of(self, other: "_OpenFile") -> bool:
        """Tell whether the other file begins with all the bytes of this one."""
        offset = 0
        size = _KNOWN_BYTES  # most files differ at once
        while block := self.bytes_at(offset, size):
            if block != other.bytes_at(offset, len(block)):
                return False
            offset += len(block)
            size = BLOCK_BYTES
        return offset > 0 or not self.stamp.size


@dataclass(eq=False)
class _Part:
    """What was read of one file."""

    path: Path
    first_line: int
    end_line: int
    stamp: Stamp | None = None  # once it has been read to its end
    place: Place = Place()
    line_number: int = 1  # at that place, as an editor shows it
    first_bytes: bytes = b""
    last_bytes: bytes = b""
    bookmarks: list[tuple[int, Place]] = field(default_factory=list)  # a line's index, and the place before it
    is_closed: bool = False  # its last line was given although its end is missing
    damage: str = ""

    def add_bookmark(self) -> None:
        """Mark the present place. Bookmarks lie a block apart, but for the last, which finds the latest lines."""
        if len(self.place.held) > _MOST_HELD_CHARS_IN_BOOKMARK:
            return
        if len(self.bookmarks) > 1 and self.bookmarks[-1][1].offset - self.bookmarks[-2][1].offset < BLOCK_BYTES:
            self.bookmarks.pop()
        self.bookmarks.append((self.end_line, self.place))

    def begins_like(self, file: _OpenFile) -> bool:
        """Tell whether the file has this part's first bytes, or is a line or more of them and ends there."""
        start = file.bytes_at(0, len(self.first_bytes))
        return start == self.first_bytes or (b"\n" in start and self.first_bytes.startswith(start))

    def is_in(self, file: _OpenFile) -> bool:
        """Tell whether the file holds what was read, whatever its name is now."""
        last = self.place.offset - len(self.last_bytes)
        begins_alike = file.bytes_at(0, len(self.first_bytes)) == self.first_bytes
        return begins_alike and file.bytes_at(last, len(self.last_bytes)) == self.last_bytes


class SourceText:
    """The lines of one source, each given once. `encoding` is the user's, and None has it detected."""

    def __init__(self, source: Source, on_read: OnRead = None, encoding: str | None = None) -> None:
        self.source = source
        self.modified = 0.0  # the newest file's date
        self.was_written_over = False  # a file that was being read is gone, and another goes on in its place
        self._on_read = on_read
        self._start = Place(encoding=encoding)
        self._parts: list[_Part] = []
        self._stamps: dict[Path, Stamp] = {}
        self._seen: dict[Path, Stamp] = {}
        self._duplicates: set[Stamp] = set()

    @property
    def damage(self) -> list[str]:
        """Notices of what could not be read as it was written."""
        notices = [part.damage for part in self._parts if part.damage]
        for part in self._parts:
            if part.place.has_stray_bytes:
                fact = say(
                    "Some bytes of {file} are not text in {encoding}, so some of its characters are lost",
                    file=part.path.name,
                    encoding=str(part.place.encoding).replace("_", "-").upper(),
                )
                notices.append(with_hint(fact, say("If it is in another encoding, give --encoding")))
        return notices

    @property
    def is_empty(self) -> bool:
        return bool(self._stamps) and not any(stamp.size for stamp in self._stamps.values())

    @property
    def may_be_binary(self) -> bool:
        """Whether it looks like no text, or like text in another encoding than it was read in."""
        return any(part.place.has_stray_bytes or b"\0" in part.first_bytes for part in self._parts)

    def has_changed(self) -> bool:
        """Tell whether a file that is read as a whole must be read again. Call `mark_read` once that is done."""
        self._seen = stamps_of(list(self.source.parts))
        return self._seen != self._stamps

    def mark_read(self) -> None:
        """Take the files for read, as `has_changed` saw them."""
        self._stamps = self._seen
        self.modified = max((stamp.modified_ns / 1e9 for stamp in self._seen.values()), default=self.modified)

    def new_lines(self, final: bool) -> Iterator[Lines]:
        """Yield the lines that were added since the last call. With `final`, also a last one whose end is missing."""
        stamps = stamps_of(self.source.possible_files)
        if stamps == self._stamps and not final:
            return
        with ExitStack() as stack:
            stamps, files = self._open_all(stack, stamps)
            self.modified = max((file.stamp.modified_ns / 1e9 for file in files), default=self.modified)
            for file, part in self._match(self._without_duplicates(files)):
                if part is None:
                    yield from self._close_last()
                    count = self._parts[-1].end_line if self._parts else 0
                    part = _Part(file.path, count, count, place=self._start)
                    self._parts.append(part)
                part.path = file.path
                if part is self._parts[-1] and not part.is_closed:
                    yield from self._read(file, part, final or file is not files[-1])
                elif part.stamp != file.stamp and file.bytes_at(part.place.offset, 1):
                    raise ReadAgain
                part.stamp = file.stamp
        self._stamps = stamps
        if final:
            yield from self._close_last()

    def _open_all(self, stack: ExitStack, stamps: dict[Path, Stamp]) -> tuple[dict[Path, Stamp], list[_OpenFile]]:
        """Open every part before any is read, so that a rotation meanwhile skips none."""
        for _ in range(_TRIES):
            files = []
            for path in stamps:
                with suppress(FileNotFoundError):
                    packed = stack.enter_context(open_plain_file(path))
                    files.append(_OpenFile(path, Stamp.of(os.fstat(packed.fileno())), packed, unpacked(packed)))
            stamps = stamps_of(self.source.possible_files)
            if {path: stamp.inode for path, stamp in stamps.items()} == {f.path: f.stamp.inode for f in files}:
                return {file.path: file.stamp for file in files}, files
        raise SwanLabExtError(say("it was rotated again each time that it was opened. Try again"))

    def _without_duplicates(self, files: list[_OpenFile]) -> list[_OpenFile]:
        """Leave out a file that only repeats the beginning of its neighbour, as a log's own `.gz` does."""
        kept: list[_OpenFile] = []
        for file in (file for file in files if file.stamp not in self._duplicates):
            if kept and kept[-1].is_beginning_of(file):
                self._duplicates.add(kept.pop().stamp)
            if not kept or not file.is_beginning_of(kept[-1]):
                kept.append(file)
        return kept

    def _match(self, files: list[_OpenFile]) -> list[tuple[_OpenFile, _Part | None]]:
        """Return each file, oldest first, with what was read of it before."""
        unchanged = {part.stamp: part for part in self._parts}
        known = {file: unchanged[file.stamp] for file in files if file.stamp in unchanged}
        for file in (file for file in files if file not in known):
            free = (part for part in reversed(self._parts) if part not in known.values())
            if found := next((part for part in free if part.is_in(file)), None):
                known[file] = found
        if self.source.named:  # the user asked for these files, not for their older parts
            files = [file for file in files if file in known or file.path in self.source.parts]
        # A log that is copied over in place begins again with what was read of it. It is no later part.
        gone = [part for part in self._parts if part.first_bytes and part not in known.values()]
        changed = [file for file in files if file.stamp not in unchanged]
        if any(part.begins_like(file) for file in changed for part in gone):
            raise ReadAgain
        is_new = [file not in known for file in files]
        self.was_written_over |= any(is_new) and bool(gone) and gone[-1] is self._parts[-1]
        if is_new != sorted(is_new):
            raise ReadAgain  # an older part has turned up
        return [(file, known.get(file)) for file in files]

    def _read(self, file: _OpenFile, part: _Part, final: bool) -> Iterator[Lines]:
        part.damage = ""
        position = file.packed.tell() if file.content is not file.packed else part.place.offset  # on the disk
        try:
            for text, place in read_blocks(file.content, part.place, final):
                part.add_bookmark()
                part.place = place
                if self._on_read:
                    self._on_read(max(file.packed.tell() - position, 0))
                    position = file.packed.tell()
                if text:
                    yield self._numbered(part, split_lines(part.path, text, part.line_number))
        except DAMAGED_ARCHIVE as error:
            show_traceback(error)
            part.damage = say(
                "{file} is damaged or cut short ({error}). It was read as far as possible",
                file=part.path.name,
                error=text_of(error),
            )
        size = min(part.place.offset, _KNOWN_BYTES)
        part.last_bytes = file.bytes_at(part.place.offset - size, size)
        part.first_bytes = file.bytes_at(0, size)

    def _close_last(self) -> Iterator[Lines]:
        """Give the line that waits for its end, since none will come."""
        if self._parts and (part := self._parts[-1]).place.held and not part.is_closed:
            part.is_closed = True
            lines = split_lines(part.path, part.place.held, part.line_number)
            yield self._numbered(part, replace(lines, is_unfinished=True))

    @staticmethod
    def _numbered(part: _Part, lines: Lines) -> Lines:
        lines.first = part.end_line
        part.end_line += len(lines.texts)
        part.line_number = lines.next_number
        return lines

    def lines_again(self, first: int, end: int) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks of lines that were read before, each with its first index. Files that are gone are left out."""
        for part in self._parts:
            if first < part.end_line and part.first_line < end and first < end:
                with suppress(OSError, *DAMAGED_ARCHIVE):
                    for index, texts in self._from_bookmark(part, first):
                        yield max(index, first), texts[max(first - index, 0) : end - index]
                        if index + len(texts) >= end:
                            break

    @staticmethod
    def _from_bookmark(part: _Part, first: int) -> Iterator[tuple[int, list[str]]]:
        index, place = part.bookmarks[max(bisect_right(part.bookmarks, first, key=lambda mark: mark[0]) - 1, 0)]
        with open_plain_file(part.path) as packed:
            content = unpacked(packed)
            if content.read(len(part.first_bytes)) != part.first_bytes:
                return
            place = replace(place, encoding=part.place.encoding)
            for text, _ in read_blocks(content, place, True, part.place.offset):
                texts = split_lines(part.path, text, 1).texts
                yield index, texts
                index += len(texts)
        if part.is_closed:
            yield index, split_lines(part.path, part.place.held, 1).texts
