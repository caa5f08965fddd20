"""Write a `Run` as the run folder that SwanLab's SDK would have left."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext import limits
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.store import yaml_text
from swanlab_ext.store.runfile.framing import RunFileWriter
from swanlab_ext.store.schema import record_class

START_NUMBER, FINISH_NUMBER, CONFIG_NUMBER = -1, -2, -3  # the SDK's reserved record numbers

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


@dataclass(frozen=True)
class Placement:
    """Where an experiment goes in SwanLab."""

    project: str
    workspace: str | None = None
    group: str | None = None
    tags: tuple[str, ...] = ()


def _colour_of(run: Run) -> str:
    return COLOURS[hashlib.sha256(run.id.encode()).digest()[0] % len(COLOURS)]


def description_of(run: Run) -> str:
    return f"Backfilled from {run.format} logs, {run.fact('started_at')} to {run.fact('finished_at')}."


def section_of(key: str) -> str:
    return key.partition("/")[0] if "/" in key else ""


def image_file(data: bytes) -> str:
    return f"000-{hashlib.sha256(data).hexdigest()[:8]}.png"


def config_text(config: dict[str, Any]) -> bytes:
    entries = {key: {"value": value, "desc": "", "sort": place} for place, (key, value) in enumerate(config.items())}
    return yaml.dump(entries, Dumper=yaml_text.Dumper, allow_unicode=True, sort_keys=False).encode()


def timestamp(time: float) -> dict[str, int]:
    seconds, microseconds = divmod(round(time * 1e6), 10**6)
    return {"seconds": seconds, "nanos": microseconds * 1000}


def write_run(run: Run, placement: Placement, run_file: Path) -> None:
    """Write `run_file` and, beside it, the config and media."""
    record = record_class()
    folder, config = run_file.parent, config_text(run.config)
    (folder / "files").mkdir(parents=True)
    (folder / "files" / "config.yaml").write_bytes(config)
    with run_file.open("wb", buffering=2**20) as file:
        writer = RunFileWriter(file)

        def write(number: int | None = None, **content: Any) -> None:
            writer.write(record(num=number or writer.next_number(), **content).SerializeToString())

        write(START_NUMBER, start=_start(run, placement))
        write(CONFIG_NUMBER, save={"name": "config", "type": "SAVE_TYPE_CONFIG", "payload": config})
        for key, series in run.series.items():
            write(column=_column(key, "COLUMN_TYPE_SCALAR"))
            writer.write_series(key, series)
        for key, data in run.images.items():
            (folder / "media" / "image").mkdir(parents=True, exist_ok=True)
            (folder / "media" / "image" / image_file(data)).write_bytes(data)
            write(column=_column(key, "COLUMN_TYPE_IMAGE"))
            write(media=_image(run, key, data))
        for number, time, text in run.console:
            write(log={"line": text, "epoch": number, "timestamp": timestamp(time)})
        # Without a text, SwanLab shows an aborted run as one that failed for an unknown reason.
        error = run.error or ("The log ends before the last step." if run.state == "aborted" else "")
        state = f"RUN_STATE_{run.state.upper()}"
        write(FINISH_NUMBER, finish={"state": state, "error": error, "finished_at": timestamp(run.finished_at)})


def _start(run: Run, placement: Placement) -> dict[str, Any]:
    return {
        "id": run.id,
        "name": run.name[: limits.NAME_CHARS],
        "project": placement.project,
        "workspace": placement.workspace,
        "group": placement.group,
        "tags": placement.tags,
        "description": description_of(run),
        "color": _colour_of(run),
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


def _image(run: Run, key: str, data: bytes) -> dict[str, Any]:
    item = {"filename": image_file(data), "sha256": hashlib.sha256(data).hexdigest(), "size": len(data)}
    return {
        "key": key,
        "step": int(run.training_steps[-1]),
        "type": "COLUMN_TYPE_IMAGE",
        "timestamp": timestamp(run.finished_at),
        "value": {"items": [item]},
    }
