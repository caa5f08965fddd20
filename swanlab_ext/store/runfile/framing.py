"""The bytes of `run-*.swanlab`: records in LevelDB's log framing, written in bulk."""

import errno
import os
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.model.series import Ints, Series

_FILE_HEADER = b":SWL\xd6\xe1\x02"
_BLOCK = 32768
_FRAME = struct.Struct("<IHB")  # checksum, length, kind
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_SEEDS = {kind: crc32(bytes([kind])) for kind in (_FULL, _FIRST, _MIDDLE, _LAST)}
_POINTS_AT_ONCE = 2**13

Bytes = NDArray[np.uint8]
Columns = list[int | Bytes]  # records of one length, byte by byte. An `int` is the same in all.


def frame(records: Iterable[bytes], offset: int) -> bytes:
    """Return what to append to a run file of `offset` bytes."""
    pieces = []
    room = _BLOCK - offset % _BLOCK
    pack = _FRAME.pack
    head = _FRAME.size
    whole = _SEEDS[_FULL]
    for record in records:
        if (size := len(record)) + head <= room:
            pieces.append(pack(crc32(record, whole), size, _FULL) + record)
            room -= head + size
            continue
        first = True
        while first or record:
            if room < head:
                pieces.append(bytes(room))
                room = _BLOCK
            piece, record = record[: room - head], record[room - head :]
            kind = (_FIRST if record else _FULL) if first else (_MIDDLE if record else _LAST)
            pieces.append(pack(crc32(piece, _SEEDS[kind]), len(piece), kind) + piece)
            room -= head + len(piece)
            first = False
    return b"".join(pieces)


class RunFileWriter:
    """Writes records to a run file, and numbers them."""

    def __init__(self, file: IO[bytes], size: int = 0, count: int = 0) -> None:
        """To append to a file, give its `size` and the `count` of its numbered records."""
        self._file = file
        self.count = count
        size = size or file.write(_FILE_HEADER)
        self._room = -size % _BLOCK

    def next_number(self) -> int:
        """Return a new record number. SwanLab's upload drops records that share one."""
        self.count += 1
        return self.count

    def write(self, *records: bytes) -> None:
        framed = frame(records, _BLOCK - self._room)
        self._file.write(framed)
        self._room = (self._room - len(framed)) % _BLOCK

    def write_series(self, key: str, series: Series) -> None:
        for start in range(0, len(series), _POINTS_AT_ONCE):
            points = series.take(slice(start, start + _POINTS_AT_ONCE))
            numbers = np.arange(self.count + 1, self.count + 1 + len(points))
            self.count += len(points)
            self._write_rows(_side_by_side(len(points), _framed(_scalar_records(key, points, numbers))))

    def _write_rows(self, framed: Bytes) -> None:
        """Write framed records of one length at once. Those that straddle a block are framed anew."""
        count, length = framed.shape
        done = 0
        while done < count:
            fitting = framed[done : done + self._room // length]
            if len(fitting):
                self._file.write(fitting.data)
                self._room -= fitting.size
                done += len(fitting)
            else:
                self.write(framed[done, _FRAME.size :].tobytes())
                done += 1


def _scalar_records(key: str, points: Series, numbers: Ints) -> Columns:
    """Protobuf by hand: `Record{num, scalar{key, step, type, timestamp{seconds, nanos}, value{number}}}`."""
    name = key.encode()
    seconds, microseconds = np.divmod(np.round(points.times * 1e6).astype(np.int64), 10**6)
    time: Columns = [0x08, *_varints(seconds), 0x10, *_varints(microseconds * 1000)]
    scalar: Columns = [0x0A, *varint(len(name)), *name, 0x10, *_varints(points.steps)]
    scalar += [*b"\x18\x01\x22", len(time), *time, *b"\x2a\x09\x09", *_bytes_of(points.values, "<f8")]
    return [0x08, *_varints(numbers), 0x6A, *varint(len(scalar)), *scalar]


def _framed(records: Columns) -> Columns:
    """Put a frame's header before each. A CRC is linear: it is that of the common bytes, changed by each other byte."""
    checksums: Any = np.uint32(crc32(_common_bytes(records), _SEEDS[_FULL]))
    for place, column in enumerate(records):
        if not isinstance(column, int):
            checksums ^= _crc_changes(len(records) - place).take(column)
    return [*_bytes_of(checksums, "<u4"), *struct.pack("<HB", len(records), _FULL), *records]


@cache
def _crc_changes(distance: int) -> NDArray[np.uint32]:
    """Return how a CRC changes with each value of a byte that was 0, at this distance from the end."""
    after = bytes(distance - 1)
    return np.array([crc32(bytes([value]) + after) for value in range(256)], np.uint32) ^ np.uint32(
        crc32(b"\0" + after)
    )


def _side_by_side(count: int, columns: Columns) -> Bytes:
    rows = np.tile(np.frombuffer(_common_bytes(columns), np.uint8), (count, 1))
    for place, column in enumerate(columns):
        if not isinstance(column, int):
            rows[:, place] = column
    return rows


def _common_bytes(columns: Columns) -> bytes:
    return bytes([column if isinstance(column, int) else 0 for column in columns])


def _bytes_of(numbers: NDArray[Any], kind: str) -> Bytes:
    """Return the first byte of each number, then the second, and so on."""
    return np.ascontiguousarray(numbers, kind).view(np.uint8).reshape(len(numbers), -1).T


def _varints(numbers: Ints) -> Bytes:
    """Encode all at one width, which protobuf allows, so that every record has the same length."""
    shifts = np.arange(0, int(numbers.max()).bit_length() or 1, 7)
    encoded = (numbers >> shifts[:, None] | 0x80).astype(np.uint8)
    encoded[-1] &= 0x7F
    return encoded


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_records(path: Path) -> Iterator[bytes]:
    """Yield every whole record. A cut end is what a killed job leaves; damage before the end is an error."""
    return RecordReader(path).new_records()


class RecordReader:
    """Keeps its place in a run file that grows."""

    def __init__(self, path: Path, inode: int | None = None) -> None:
        """With `inode`, a file that has been replaced counts as gone."""
        self._path = path
        self._inode = inode
        self._place = 0  # the end of the last whole record

    def new_records(self) -> Iterator[bytes]:
        """Yield the whole records that were added since the last call."""
        with self._path.open("rb") as file:
            if self._inode not in (None, os.fstat(file.fileno()).st_ino):
                raise FileNotFoundError(errno.ENOENT, "It was written anew meanwhile", str(self._path))
            if not self._place:
                self._check_header(file.read(len(_FILE_HEADER)))
                self._place = len(_FILE_HEADER)
            start = file.seek(self._place)
            pending = b""  # the pieces so far of a record that straddles blocks
            while block := file.read(room := _BLOCK - start % _BLOCK):
                offset = 0
                size = len(block)
                while offset + _FRAME.size <= size:
                    checksum, length, kind = _FRAME.unpack_from(block, offset)
                    offset += _FRAME.size + length
                    if size < offset <= room:
                        return
                    piece = block[offset - length : offset]
                    if kind not in _SEEDS or crc32(piece, _SEEDS[kind]) != checksum:
                        place = start + offset - length
                        raise SwanLabExtError(
                            say(
                                "{file} is damaged near byte {place:,}. Copy or backfill it again.",
                                file=str(self._path),
                                place=place,
                            )
                        )
                    if kind in (_FULL, _LAST):
                        self._place = start + offset
                        yield piece if kind == _FULL else pending + piece
                    else:
                        pending = piece if kind == _FIRST else pending + piece
                if size < room:
                    return
                start += size

    def _check_header(self, header: bytes) -> None:
        file = str(self._path)
        if not header:
            raise SwanLabExtError(
                say("{file} cannot be read: it is empty, as a job killed early leaves it.", file=file)
            )
        if header[:-1] == _FILE_HEADER[:-1] and header > _FILE_HEADER:
            raise SwanLabExtError(
                say("{file} is in the format of a newer swanlab. Upgrade swanlab-ext to read it.", file=file)
            )
        if header != _FILE_HEADER:
            raise SwanLabExtError(say("{file} cannot be read: it is not a SwanLab 0.8+ run file.", file=file))
