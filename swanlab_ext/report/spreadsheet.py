"""CSV: a run with one row a step, or a table of runs."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.model.series import merged_steps
from swanlab_ext.plain import encodable
from swanlab_ext.report.document import printable

_ROWS_AT_ONCE = 10_000
_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # also in full width


def open_csv(path: Path, texts: Iterable[str]) -> IO[str]:
    """Open a file that will hold these texts. Without a byte-order mark, Excel would take the local code page."""
    return path.open("w", encoding="utf-8" if all(map(str.isascii, texts)) else "utf-8-sig", newline="")


def write_csv(run: Run, file: IO[str]) -> None:
    """Write one row a step. Hardware samples are left out: their steps count samples, not training steps."""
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


def write_rows(columns: list[str], rows: list[dict[str, Any]], path: Path) -> None:
    """Write a table. A cell that holds a mapping becomes JSON."""
    cells = [[_cell(row[column]) for column in columns] for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_csv(path, (str(cell) for row in cells for cell in row)) as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *cells])


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False) if value else ""
    return _inert(encodable(value)) if isinstance(value, str) else value


def _inert(text: str) -> str:
    """Make text harmless for a spreadsheet, and for a terminal that shows the file."""
    text = printable(re.sub(r"[;\t\n]", "_", text))  # some spreadsheets split cells at these
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
