"""The files from which `swanlab watch` draws a run."""

import json
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Series
from swanlab_ext.store.runfile.writer import image_file

_POINTS_PER_FILE = 20_000
_FIRST_SECTIONS = ("train/", "eval/", "test/", "perf/", "health/", "events/")
_FIRST_KEYS = (
    metrics.LOSS,
    metrics.REWARD,
    metrics.LEARNING_RATE,
    metrics.GRAD_NORM,
    metrics.EVAL_LOSS,
    metrics.TOKENS_PER_S,
    metrics.SAMPLES_PER_S,
    metrics.STEP_TIME,
)


def chart_order(run: Run) -> list[str]:
    """The keys as the page shows them. A key's place is also the name of its folder, as the project table expects."""

    def rank(key: str) -> tuple[object, ...]:
        section = next((n for n, prefix in enumerate(_FIRST_SECTIONS) if key.startswith(prefix)), len(_FIRST_SECTIONS))
        within = _FIRST_KEYS.index(key) if key in _FIRST_KEYS else len(_FIRST_KEYS)
        return key.startswith(metrics.SYSTEM_PREFIX), section, within, key

    return sorted([*run.series, *run.images], key=rank)


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat()


def write_dashboard_files(run: Run, folder: Path) -> None:
    places = {key: str(place) for place, key in enumerate(chart_order(run))}
    for place in places.values():
        (folder / "logs" / place).mkdir(parents=True)
    # Most series share their steps and times, and formatting those costs as much as the values.
    groups: dict[tuple[int, int], list[str]] = {}
    for key, series in run.series.items():
        groups.setdefault((id(series.steps), id(series.times)), []).append(key)
    for keys in groups.values():
        _write_points({folder / "logs" / places[key]: run.series[key] for key in keys})
    for key, data in run.images.items():
        (folder / "media" / places[key]).mkdir(parents=True)
        (folder / "media" / places[key] / image_file(data)).write_bytes(data)
        entry = {"index": int(run.training_steps[-1]), "data": [image_file(data)], "create_time": iso(run.finished_at)}
        (folder / "logs" / places[key] / "1000.log").write_text(json.dumps(entry | {"more": [None]}) + "\n")
        (folder / "logs" / places[key] / "_summary.json").write_text('{"num": 1}')
    console = folder / "console"
    console.mkdir()
    if run.console:
        text = "".join(f"{line}\n" for _, _, line in run.console)
        (console / f"{iso(run.started_at)[:10]}.log").write_text(text, encoding="utf-8")
    if run.error:
        (console / "error.log").write_text(run.error + "\n", encoding="utf-8")


def _write_points(alike: dict[Path, Series]) -> None:
    first = next(iter(alike.values()))
    for start in range(0, len(first), _POINTS_PER_FILE):
        part = slice(start, start + _POINTS_PER_FILE)
        pairs = zip(first.steps[part].tolist(), _iso_times(first.times[part]), strict=True)
        template = "".join(
            [f'{{"index": {step}, "data": %r, "create_time": "{time}+00:00"}}\n' for step, time in pairs]
        )
        for folder, series in alike.items():
            # The dashboard takes the last file by name for the latest, so the names have one width.
            (folder / f"{part.stop:09d}.log").write_text(template % tuple(series.values[part].tolist()))
    for folder, series in alike.items():
        high, low = series.values.argmax(), series.values.argmin()
        summary = {
            "max": float(series.values[high]),
            "max_step": int(series.steps[high]),
            "min": float(series.values[low]),
            "min_step": int(series.steps[low]),
            "num": len(series),
        }
        (folder / "_summary.json").write_text(json.dumps(summary))


def _iso_times(times: Floats) -> list[str]:
    return np.datetime_as_string(np.round(times * 1e6).astype(np.int64).astype("datetime64[us]")).tolist()
