"""Read a log as people really save it: any usual encoding, compressed, coloured, damaged or still growing."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, SwanLabExtError
from swanlab_ext.formats.scan import CUT

_BLOCK = 2**18
_ANSI = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([AB0])")
_NUL_RUN = re.compile("\0+")
_CONTROL_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_HIGH_BYTES = bytes(range(128, 256))
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class LogText:
    def __init__(self, path: Path, on_read: Callable[[int], None] | None = None, tail_bytes: int | None = None) -> None:
        self.path = path
        self.damage = ""
        self._on_read = on_read
        self._tail_bytes = tail_bytes

    def blocks(self) -> Iterator[str]:
        """Clean text, in pieces that end where a line ends. An overlong line is shortened to just past the limit."""
        held = ""
        for block in self._decoded():
            end = max(block.rfind("\n"), block.rfind("\r")) + 1
            if end:
                yield _clean(held + block[:end])
                held = block[end:]
            elif len(held) <= limits.LINE_CHARS:
                held += block
        if held:
            yield _clean(held)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, without the empty ones. A line whose end is missing ends in `CUT`."""
        number = 1
        for block in self.blocks():
            if not block.endswith(("\n", "\r")):
                block += CUT
            lines = block.split("\n")
            if "\r" in block or CUT in block:
                for offset, line in enumerate(lines):
                    pieces = line.replace(CUT, CUT + "\r").split("\r")
                    yield from ((number + offset, piece) for piece in pieces if piece.strip(CUT))
            else:
                yield from (numbered for numbered in enumerate(lines, number) if numbered[1])
            number += len(lines) - 1

    def whole(self, limit: int) -> str:
        pieces, size = [], 0
        for block in self._decoded():
            pieces.append(block)
            size += len(block)
            if size > limit:
                raise LimitError(f"it is over {limit:,} characters long, far more than any real one")
        return _clean("".join(pieces))

    def _decoded(self) -> Iterator[str]:
        raw = self._bytes()
        first = next(raw, b"")
        encoding = _wide_encoding(first)
        if not encoding and _is_binary(first):
            raise SwanLabExtError("it is a binary file, not a text log")
        decode = codecs.getincrementaldecoder(encoding)("replace").decode if encoding else None
        held = b""
        for data in chain([first], raw):
            if decode:
                yield decode(data)
                continue
            data = held + data
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or len(data.rstrip(_HIGH_BYTES)) or len(data)
            held = data[end:]
            yield _decode_narrow(data[:end])
        yield _decode_narrow(held)

    def _bytes(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            start = file.peek(4)[:4]
            compressed = start[:2] == b"\x1f\x8b"
            if self._tail_bytes and not compressed and not _wide_encoding(start):
                file.seek(max(self.path.stat().st_size - self._tail_bytes, 0))
            stream = gzip.GzipFile(fileobj=file) if compressed else file
            position = file.tell()
            try:
                while data := stream.read1(_BLOCK):
                    if self._on_read:
                        self._on_read(file.tell() - position)
                        position = file.tell()
                    yield data
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                self.damage = f"{self.path.name} is damaged or cut short ({error}); it was read as far as possible"


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark) and (0 in start[:4096] or len(start) <= 4):
            return encoding
    even, odd = start[0:400:2], start[1:400:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros and zeros.count(0) > 0.7 * len(zeros) and letters.count(0) < 0.1 * len(letters):
            return encoding
    return None


def _is_binary(start: bytes) -> bool:
    sample = start[:8192].replace(b"\0", b"")
    return len(sample) - len(sample.translate(None, _CONTROL_BYTES)) > max(8, 0.04 * len(sample))


def _decode_narrow(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "\n".join(map(_decode_line, data.split(b"\n")))


def _decode_line(line: bytes) -> str:
    # GBK may take an ASCII letter as a character's second byte, so a few stray bytes must not pass for it.
    chinese = len(line) - len(line.translate(None, _HIGH_BYTES)) >= 8
    for encoding in ("utf-8", "gbk" if chinese else "gb2312"):
        try:
            return line.decode(encoding)
        except UnicodeDecodeError:
            continue
    return line.decode(errors="replace")


def _clean(text: str) -> str:
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    if "\0" in text:
        text = _NUL_RUN.sub(CUT, text)  # NFS fills lost writes with NULs: what precedes them may be incomplete
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return text.replace("\ufeff", "").replace("\xa0", " ")
