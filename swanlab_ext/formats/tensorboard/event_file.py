"""The records of a TensorBoard event file, as TensorBoard's own protobuf classes. TensorFlow is not needed."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say

_HEAD, _CHECK = struct.Struct("<QI"), struct.Struct("<I")  # a record is: length, check, bytes, check
_MASK = 0xA282EAD8


class EventFile:
    """Keeps a place in one event file, and checks each record that it reads."""

    def __init__(self) -> None:
        try:
            from google_crc32c import value as crc32c
            from tensorboard.compat.proto.event_pb2 import Event
        except ImportError:
            raise SwanLabExtError(
                say("reading TensorBoard's files needs: pip install 'swanlab-ext[tensorboard]'")
            ) from None
        self._crc32c = crc32c
        self._parse = Event.FromString
        self.offset = 0
        self.is_damaged = False
        self.is_cut = False

    def _check(self, data: bytes) -> int:
        crc = self._crc32c(data)
        return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF

    def new_events(self, path: Path) -> Iterator[Any]:
        """Yield the events from where the last call stopped, up to a record that is incomplete or damaged."""
        with path.open("rb") as file:
            file.seek(self.offset)
            end = path.stat().st_size
            while not self.is_damaged and len(head := file.read(_HEAD.size)) == _HEAD.size:
                size, check = _HEAD.unpack(head)
                following = self.offset + _HEAD.size + size + _CHECK.size
                if following > end:
                    self.is_damaged = check != self._check(head[:8])
                    break
                record = file.read(size)
                self.is_damaged = not record or file.read(_CHECK.size) != _CHECK.pack(self._check(record))
                if not self.is_damaged:
                    self.offset = following
                    yield self._parse(record)
            self.is_cut = self.offset < end


def number_in(tensor: Any) -> float | None:
    """Return the number in a tensor without dimensions, as which newer writers store a scalar."""
    if tensor.tensor_shape.dim:
        return None
    for values in (tensor.float_val, tensor.double_val, tensor.int64_val, tensor.int_val):
        if values:
            return float(values[0])
    code = {1: "<f", 2: "<d"}.get(tensor.dtype)
    is_packed = code and len(tensor.tensor_content) == struct.calcsize(code)
    return struct.unpack(code, tensor.tensor_content)[0] if code and is_packed else None
