"""Make a live run in local mode look, and last, like a backfilled one in `swanlab watch`."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from swanlab_ext.errors import show_traceback
from swanlab_ext.model.metrics import SYSTEM_PREFIX
from swanlab_ext.report import summary
from swanlab_ext.store.charts import OVERVIEW, local_section
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import write_summary
from swanlab_ext.store.live.internals import find
from swanlab_ext.store.runfile.config import config_text
from swanlab_ext.store.runfile.framing import read_records
from swanlab_ext.store.schema import record_class

_COLUMN_TYPES = {"line": 1, "image": 2, "audio": 3, "text": 4}


def dashboard_writer(run: Any) -> Any:
    """Return the SDK's callback that writes this run's dashboard files."""
    return next(
        callback for callback in run._callbacker.registered_callbacks if callback.name == "SwanLabLocalCallbacker"
    )


@cache
def _use_sections() -> None:
    """Put each chart into the section that its key names."""
    column = import_module("swanlab.deprecated.local")._ColumnInfo
    initialise = column.__init__

    def in_section(self: Any, key: str, *args: Any) -> None:
        initialise(self, key, *args)
        self.section_name = local_section(key)
        self.section_sort = None

    column.__init__ = in_section


@cache
def _keep_order_of_config() -> None:
    """The table takes its columns in the order of the file, which the SDK sorts by name."""

    def dump_config(entries: dict[str, dict[str, Any]]) -> str:
        keys = sorted(entries, key=lambda key: (not key.startswith(summary.PREFIX), entries[key]["sort"]))
        return config_text({key: entries[key]["value"] for key in keys}).decode()

    find("swanlab.sdk.internal.run.components.config", "dump_config").dump_config = dump_config


def arrange(run: Any, warn: Callable[[str], None]) -> None:
    """Give a local run its sections and the right table columns, and turn its write errors into a warning."""
    _use_sections()
    _keep_order_of_config()
    writer = dashboard_writer(run)
    index.add_section(Path(run.dir).parent, Path(run.dir).name, OVERVIEW)  # sections stand in the order of their making
    if not writer._metrics:
        writer._next_kid = 0  # the project table counts folders from 0, and else shows each value one column off

    def guarded(write: Callable[..., None]) -> Callable[..., None]:
        def write_or_warn(*args: Any, **kwargs: Any) -> None:
            try:
                write(*args, **kwargs)
            # The dashboard's stop button raises KeyboardInterrupt, which would end SwanLab's thread and block logging.
            except (Exception, KeyboardInterrupt) as error:
                show_traceback(error)
                warn(f"cannot write the dashboard's files in {run.dir} ({error}). Training goes on")

        return write_or_warn

    for name in ("on_scalar_flush", "on_media_flush", "on_log_flush", "on_run_finished"):
        setattr(writer, name, guarded(getattr(writer, name)))


def continue_experiment(run: Any, checkpoint: int) -> None:
    """Take over the earlier launch's charts and its place. The SDK lists each launch as an experiment of its own."""
    writer = dashboard_writer(run)
    folder = Path(run.dir)
    listed = type(writer.exp)
    launches = listed.select().where(listed.run_id.endswith(f"-{run.id}") & (listed.id != writer.exp.id))
    earlier = launches.order_by(listed.id.desc()).first()
    if earlier is None:
        return
    for tag in sorted(earlier.tags, key=lambda tag: tag.sort):
        _copy_chart(writer, tag, folder.parent / earlier.run_id, folder, checkpoint)
    index.unlist(folder.parent, earlier.run_id)
    for field in ("name", "create_time", "light", "dark", "more"):
        setattr(writer.exp, field, getattr(earlier, field))
    writer.exp.description = writer.exp.description or earlier.description
    writer.exp.save()


def _copy_chart(writer: Any, tag: Any, source: Path, folder: Path, checkpoint: int) -> None:
    """Copy one chart's points up to the checkpoint from the run folder `source` into `folder`."""
    files = (source / "logs" / tag.folder).glob("*.log")
    lines = [line for file in files for line in file.read_text(encoding="utf-8").split("\n")[:-1]]
    points = sorted((p for p in map(json.loads, lines) if p["index"] <= checkpoint), key=lambda point: point["index"])
    if not points:
        return
    column = SimpleNamespace(key=tag.name, type=_COLUMN_TYPES[tag.type])
    chart = writer._get_metric_context(column, scalar=tag.type == "line")
    writer._create_column(column, chart)
    writer._created_columns.add(tag.name)
    by_file = defaultdict(list)
    for point in points:
        entry, _, file = chart.add(point["index"], point["data"], point["create_time"], point.get("more"))
        by_file[file.name].append(json.dumps(entry) + "\n")
    write_chart_files(writer, chart, by_file)
    if (source / "media" / tag.folder).is_dir():
        shutil.copytree(source / "media" / tag.folder, folder / "media" / chart.kid, dirs_exist_ok=True)


def write_chart_files(writer: Any, chart: Any, lines_by_file: Mapping[str, list[str]]) -> None:
    """Append points that the `chart` has been told of, and write its summary."""
    folder = os.path.join(writer._swanlog_dir, chart.kid)
    os.makedirs(folder, exist_ok=True)
    write_summary(folder, chart.summary)
    for name, lines in lines_by_file.items():
        with open(f"{folder}/{name}", "ab") as file:
            file.write("".join(lines).encode())


def remove_if_empty(folder: Path) -> None:
    """Remove a finished run in which nothing was logged or saved."""
    parse = record_class().FromString
    for file in folder.glob("run-*.swanlab"):
        for record in map(parse, read_records(file)):
            kind = record.WhichOneof("record_type")
            is_point = kind in ("scalar", "media", "histogram")
            if is_point and not getattr(record, kind).key.startswith(SYSTEM_PREFIX):
                return
            if (kind == "save" and not record.save.type) or (kind == "finish" and record.finish.error):
                return
    index.unlist(folder.parent, folder.name)
    shutil.rmtree(folder)
