"""CSV: a run with one row a step, or a table of runs."""

import csv
from pathlib import Path
from typing import IO, Any

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.model.series import merged_steps
from swanlab_ext.plain import encodable

_ROWS_AT_ONCE = 10_000


def write_csv(run: Run, file: IO[str]) -> None:
    """Hardware samples are left out: their steps count samples, not training steps."""
    series = {key: points for key, points in run.series.items() if not key.startswith(metrics.SYSTEM_PREFIX)}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["step", "time" if run.clock == "logged" else "estimated_time", *map(_inert, series)])
    every_step = merged_steps(points.steps for points in series.values())
    for start in range(0, len(every_step), _ROWS_AT_ONCE):
        steps = every_step[start : start + _ROWS_AT_ONCE]
        times = np.fmin.reduce([points.with_values(points.times).at(steps) for points in series.values()])
        columns = [
            ["" if value != value else value for value in points.at(steps).tolist()] for points in series.values()
        ]
        writer.writerows(zip(steps.tolist(), map(iso_date, times.tolist()), *columns, strict=True))


def write_rows(rows: list[dict[str, Any]], path: Path) -> None:
    cells = [[_inert(encodable(v)) if isinstance(v, str) else v for v in row.values()] for row in rows]
    # Excel takes a file without a byte-order mark for the local code page.
    is_ascii = all(str(cell).isascii() for row in cells for cell in row)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([list(rows[0]), *cells])


def _inert(name: str) -> str:
    """A spreadsheet runs a cell that begins with one of these. Some also split cells at a semicolon or a tab."""
    name = name.replace(";", "_").replace("\t", "_")
    return (
        f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")) else name
    )
