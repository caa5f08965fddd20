"""The files from which `swanlab watch` draws a run."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

import numpy as np

from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.store.charts import in_chart_order
from swanlab_ext.store.runfile.reader import MediaItem, MediaPoint
from swanlab_ext.store.runfile.writer import image_file

_POINTS_PER_FILE = 20_000

Charts = dict[str, str]  # key -> line, image, text or audio
DRAWN_MEDIA = ("image", "text", "audio")


def charts_of(run: Run, media: Sequence[MediaPoint] = ()) -> Charts:
    """Return the run's charts in the page's order. A key's place names its folder, as the project table expects."""
    kinds = {point.key: point.kind for point in media}
    kinds |= dict.fromkeys(run.images, "image") | dict.fromkeys(run.series, "line")
    return {key: kinds[key] for key in in_chart_order(kinds, run)}


@lru_cache(maxsize=64)  # the metrics of a step share its time
def iso(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat()


def write_dashboard_files(run: Run, folder: Path, media: Sequence[MediaPoint] = ()) -> None:
    """Write the run's charts and its console into `folder`. `media` are those of a live run."""
    places = {key: str(place) for place, key in enumerate(charts_of(run, media))}
    for place in places.values():
        (folder / "logs" / place).mkdir(parents=True)
    # Most series share their steps and times, and formatting those costs as much as the values.
    groups: dict[tuple[int, int], list[str]] = {}
    for key, series in run.series.items():
        groups.setdefault((id(series.steps), id(series.times)), []).append(key)
    for keys in groups.values():
        _write_points({folder / "logs" / places[key]: run.series[key] for key in keys})
    media_by_key: dict[str, list[MediaPoint]] = {}
    for key, data in run.images.items():
        item = MediaItem("", Path(image_file(data)), data)
        media_by_key[key] = [MediaPoint(key, "image", run.last_step, run.finished_at, [item])]
    for point in media:
        if point.key not in run.series:
            media_by_key.setdefault(point.key, []).append(point)
    for key, points in media_by_key.items():
        _write_media(points, folder / "logs" / places[key], folder / "media" / places[key])
    console = folder / "console"
    console.mkdir()
    if run.console:
        text = "".join(f"{line}\n" for _, _, line in run.console)
        _console_file(run, folder).write_text(text, encoding="utf-8")
    if run.error:
        (console / "error.log").write_text(run.error + "\n", encoding="utf-8")


def _write_media(points: list[MediaPoint], logs: Path, files: Path) -> None:
    """A text stands in its entry. Anything else is a file that the entry names."""
    files.mkdir(parents=True)
    entries = []
    for point in points:
        if point.kind == "text":
            data = [item.content().decode(errors="replace") for item in point.items]
        else:
            data = [item.file.name for item in point.items]
            for item in point.items:
                (files / item.file.name).write_bytes(item.content())
        # The SDK writes null where there is no caption, and the page then leaves a chart of texts blank.
        captions = [{"caption": item.caption} for item in point.items]
        entries.append({"index": point.step, "data": data, "create_time": iso(point.time), "more": captions})
    (logs / "1000.log").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    (logs / "_summary.json").write_text(json.dumps({"num": len(entries)}))


def _write_points(alike: dict[Path, Series]) -> None:
    """Write series that share their steps and times, each into its folder."""
    first = next(iter(alike.values()))
    for start in range(0, len(first), _POINTS_PER_FILE):
        part = slice(start, start + _POINTS_PER_FILE)
        times = np.round(first.times[part] * 1e6).astype(np.int64).astype("datetime64[us]")
        pairs = zip(first.steps[part].tolist(), np.datetime_as_string(times).tolist(), strict=True)
        template = "".join(
            [f'{{"index": {step}, "data": %r, "create_time": "{time}+00:00"}}\n' for step, time in pairs]
        )
        for folder, series in alike.items():
            # The dashboard takes the last file by name for the latest, so the names have one width.
            (folder / f"{part.stop:09d}.log").write_text(template % tuple(series.values[part].tolist()))
    for folder, series in alike.items():
        (folder / "_summary.json").write_text(json.dumps(_summary_of(series)))


def _summary_of(series: Series) -> dict[str, float]:
    high = series.values.argmax()
    low = series.values.argmin()
    return {
        "max": float(series.values[high]),
        "max_step": int(series.steps[high]),
        "min": float(series.values[low]),
        "min_step": int(series.steps[low]),
        "num": len(series),
    }


def write_summary(folder: str, summary: Mapping[str, object]) -> None:
    """Write in place: emptying a file first makes ext4 wait for the disk, and lets the dashboard see it empty."""
    with open(os.open(f"{folder}/_summary.json", os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
        file.truncate(file.write(json.dumps(summary).encode()))


class DashboardFiles:
    """Adds to the files that `write_dashboard_files` wrote of a run."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._logs = folder / "logs"
        self._console = _console_file(run, folder)
        self._folders = {key: f"{self._logs}/{place}" for place, key in enumerate(charts_of(run))}
        self._summaries = {key: _summary_of(series) for key, series in run.series.items()}

    def add_chart(self, key: str) -> int:
        """Make the folder of a new key, and return its place."""
        place = len(self._folders)
        self._folders[key] = f"{self._logs}/{place}"
        os.makedirs(self._folders[key], exist_ok=True)
        return place

    def append(self, key: str, points: Series) -> None:
        before = self._summaries.get(key)
        summary = _summary_of(points)
        if before:
            if before["max"] >= summary["max"]:
                summary |= {"max": before["max"], "max_step": before["max_step"]}
            if before["min"] <= summary["min"]:
                summary |= {"min": before["min"], "min_step": before["min_step"]}
            summary["num"] += before["num"]
        rows = zip(points.steps.tolist(), points.values.tolist(), points.times.tolist(), strict=True)
        lines = [
            f'{{"index": {step}, "data": {value!r}, "create_time": "{iso(time)}"}}\n' for step, value, time in rows
        ]
        last_in_file = math.ceil(summary["num"] / _POINTS_PER_FILE) * _POINTS_PER_FILE
        with open(f"{self._folders[key]}/{last_in_file:09d}.log", "ab", buffering=0) as file:
            file.write("".join(lines).encode())
        # The dashboard reads only the extremes. The count is put right when the run ends.
        if not before or (before["max"], before["min"]) != (summary["max"], summary["min"]):
            write_summary(self._folders[key], summary)
        self._summaries[key] = summary

    def append_console(self, lines: list[str]) -> None:
        if lines:
            with self._console.open("a", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in lines)


def _console_file(run: Run, folder: Path) -> Path:
    return folder / "console" / f"{iso(run.started_at)[:10]}.log"
