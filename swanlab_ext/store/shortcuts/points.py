"""The SDK checks each key and value anew at three stages. Floats under keys that it has taken before skip that."""

import time
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp
from swanlab.proto.swanlab.metric.column.v1.column_pb2 import COLUMN_TYPE_SCALAR
from swanlab.proto.swanlab.metric.data.v1.data_pb2 import ScalarRecord
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.bus import MetricLogEvent

from swanlab_ext.metrics import SYSTEM_PREFIX
from swanlab_ext.store.live import RunFile
from swanlab_ext.store.runfile import frame

_LAST_STEP = 2**48
_RECORDS_A_BATCH = 2000  # the SDK's 100 would cut each burst into several
_FLOATS = {float}


def _now() -> Timestamp:
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    return Timestamp(seconds=seconds, nanos=1000 * microseconds)


class _Stages:
    def __init__(self, run: Any, file: RunFile) -> None:
        self._file = file
        self._run, self._consumer, self._core = run, run._components.consumer, run._core
        self._sdk_log, self._sdk_build = run._log_impl, self._consumer._handle_metric_log
        self._sdk_store = self._core._upsert_scalars_to_metrics
        self._emit = run._components.emitter.queue.put
        self._known: set[str] = set()

    def _is_routine(self, data: Any, step: Any) -> bool:
        return (
            type(data) is dict
            and type(step) is int
            and 0 <= step <= _LAST_STEP
            and self._known.issuperset(data)
            and set(map(type, data.values())) == _FLOATS
        )

    def log(self, data: Any, step: Any = None) -> None:
        """In the caller's thread."""
        if self._is_routine(data, step):
            self._emit(MetricLogEvent(data=dict(data), step=self._run._ctx.next_step(step), timestamp=_now()))
        else:
            self._sdk_log(data, step)

    def build(self, event: Any) -> None:
        """In the writing thread."""
        if self._consumer._resolver.has_rules or not self._is_routine(event.data, event.step):
            self._sdk_build(event)
            floats = (key for key, value in event.data.items() if type(value) is float)
            self._known.update(key for key in floats if not key.startswith(SYSTEM_PREFIX))
            return
        shared, batch = ScalarRecord(step=event.step, timestamp=event.timestamp), self._consumer._scalar_batch
        shared.type = COLUMN_TYPE_SCALAR
        for key, value in event.data.items():
            point = ScalarRecord()
            point.CopyFrom(shared)
            point.key, point.value.number = key, value
            batch.append(point)

    def store(self, points: list[Any]) -> list[Any]:
        core, keys = self._core, [point.key for point in points]
        columns = {key: core._metrics.get(key) for key in set(keys)}
        defined = all(column and column.column_type == COLUMN_TYPE_SCALAR for column in columns.values())
        steps = [point.step for point in points]
        if not defined or max(steps, default=0) > _LAST_STEP or core._ctx.config.skip_store:
            return self._sdk_store(points)
        new = [
            point for point, key, step in zip(points, keys, steps, strict=True) if columns[key].try_accept_step(step)
        ]
        first, now = core._counter.inc(len(new)) - len(new) + 1, _now()
        records = [Record(num=number, scalar=point, timestamp=now) for number, point in enumerate(new, first)]
        self._file.guarded(self._append, records)
        return records

    def _append(self, records: list[Any]) -> None:
        store = self._core._store
        framed = frame(map(Record.SerializeToString, records), store._index)
        store._fp.write(framed)
        store._index += len(framed)


def shorten(run: Any, file: RunFile) -> None:
    stages, consumer = _Stages(run, file), run._components.consumer
    run._log_impl, consumer._handle_metric_log = stages.log, stages.build
    run._core._upsert_scalars_to_metrics = stages.store
    consumer._batch_size = _RECORDS_A_BATCH
