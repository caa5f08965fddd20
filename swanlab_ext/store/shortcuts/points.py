"""The SDK checks and wraps each value at three stages. A row of floats under known keys skips them."""

import struct
import time
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp
from swanlab.proto.swanlab.metric.column.v1.column_pb2 import COLUMN_TYPE_SCALAR
from swanlab.proto.swanlab.metric.data.v1.data_pb2 import ScalarRecord
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.bus import MetricLogEvent

from swanlab_ext.model.metrics import SYSTEM_PREFIX
from swanlab_ext.store.live import RunFile
from swanlab_ext.store.runfile.framing import frame, varint

_LAST_STEP = 2**48
_ITEMS_A_BATCH = 500  # the SDK's 100 would cut a burst into several
_FLOATS = {float}
_DOUBLE = struct.Struct("<d")


class _Row(NamedTuple):
    data: dict[str, float]
    step: int
    nanoseconds: int


def _timestamp(nanoseconds: int) -> Timestamp:
    seconds, microseconds = divmod(nanoseconds // 1000, 10**6)
    return Timestamp(seconds=seconds, nanos=1000 * microseconds)


@lru_cache(maxsize=4096)
def _before_value(key: str, other_bytes: int) -> bytes:
    """Protobuf by hand: the start of `scalar{key, value{number}, ...}` in a `Record`, up to the number's bytes."""
    start = ScalarRecord(key=key).SerializeToString() + b"\x2a\x09\x09"
    return b"\x6a" + varint(len(start) + _DOUBLE.size + other_bytes) + start


class _Stages:
    def __init__(self, run: Any, file: RunFile) -> None:
        self._file, self._context, self._consumer, self._core = file, run._ctx, run._components.consumer, run._core
        self._sdk_log, self._sdk_handle = run._log_impl, self._consumer._handle_event
        self._sdk_store = self._core._upsert_scalars_to_metrics
        self._events = run._components.emitter.queue.queue
        self._columns: dict[str, Any] = {}  # the SDK's state of each key that it has stored a number under

    def log(self, data: Any, step: Any = None) -> None:
        """In the caller's thread. The other stages run in the writing thread."""
        if (
            type(data) is dict
            and type(step) is int
            and 0 <= step <= _LAST_STEP
            and data.keys() <= self._columns.keys()
            and set(map(type, data.values())) == _FLOATS
        ):
            self._events.append(_Row(data.copy(), self._context.next_step(step), time.time_ns()))
        else:
            self._sdk_log(data, step)

    def handle(self, event: Any) -> None:
        if type(event) is not _Row:
            self._sdk_handle(event)
        elif self._consumer._resolver.has_rules:  # from `define_metric`
            self._sdk_handle(MetricLogEvent(data=event.data, step=event.step, timestamp=_timestamp(event.nanoseconds)))
        else:
            self._consumer._scalar_batch.append(event)

    def store(self, batch: list[Any]) -> list[Any]:
        """Returns the records to upload, and leaves the batch as the points that SwanLab's callbacks are shown."""
        stored, points = [], []
        for kind, group in groupby(batch, type):
            items = list(group)
            if kind is _Row:
                records = self._store_rows(items)
                stored += [record for record in records if record.num]
                points += [record.scalar for record in records]
            else:
                stored += self._sdk_store(items)
                points += items
                self._learn({point.key for point in items})
        batch[:] = points
        return stored

    def _learn(self, keys: set[str]) -> None:
        for key in keys:
            column = self._core._metrics.get(key)
            if column and column.column_type == COLUMN_TYPE_SCALAR and not key.startswith(SYSTEM_PREFIX):
                self._columns[key] = column

    def _store_rows(self, rows: list[_Row]) -> list[Any]:
        """A point that repeats a step is not stored, and its record has no number."""
        count = sum(len(row.data) for row in rows)
        number = self._core._counter.inc(count) - count
        now, pack = Record(timestamp=_timestamp(time.time_ns())).SerializeToString(), _DOUBLE.pack
        everything, new = [], []
        for data, step, nanoseconds in rows:
            rest = ScalarRecord(step=step, type=COLUMN_TYPE_SCALAR, timestamp=_timestamp(nanoseconds))
            size, end = rest.ByteSize(), rest.SerializeToString() + now
            for key, value in data.items():
                record = _before_value(key, size) + pack(value) + end
                if self._columns[key].try_accept_step(step):
                    number += 1
                    record = b"\x08" + varint(number) + record
                    new.append(record)
                everything.append(record)
        self._file.guarded(self._append, new)
        return list(map(Record.FromString, everything))

    def _append(self, records: list[bytes]) -> None:
        store = self._core._store
        framed = frame(records, store._index)
        store._fp.write(framed)
        store._index += len(framed)


def shorten(run: Any, file: RunFile) -> None:
    if run._core._ctx.config.skip_store:
        return
    stages, consumer = _Stages(run, file), run._components.consumer
    run._core._upsert_scalars_to_metrics, consumer._handle_event = stages.store, stages.handle
    run._log_impl, consumer._batch_size = stages.log, _ITEMS_A_BATCH
