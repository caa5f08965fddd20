"""Tell a later state of a run from a different run that happens to begin with the same row."""

import hashlib
from dataclasses import dataclass

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_SAMPLES = 100


@dataclass(frozen=True)
class Lineage:
    key: str
    steps: list[int]  # samples of the curve before the first restart, which no resume rewrites unannounced
    values: list[float]
    restarts: int
    last_step: int

    @classmethod
    def of(cls, run: Run) -> "Lineage":
        curve = run.get(run.convergence_key).until(_before_restart(run))
        curve = curve.take(np.unique(np.linspace(0, len(curve) - 1, min(len(curve), _SAMPLES)).astype(int)))
        last_step = int(run.training_steps[-1])
        return cls(
            run.convergence_key, curve.steps.tolist(), curve.values.tolist(), run.fact("restarts") or 0, last_step
        )

    @property
    def progress(self) -> tuple[int, int]:
        return self.restarts, self.last_step

    def conflicts_with(self, run: Run) -> bool:
        theirs = run.get(self.key).until(_before_restart(run)).at(np.array(self.steps, np.int64))
        return bool((~np.isnan(theirs) & (theirs != self.values)).any())

    def distinct_id(self, shared_id: str) -> str:
        return f"{shared_id}-{hashlib.sha256(repr(self.values).encode()).hexdigest()[:8]}"


def _before_restart(run: Run) -> int:
    restarts = run.get(metrics.RESTART)
    return int(restarts.steps[0]) - 1 if len(restarts) else 2**62
