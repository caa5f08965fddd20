"""What one training has logged, kept in memory so that the report's own code can judge it, on any SDK."""

import sys
import time
from array import array
from collections import defaultdict
from importlib import import_module
from typing import Any

import numpy as np

from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.errors import ignoring_errors
from swanlab_ext.language import language_of_locale, translated
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.report.conclusion import closing_lines

# The keys that the report looks at begin with one of these.
_KEPT = (
    metrics.LOSS, metrics.REWARD, metrics.GRAD_NORM, metrics.LEARNING_RATE, metrics.EPOCH, metrics.FINAL_PREFIX,
    "eval/", "rl/", "perf/", "straggler/", "health/", "events/",
)  # fmt: skip


class History:
    """The series of one training."""

    def __init__(self) -> None:
        self.started_at = time.time()
        self._points: dict[str, array[float]] = defaultdict(lambda: array("d"))  # step, value, time, step, ...

    def add(self, step: int, row: dict[str, Any]) -> None:
        """Take a row of finite numbers and media."""
        now = time.time()
        for key, value in row.items():
            if key.startswith(_KEPT) and isinstance(value, float):
                self._points[key].extend((step, value, now))

    def as_run(self, config: dict[str, Any]) -> Run:
        series = {key: Series.of(*np.array(points).reshape(-1, 3).T) for key, points in self._points.items()}
        return Run("", "", series=series, config=config, state="finished")


def print_closing_lines(run: Run, checkpoints: dict[int, str]) -> None:
    """Print what `report` would say first. If that fails, nothing is printed."""
    with ignoring_errors():
        saved = set(run.get(metrics.CHECKPOINT).steps.tolist())  # others may be an earlier training's
        own = {step: path for step, path in checkpoints.items() if step in saved}
        (report,) = assess([run], Goals(), checkpoints_on_disk={run: own}).runs
        if run.fact("resumed_from_step") and not run.config.get("best_model_checkpoint"):
            report.best_checkpoint = None  # an earlier launch may have had a better one
        for line in closing_lines(report):
            # Every Trainer has tqdm, and its progress bar is still open.
            import_module("tqdm").tqdm.write(f"[swanlab-ext] {translated(line, language_of_locale())}", file=sys.stderr)
