"""Write a `Run` as the run folder that SwanLab's SDK would have left."""

import hashlib
import re
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from swanlab_ext import limits
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.model.series import Series
from swanlab_ext.report import summary
from swanlab_ext.store.charts import in_chart_order, section_of
from swanlab_ext.store.runfile.config import config_file, config_text, table_config
from swanlab_ext.store.runfile.framing import RunFileWriter
from swanlab_ext.store.schema import record_class

# The SDK's reserved record numbers.
START_NUMBER = -1
FINISH_NUMBER = -2
CONFIG_NUMBER = -3
_FEWEST_IN_BULK = 20  # points, below which NumPy costs more than it saves

COLOURS = (
    "#528d59",
    "#587ad2",
    "#c24d46",
    "#9cbe5d",
    "#6ebad3",
    "#dfb142",
    "#6d4ba4",
    "#d47694",
    "#892d58",
    "#40877c",
)
_NPU_KEY = re.compile(r".*npu\.(\d+-\d+)\.(.+)")
_NPU_CHARTS = {
    "pct": "NPU Utilization (%)",
    "mem.pct": "NPU Memory Allocated (%)",
    "mem.value": "NPU Memory Allocated (MB)",
    "temp": "NPU Temperature (°C)",
    "power": "NPU Power Usage (W)",
}


def project_of(run: Run) -> str:
    return run.given.get("project", "backfill")


def start_and_end(run: Run) -> tuple[float, float]:
    """Return two times that are the run's duration apart, if that is known. A file's date tells only the end."""
    seconds = run.config.get(summary.DURATION) or run.finished_at - run.started_at
    start = max(run.finished_at - seconds, 0) if run.clock == "file" else run.started_at
    return start, start + seconds


def description_of(run: Run) -> str:
    """Return the text that SwanLab shows under the name of a run that came from logs: its conclusion and its source."""
    start, end = start_and_end(run)
    if run.state == "running":
        origin = f"Followed from {run.format} logs, since {run.fact('started_at')}."
    elif start == end and run.clock == "file":
        origin = f"Backfilled from {run.format} logs. They hold no times, so the duration is not known."
    else:
        origin = f"Backfilled from {run.format} logs, {iso_date(start)} to {iso_date(end)}."
    source = run.fact("source") and f"Source: {run.fact('source')}"
    return " ".join(filter(None, [run.config.get(summary.CONCLUSION), origin, source]))[: limits.DESCRIPTION_CHARS]


def image_file(data: bytes) -> str:
    """Return the name of an image's file, made as the SDK makes it."""
    return f"000-{hashlib.sha256(data).hexdigest()[:8]}.png"


def timestamp(time: float) -> dict[str, int]:
    seconds, microseconds = divmod(round(time * 1e6), 10**6)
    return {"seconds": seconds, "nanos": microseconds * 1000}


def write_run(run: Run, run_file: Path, for_dashboard: bool = False) -> int:
    """Write `run_file` and, beside it, the config and media. Returns the count of its numbered records."""
    folder = run_file.parent
    config = config_text(run.config)
    config_file(folder).parent.mkdir(parents=True)
    config_file(folder).write_bytes(config_text(table_config(run)) if for_dashboard else config)
    with run_file.open("wb", buffering=2**20) as file:
        writer = RunFileWriter(file)
        _write(writer, START_NUMBER, start=_start(run))
        # A running job's config changes, so its record only points to the file, as the SDK's does.
        content = {"source_path": "files/config.yaml"} if run.state == "running" else {"payload": config}
        _write(writer, CONFIG_NUMBER, save={"name": "config", "type": "SAVE_TYPE_CONFIG", **content})
        for key in in_chart_order(run.series, run):
            write_column(writer, key)
            write_points(writer, key, run.series[key])
        for key, data in run.images.items():
            _write_image(writer, run, key, data, folder / "media" / "image")
        write_console(writer, run.console)
        if run.state != "running":
            # Without a text, SwanLab shows an aborted run as one that failed for an unknown reason.
            error = run.error or ("The log ends before the last step." if run.state == "aborted" else "")
            finish = {
                "state": f"RUN_STATE_{run.state.upper()}",
                "error": error,
                "finished_at": timestamp(run.finished_at),
            }
            _write(writer, FINISH_NUMBER, finish=finish)
    return writer.count


def write_column(writer: RunFileWriter, key: str) -> None:
    """Declare a metric, which must be done before its first point."""
    _write(writer, column=_column(key, "COLUMN_TYPE_SCALAR"))


def write_points(writer: RunFileWriter, key: str, points: Series) -> None:
    if len(points) >= _FEWEST_IN_BULK:
        writer.write_series(key, points)
        return
    for step, value, time in zip(points.steps.tolist(), points.values.tolist(), points.times.tolist(), strict=True):
        point = {"key": key, "step": step, "type": "COLUMN_TYPE_SCALAR", "timestamp": timestamp(time)}
        _write(writer, scalar={**point, "value": {"number": value}})


def write_console(writer: RunFileWriter, lines: list[tuple[int, float, str]]) -> None:
    """Write all lines through one message, since making a message takes longer than all else."""
    record = record_class()()
    log = record.log
    for time, alike in groupby(lines, key=itemgetter(1)):
        log.timestamp.seconds, log.timestamp.nanos = timestamp(time).values()
        records = []
        for log.epoch, _, log.line in alike:
            record.num = writer.next_number()
            records.append(record.SerializeToString())
        writer.write(*records)


def _write(writer: RunFileWriter, number: int | None = None, **content: Any) -> None:
    writer.write(record_class()(num=number or writer.next_number(), **content).SerializeToString())


def _write_image(writer: RunFileWriter, run: Run, key: str, data: bytes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / image_file(data)).write_bytes(data)
    item = {"filename": image_file(data), "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    point = {"key": key, "step": run.last_step, "type": "COLUMN_TYPE_IMAGE", "timestamp": timestamp(run.finished_at)}
    _write(writer, column=_column(key, "COLUMN_TYPE_IMAGE"))
    _write(writer, media={**point, "value": {"items": [item]}})


def _start(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "name": run.name[: limits.NAME_CHARS],
        "project": project_of(run),
        "workspace": run.given.get("workspace"),
        "group": run.fact("group"),
        "tags": summary.fitting_tags([*(run.fact("tags") or []), *run.config.get(summary.TAGS, [])]),
        "description": description_of(run),
        "color": COLOURS[hashlib.sha256(run.id.encode()).digest()[0] % len(COLOURS)],
        "started_at": timestamp(run.started_at),
    }


def _column(key: str, kind: str) -> dict[str, Any]:
    column = {"column_key": key, "column_type": kind}
    if key.startswith(metrics.SYSTEM_PREFIX) and (npu := _NPU_KEY.fullmatch(key)):
        chart = _NPU_CHARTS[npu[2]]
        return column | {
            "column_class": "COLUMN_CLASS_SYSTEM",
            "section_type": "SECTION_TYPE_SYSTEM",
            "column_name": f"NPU {npu[1]}",
            "metric_name": f"NPU {npu[1]}",
            "chart_name": chart,
            "chart_index": hashlib.sha256(chart.encode()).hexdigest()[:8],
        }
    return column | {
        "column_class": "COLUMN_CLASS_CUSTOM",
        "section_type": "SECTION_TYPE_PUBLIC",
        "section_name": section_of(key),
    }
