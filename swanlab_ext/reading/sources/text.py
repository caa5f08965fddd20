"""Turn a file's bytes into clean lines, from any place at which an earlier reading stopped."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from itertools import chain, compress
from pathlib import Path

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, SwanLabExtError
from swanlab_ext.formats.base import Lines
from swanlab_ext.language import say
from swanlab_ext.line_parts import CUT

BLOCK_BYTES = 2**17  # the text of a larger one takes fresh memory from the system each time, which is slow
GLANCE_BYTES = 2**15  # of a log's end, which are read to see whether more of it is needed
DAMAGED_ARCHIVE = (EOFError, zlib.error, gzip.BadGzipFile)

Bytes = BufferedReader | gzip.GzipFile

# With more to choose from, the library may take a few coloured lines for text in some other script.
_DETECTED_ENCODINGS = ["utf_8", "gb18030", "utf_16"]
_DEFAULT_ENCODING = "utf_8"
_REPLACEMENT = "\ufffd"
_WIDEST_CHARACTER_BYTES = 4
_START_BYTES = 4096
_GZIP_MARK = b"\x1f\x8b"
_ANSI = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([AB0])")
_NUL_RUN = re.compile("\0+")


@dataclass(frozen=True)
class Place:
    """How far a file has been read."""

    offset: int = 0
    encoding: str | None = None  # None while all was ASCII, which tells nothing
    decoder_state: tuple[bytes, int] | None = None
    held: str = ""  # a line that waits for its end
    has_stray_bytes: bool = False  # some were no text in the encoding


def unpacked(file: BufferedReader) -> Bytes:
    """Return the file's content, which may be compressed with gzip."""
    return gzip.GzipFile(fileobj=file) if file.peek(len(_GZIP_MARK)).startswith(_GZIP_MARK) else file


def encoding_of(sample: bytes) -> str:
    """Return the encoding that charset-normalizer finds, and UTF-8 if it finds none."""
    from charset_normalizer import from_bytes

    # A block may end inside a character. An even place beside a line's end lies between two, in each encoding.
    end = _end_of_last_line(sample) // 2 * 2
    lines = (sample[:end] or sample).replace(b"\x1b", b" ")  # to the library, colours are a sign of a wrong encoding
    best = from_bytes(lines, cp_isolation=_DETECTED_ENCODINGS).best()
    return best.encoding if best else _DEFAULT_ENCODING


def _end_of_last_line(data: bytes) -> int:
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


def read_blocks(file: Bytes, place: Place, final: bool, stop: int = 2**62) -> Iterator[tuple[str, Place]]:
    """Yield text in pieces that end where a line ends, each with the place after it. `final`: no more bytes come."""
    file.seek(place.offset)
    waiting = b""
    while True:
        new = file.read1(min(BLOCK_BYTES, stop - place.offset - len(waiting)))
        data = waiting + new
        end = len(data)
        if place.encoding is None and (new or not final) and len(data) < BLOCK_BYTES:
            end = _end_of_last_line(data)  # half a line is too little to tell the encoding
        waiting = data[end:]
        if end:
            text, place = _next_piece(data[:end], place)
            yield text, place
        if not new:
            return


def _next_piece(data: bytes, place: Place) -> tuple[str, Place]:
    """Return the lines that these bytes complete, and the place after the bytes."""
    encoding = place.encoding or (None if data.isascii() else encoding_of(data))
    text, decoder_state = _decoded(data, encoding or _DEFAULT_ENCODING, place.decoder_state)
    has_stray_bytes = _REPLACEMENT in text and _REPLACEMENT.encode() not in data
    end = text.rfind("\n") + 1
    end = text.rfind("\r", end) + 1 or end
    if end:
        whole_lines = place.held + text[:end]
        held = _NUL_RUN.sub(CUT, text[end:])
    else:
        whole_lines = ""
        held = place.held if len(place.held) > limits.LINE_CHARS else _NUL_RUN.sub(CUT, place.held + text)
    return whole_lines, Place(
        offset=place.offset + len(data),
        encoding=encoding,
        decoder_state=decoder_state if encoding else None,
        held=held[: limits.LINE_CHARS + 1],  # enough to see that it is too long
        has_stray_bytes=place.has_stray_bytes or has_stray_bytes,
    )


def _decoded(data: bytes, encoding: str, state: tuple[bytes, int] | None = None) -> tuple[str, tuple[bytes, int]]:
    """Return the text, and the state with which to decode the bytes that follow."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    if state:
        decoder.setstate(state)
    try:
        return decoder.decode(data), decoder.getstate()
    except UnicodeError as error:  # `--encoding utf-16`, and the file has no byte order mark
        raise SwanLabExtError(
            say("it is not in {encoding}. Give another --encoding, such as utf-16-le", encoding=encoding)
        ) from error


def split_lines(path: Path, text: str, first_number: int) -> Lines:
    """Return the lines of `text`, without colours. One whose end is missing ends in `CUT`."""
    text = _clean(text if text.endswith(("\n", "\r")) else text + CUT)
    if CUT in text:
        text = _NUL_RUN.sub(CUT + "\r", text)  # NFS fills lost writes with NULs: what precedes them may be incomplete
    texts = text.split("\n")
    next_number = first_number + len(texts) - 1
    if not texts[-1]:
        texts.pop()
    lines = Lines(path, texts, range(first_number, first_number + len(texts)), next_number=next_number)
    if "\r" in text:  # a line then has several pieces, all with its number
        pieces = [line.split("\r") for line in texts]
        lines.numbers = [number for number, of_line in zip(lines.numbers, pieces, strict=True) for _ in of_line]
        lines.texts = ["" if piece == CUT else piece for piece in chain.from_iterable(pieces)]
    if max(map(len, lines.texts), default=0) >= limits.WANDB_LINE_CHARS:
        lines.overlong = list(compress(lines.numbers, (len(line) > limits.LINE_CHARS for line in lines.texts)))
        lines.texts = list(map(_with_limits, lines.texts))
    if not all(lines.texts):
        lines.numbers = list(compress(lines.numbers, lines.texts))
        lines.texts = list(filter(None, lines.texts))
    if lines.texts is texts:
        lines.text = text
    return lines


def _with_limits(line: str) -> str:
    """Return nothing for a line that is too long, and mark one that wandb has cut."""
    if len(line) == limits.WANDB_LINE_CHARS:
        return line.removesuffix(CUT) + CUT
    return line if len(line) <= limits.LINE_CHARS else ""


def open_plain_file(path: Path) -> BufferedReader:
    """Open a file to read it. A pipe may have taken its name since it was listed, and would never open."""
    if path.is_fifo():
        raise OSError(say("it is a pipe"))
    return path.open("rb")


def whole_text(path: Path, limit: int, encoding: str | None = None) -> str:
    """Return all the text of a file that has at most `limit` bytes."""
    with open_plain_file(path) as file:
        data = unpacked(file).read(limit + 1)
    if len(data) > limit:
        raise LimitError(say("it is over {limit:,} bytes long, far more than any real one", limit=limit))
    text, _ = _decoded(data, encoding or encoding_of(data))
    return _clean(text)


def last_lines(path: Path, size: int, encoding: str | None = None) -> Lines:
    """Return the lines in about the last `size` bytes. They are numbered from the first of those bytes."""
    with open_plain_file(path) as packed:
        file = unpacked(packed)
        start = file.read(_START_BYTES)
        offset = _offset_of_last(file, size)
        file.seek(offset)
        data = file.read(size + _WIDEST_CHARACTER_BYTES)
    if encoding is None:
        sample = data.partition(b"\n")[2] if start.isascii() else start
        encoding = _DEFAULT_ENCODING if sample.isascii() else encoding_of(sample)
    if offset == 0:
        text, _ = _decoded(data, encoding)
        return split_lines(path, text, 1)
    # The file's first bytes may say its byte order. They become part of the first line, which is cut anyway.
    text, _ = _decoded(start[:_WIDEST_CHARACTER_BYTES].replace(b"\n", b" ") + data, encoding)
    return split_lines(path, text.partition("\n")[2], 2)


def lines_before_last(path: Path, size: int) -> int:
    """Return how many lines precede those that `last_lines` gives."""
    with open_plain_file(path) as packed:
        file = unpacked(packed)
        offset = _offset_of_last(file, size)
        file.seek(0)
        blocks = (file.read(min(BLOCK_BYTES, offset - start)) for start in range(0, offset, BLOCK_BYTES))
        return sum(block.count(b"\n") for block in blocks)


def _offset_of_last(file: Bytes, size: int) -> int:
    offset = max(file.seek(0, 2) - size, 0)
    return offset - offset % _WIDEST_CHARACTER_BYTES


def _clean(text: str) -> str:
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if "\ufeff" in text or "\xa0" in text:  # `in` is much faster than `replace`
        text = text.replace("\ufeff", "").replace("\xa0", " ")
    return text
