"""A run file's records as the rows that a server takes."""

import json
from datetime import datetime, timezone
from functools import lru_cache
from math import isfinite
from typing import Any

from swanlab_ext import limits
from swanlab_ext.store.server.experiment import LOG, Row, name_of


@lru_cache(maxsize=4096)
def _minute(minutes: int) -> str:
    return datetime.fromtimestamp(60 * minutes, timezone.utc).strftime("%Y-%m-%dT%H:%M")


def time_text(time: Any) -> str:
    """As protobuf's `ToJsonString`, in a fifth of its time."""
    minutes, second = divmod(time.seconds, 60)
    fraction = f".{time.nanos:09d}".removesuffix("000").removesuffix("000") if time.nanos else ""
    return f"{_minute(minutes)}:{second:02d}{fraction}Z"


_quoted = lru_cache(maxsize=2**14)(json.dumps)


def scalar_row(key: str, step: int, point: Any) -> Row:
    value = point.value.number
    data = repr(value) if isfinite(value) else '"nan"'
    time = time_text(point.timestamp)
    return Row(key, step, f'{{"key": {_quoted(key)}, "index": {step}, "data": {data}, "create_time": "{time}"}}')


def histogram_row(point: Any) -> Row:
    return _row(point, data={"values": list(point.value.values), "bins": list(point.value.bins)})


def media_paths(point: Any) -> list[str]:
    """Both in the run's folder and on the server."""
    return [f"media/{name_of(point, 'type').lower()}/{item.filename}" for item in point.value.items]


def media_row(point: Any) -> Row:
    captions = [{"caption": item.caption} if item.caption else {} for item in point.value.items]
    return _row(point, data=media_paths(point), more=captions)


def _row(point: Any, **content: Any) -> Row:
    row = {"key": point.key, "index": point.step, **content, "create_time": time_text(point.timestamp)}
    return Row(point.key, point.step, json.dumps(row))


def log_row(number: int, level: str, line: str, time: Any) -> Row:
    row = {
        "level": level,
        "epoch": number,
        "message": line[: limits.CONSOLE_LINE_CHARS],
        "create_time": time_text(time),
    }
    return Row(LOG, number, json.dumps(row))
