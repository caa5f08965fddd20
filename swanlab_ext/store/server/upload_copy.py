"""Make a checked copy of a run folder that `swanlab.sync` can send without loss. The original is only read."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.model.run import iso_date
from swanlab_ext.plain import plain
from swanlab_ext.redact import redact_config, redact_text
from swanlab_ext.store.runfile.framing import RunFileWriter, read_records
from swanlab_ext.store.runfile.reader import CONFIG_SAVE, stored_config
from swanlab_ext.store.runfile.writer import CONFIG_NUMBER, FINISH_NUMBER, START_NUMBER, config_text
from swanlab_ext.store.schema import record_class

_POINT_KINDS = ("scalar", "media", "histogram")
_USER_FILE, _METADATA = 0, 2


@dataclass
class Contents:
    last_steps: dict[str, int] = field(default_factory=dict)
    unordered: set[str] = field(default_factory=set)
    start: Any = None
    finish: Any = None
    config: bytes = b""
    last_time: float = 0.0
    notices: list[str] = field(default_factory=list)


def _records(run_file: Path, alive: Callable[[], None]) -> Iterator[bytes]:
    for count, raw in enumerate(read_records(run_file)):
        if count % 20_000 == 0:
            alive()
        yield raw


def survey(run_file: Path, alive: Callable[[], None]) -> Contents:
    """Read the whole file first, so that damage is found before anything is sent."""
    contents, parse = Contents(), record_class().FromString
    for raw in _records(run_file, alive):
        record = parse(raw)
        kind = record.WhichOneof("record_type")
        if kind in _POINT_KINDS:
            point = getattr(record, kind)
            key = point.key
            if point.step <= contents.last_steps.get(key, -1):
                contents.unordered.add(key)
            else:
                contents.last_steps[key] = point.step
            contents.last_time = max(contents.last_time, point.timestamp.seconds)
        elif kind == "start":
            contents.start = record
        elif kind == "finish":
            contents.finish = contents.finish or record
        elif kind == "save" and record.save.type == CONFIG_SAVE:
            contents.config = record.save.payload
        elif kind is None:
            raise SwanLabExtError(f"{run_file} has records that this swanlab does not know; upgrade swanlab.")
    return contents


def write_copy(
    run_file: Path, contents: Contents, folder: Path, supersedes: str | None, alive: Callable[[], None]
) -> None:
    for name in ("media", "files"):
        if (source := run_file.parent / name).is_dir():
            try:
                (folder / name).symlink_to(source, target_is_directory=True)
            except OSError:
                shutil.copytree(source, folder / name)
    record_type = record_class()
    secrets: set[str] = set()
    config = _config(run_file, contents, supersedes, secrets)
    with (folder / "run-copy.swanlab").open("wb", buffering=2**20) as file:
        writer = RunFileWriter(file)

        def write(record: Any, number: int | None = None) -> None:
            record.num = number or writer.next_number()
            writer.write(record.SerializeToString())

        write(_start(contents, supersedes), START_NUMBER)
        write(record_type(save={"name": "config", "type": CONFIG_SAVE, "payload": config}), CONFIG_NUMBER)
        # A repeat skips the steps below a key's latest, so a cut upload is whole only if they rise.
        late: dict[tuple[str, int], Any] = {}
        for raw in _records(run_file, alive):
            record = record_type.FromString(raw)
            kind = record.WhichOneof("record_type")
            if kind in _POINT_KINDS:
                point = getattr(record, kind)
                if point.key in contents.unordered:
                    late.setdefault((point.key, point.step), record)
                elif point.step <= contents.last_steps.get(point.key, -1):  # the job may still be writing
                    write(record)
            elif kind == "log":
                record.log.line = redact_text(record.log.line, secrets)[: limits.CONSOLE_LINE_CHARS]
                write(record)
            elif kind == "column" or (kind == "save" and _inline(record.save, run_file, contents, secrets)):
                write(record)
        for place in sorted(late):
            write(late[place])
        write(_finish(contents, record_type), FINISH_NUMBER)


def _start(contents: Contents, supersedes: str | None) -> Any:
    start = contents.start.start
    tags = list(dict.fromkeys(tag[: limits.TAG_CHARS] for tag in start.tags))[: limits.TAGS]
    if tags != list(start.tags) or len(start.name) > limits.NAME_CHARS:
        contents.notices.append("The name or the tags were shortened to the server's limits")
    start.tags[:] = tags
    start.name, start.group = start.name[: limits.NAME_CHARS], start.group[: limits.NAME_CHARS]
    note = f"Supersedes experiment {supersedes}, whose history changed. " if supersedes else ""
    start.description = (note + start.description)[: limits.DESCRIPTION_CHARS]
    return contents.start


def _config(run_file: Path, contents: Contents, supersedes: str | None, secrets: set[str]) -> bytes:
    config = redact_config(stored_config(run_file, contents.config), secrets)
    # The server dates an experiment by its upload.
    started = contents.start.start.started_at.seconds
    ended = contents.finish.finish.finished_at.seconds if contents.finish else max(contents.last_time, started)
    config.setdefault("run/started_at", iso_date(started))
    config.setdefault("run/finished_at", iso_date(ended))
    if supersedes:
        config["run/supersedes"] = supersedes
    return config_text(config)


def _inline(save: Any, run_file: Path, contents: Contents, secrets: set[str]) -> bool:
    """Take a saved file from the run's own folder, not from a path of the machine that trained."""
    if save.type == CONFIG_SAVE:
        return False
    files = run_file.parent / "files"
    own = files / (save.name if save.type == _USER_FILE else save.source_path.replace("\\", "/").rpartition("/")[2])
    inside = own.is_relative_to(files) and ".." not in own.relative_to(files).parts
    if not save.payload and not (inside and own.is_file()):
        contents.notices.append(f"The saved file {save.name} is not in the run's folder, and was not sent")
        return False
    if save.type == _USER_FILE:
        save.source_path = str(own)
        return True
    text = (save.payload or own.read_bytes()).decode(errors="replace")
    if save.type == _METADATA:
        try:
            text = json.dumps(redact_config(plain(json.loads(text))))
        except ValueError:
            contents.notices.append(f"{own.name} is damaged, and was not sent")
            return False
    save.payload = (text if save.type == _METADATA else redact_text(text, secrets)).encode()
    return bool(text)


def _finish(contents: Contents, record_type: Any) -> Any:
    if contents.finish:
        return contents.finish
    contents.notices.append("The run has no final state, as when its job is killed or still running; sent as aborted")
    finish = {"state": "RUN_STATE_ABORTED", "error": "The run file ends without a final state."}
    return record_type(finish=finish | {"finished_at": {"seconds": int(contents.last_time)}})


def expected_points(copy: Path, held: dict[str, int], alive: Callable[[], None]) -> tuple[int, int]:
    """How many of the copy's points lie beyond the steps that the server `held`, and how many don't."""
    record = record_class()()
    beyond = within = 0
    for raw in _records(copy, alive):
        record.ParseFromString(raw)
        if (kind := record.WhichOneof("record_type")) in _POINT_KINDS:
            point = getattr(record, kind)
            is_new = point.step > held.get(point.key, -1)
            beyond, within = beyond + is_new, within + (not is_new)
    return beyond, within
