"""What one training has logged, kept in memory so that the report's own code can judge it, on any SDK."""

import time
from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

# The keys that the report looks at begin with one of these.
_KEPT = (
    metrics.LOSS, metrics.REWARD, metrics.GRAD_NORM, metrics.LEARNING_RATE, metrics.EPOCH, metrics.FINAL_PREFIX,
    "eval/", "rl/", "perf/", "straggler/", "health/", "events/",
)  # fmt: skip


class History:
    """The series of one training."""

    def __init__(self) -> None:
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
