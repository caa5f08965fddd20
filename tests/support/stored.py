"""Read run folders with SwanLab's own reader, so that no assertion depends on ours."""

from collections import defaultdict
from pathlib import Path

import yaml
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.core_python.store import DataStoreReader


def records(file):
    reader = DataStoreReader()
    reader.open(file)
    found = [Record.FromString(raw) for raw in reader]
    reader.close()
    return found


class Stored:
    def __init__(self, file):
        self.folder, self.state, self.error, self.console = file.parent, None, "", []
        values, times, media = defaultdict(dict), defaultdict(dict), defaultdict(dict)
        self.captions, payload = defaultdict(dict), b""
        for record in records(file):
            kind = record.WhichOneof("record_type")
            if kind == "scalar":
                point = record.scalar
                assert point.step not in values[point.key], f"{point.key} repeats step {point.step}"
                values[point.key][point.step] = point.value.number
                times[point.key][point.step] = point.timestamp.ToDatetime()
            elif kind == "media":
                media[record.media.key][record.media.step] = [item.filename for item in record.media.value.items]
                self.captions[record.media.key][record.media.step] = [item.caption for item in record.media.value.items]
            elif kind == "start":
                self.start, self.id, self.name = record.start, record.start.id, record.start.name
            elif kind == "finish":
                self.state = ["running", "finished", "crashed", "aborted"][record.finish.state]
                self.error = record.finish.error
            elif kind == "log":
                self.console.append(record.log.line)
            elif kind == "save" and record.save.name == "config":
                payload = getattr(record.save, "payload", b"")  # before swanlab 0.10 it only names the file
        self.values, self.times, self.media = dict(values), dict(times), dict(media)
        config = self.folder / "files" / "config.yaml"
        entries = yaml.load(
            payload or (config.read_bytes() if config.exists() else b""), yaml.CSafeLoader
        )  # as sync does
        self.config = {key: entry["value"] for key, entry in (entries or {}).items()}

    def texts(self, key, step):
        return [(self.folder / "media" / "text" / name).read_bytes().decode() for name in self.media[key][step]]


def stored_runs(log_dir="swanlog"):
    runs = [Stored(file) for file in Path(log_dir).rglob("run-*.swanlab")]
    return sorted(runs, key=lambda run: run.start.started_at.ToNanoseconds())


def stored_run(log_dir="swanlog"):
    (run,) = stored_runs(log_dir)
    return run


def all_bytes(folder="swanlog"):
    return b"\n".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())
