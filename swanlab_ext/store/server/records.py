"""Send a run file's records as rows, in batches and in an order that leaves no hole. Secrets are masked on the way."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from math import isfinite
from pathlib import Path
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.plain import plain
from swanlab_ext.redact import ConsoleMask, redact_config, redact_text
from swanlab_ext.store.charts import section_of
from swanlab_ext.store.runfile.config import CONFIG_SAVE, stored_config
from swanlab_ext.store.runfile.framing import RecordReader, read_records
from swanlab_ext.store.schema import POINT_KINDS, name_of, record_class
from swanlab_ext.store.server.connection import UploadError
from swanlab_ext.store.server.experiment import LOG, Experiment, Row
from swanlab_ext.store.server.receipts import Steps

_HELD = {"scalar": 10_000, LOG: 5_000, "histogram": 128, "media": 100}  # rows of each kind, before they are sent
_SECONDS = [f":{second:02d}" for second in range(60)]
_quoted = lru_cache(maxsize=2**14)(json.dumps)


def start_record(run_file: Path) -> Any:
    record = record_class().FromString(next(read_records(run_file), b""))
    if not record.HasField("start"):
        raise SwanLabExtError(
            say("{file} does not begin as a run does. Copy or backfill it again.", file=str(run_file))
        )
    return record.start


class Records:
    """One version of a run file. It keeps its place, so that it can send on when the file has grown."""

    experiment: Experiment  # set before the first `send_new`

    def __init__(self, file: Path, inode: int, is_ours: bool, steps: range | None) -> None:
        """Read the file through, so that damage is found before anything is sent. `steps` is as in `Destination`."""
        self.inode = inode
        self.last_steps: Steps = {}  # this and the next two stay unset for a file of ours, in which all is in order
        self.first_line: int | None = None  # the number of its first console line
        self.last_time = 0.0
        self.finish: Any = None  # its finish record, once that has been reached
        self.config_payload = b""
        self.lines_before = 0  # what is added to the numbers of its console lines
        self.notices: list[str] = []
        self._file = file
        self._steps = steps
        self._reader = RecordReader(file, self.inode)
        self._unordered: set[str] = set()  # the keys whose steps don't rise
        self._secrets: set[str] = set()
        self._mask = ConsoleMask(self._secrets)
        self._declared: set[str] = set()
        self._columns: list[Any] = []
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._media: dict[str, Callable[[], bytes]] = {}
        for raw in read_records(file):
            if not is_ours:
                self._look_at(record_class().FromString(raw))
        self.first_config = self.config()

    def _look_at(self, record: Any) -> None:
        kind = record.WhichOneof("record_type")
        if kind is None:
            raise SwanLabExtError(
                say("{file} is in the format of a newer swanlab. Upgrade swanlab-ext to read it.", file=str(self._file))
            )
        content = getattr(record, kind)
        if kind in POINT_KINDS and content.step <= self.last_steps.get((kind, content.key), -1):
            self._unordered.add(content.key)
        elif kind in POINT_KINDS:
            self.last_steps[kind, content.key] = content.step
        elif kind == LOG and self.first_line is None:
            self.first_line = content.epoch
        if kind in _HELD:
            self.last_time = max(self.last_time, content.timestamp.seconds)

    def config(self) -> dict[str, Any]:
        """Return the config without NaN, dates or secrets. Those secrets are then masked in all other text too."""
        return redact_config(stored_config(self._file, self.config_payload), self._secrets)

    def send_new(self, on_points: Callable[[int], None]) -> tuple[int, int]:
        """Send the records that were added since the last call. Return how many points were sent, and skipped."""
        self._on_points = on_points
        self._latest = self.experiment.latest
        self._sent = self._skipped = 0
        parse = record_class().FromString
        late: dict[tuple[str, int], tuple[str, bytes]] = {}
        for raw in self._reader.new_records():
            record = parse(raw)
            kind = record.WhichOneof("record_type")
            content = getattr(record, kind)
            if kind not in POINT_KINDS:
                self._take_other(kind, content)
            elif self._unordered and content.key in self._unordered:
                late.setdefault((content.key, content.step), (kind, raw))
            else:
                self._take_point(kind, content)
        # A repeat skips the steps below a key's latest, so a cut upload is whole only if they rise.
        for kind, raw in map(late.__getitem__, sorted(late)):
            self._take_point(kind, getattr(parse(raw), kind))
        for kind in _HELD:
            self._flush(kind)
        return self._sent, self._skipped

    def send_error(self, text: str, moment: Any) -> None:
        """Send a run's error, which the server shows as the last line of its console."""
        number = self.experiment.latest.get((LOG, LOG), 0) + 1
        self.experiment.send_rows(LOG, [_log_row(number, "ERROR", redact_text(text, self._secrets), moment)])

    def _take_point(self, kind: str, point: Any) -> None:
        key = point.key
        step = point.step
        if step <= self._latest.get((kind, key), -1) if self._steps is None else step not in self._steps:
            self._skipped += 1
            return
        if key not in self._declared:
            column = {"column_key": key, "column_type": point.type, "section_name": section_of(key)}
            self._take_other("column", record_class()(column=column).column)
        when = _time_text(point.timestamp)
        if kind == "scalar":  # by hand, since `json.dumps` would double the upload's time
            data = repr(value) if isfinite(value := point.value.number) else '"nan"'
            text = f'{{"key": {_quoted(key)}, "index": {step}, "data": {data}, "create_time": "{when}"}}'
        else:
            content = self._take_media(point) if kind == "media" else _histogram(point)
            text = json.dumps({"key": key, "index": step, **content, "create_time": when})
        self._hold(kind, (key, step, text))

    def _take_media(self, point: Any) -> dict[str, Any]:
        """Hold the point's files, and return its row's content. Their paths are the same here and on the server."""
        paths = [f"media/{name_of(point, 'type').lower()}/{item.filename}" for item in point.value.items]
        for path, item in zip(paths, point.value.items, strict=True):
            file = self._file.parent / path
            if not item.payload and (".." in Path(path).parts or not file.is_file()):
                raise UploadError(say("The media file {path} is missing from the run's folder. Restore it.", path=path))
            self._media[path] = partial(bytes, item.payload) if item.payload else file.read_bytes
        return {
            "data": paths,
            "more": [{"caption": item.caption} if item.caption else {} for item in point.value.items],
        }

    def _take_other(self, kind: str, content: Any) -> None:
        if kind == LOG and self._steps is None:
            line = self._mask(content.line)  # even one that is not sent, since it may name a secret on the next
            if (number := content.epoch + self.lines_before) > self._latest.get((LOG, LOG), 0):
                self._hold(LOG, _log_row(number, name_of(content, "level"), line, content.timestamp))
        elif kind == "column" and content.column_key not in self._declared:
            self._declared.add(content.column_key)
            if not any((point_kind, content.column_key) in self._latest for point_kind in POINT_KINDS):
                self._columns.append(content)
        elif kind == "save" and content.type == CONFIG_SAVE:
            self.config_payload = content.payload
        elif kind == "save" and self._steps is None:
            self._send_saved(content)
        elif kind == "finish":
            self.finish = self.finish or content

    def _send_saved(self, save: Any) -> None:
        """Send what a save record names, from the run's own folder and not from a path of the machine that trained."""
        kind = name_of(save, "type").lower()
        files = self._file.parent / "files"
        file = files / (save.name if kind == "custom" else save.source_path.replace("\\", "/").rpartition("/")[2])
        is_inside = file.is_relative_to(files) and ".." not in file.relative_to(files).parts
        if not save.payload and not (is_inside and file.is_file()):
            self.notices.append(
                say("The saved file {name} is not in the run's folder, and was not sent", name=save.name)
            )
            return
        if kind == "custom":
            self.experiment.put_saved_file(save.name, file)
            return
        text = (save.payload or file.read_bytes()).decode(errors="replace")
        try:
            content = redact_config(plain(json.loads(text))) if kind == "metadata" else redact_text(text, self._secrets)
        except ValueError:
            self.notices.append(say("{name} is damaged, and was not sent", name=file.name))
            return
        if content:
            self.experiment.put_profile(kind, content)

    def _hold(self, kind: str, row: Row) -> None:
        held = self._rows[kind]
        held.append(row)
        if len(held) >= _HELD[kind]:
            self._flush(kind)

    def _flush(self, kind: str) -> None:
        if self._columns:
            self.experiment.declare(self._columns)
            self._columns = []
        if kind == "media" and self._media:
            self.experiment.put_media(self._media)
            self._media = {}
        held = self._rows.pop(kind, [])
        self.experiment.send_rows(kind, held, again=self._steps is not None)
        if kind != LOG:
            self._sent += len(held)
            self._on_points(len(held))


def _histogram(point: Any) -> dict[str, Any]:
    return {"data": {"values": list(point.value.values), "bins": list(point.value.bins)}}


def _log_row(number: int, level: str, line: str, moment: Any) -> Row:
    message = line[: limits.CONSOLE_LINE_CHARS]
    return (
        LOG,
        number,
        json.dumps({"level": level, "epoch": number, "message": message, "create_time": _time_text(moment)}),
    )


def _time_text(moment: Any) -> str:
    """Return what protobuf's `ToJsonString` does, in a fifth of its time."""
    seconds = moment.seconds
    return f"{_minute(seconds // 60)}{_SECONDS[seconds % 60]}{_fraction(moment.nanos)}Z"


@lru_cache(maxsize=16)
def _minute(minutes: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M", time.gmtime(60 * minutes))


@lru_cache(maxsize=1024)
def _fraction(nanos: int) -> str:
    return f".{nanos:09d}".removesuffix("000").removesuffix("000") if nanos else ""
