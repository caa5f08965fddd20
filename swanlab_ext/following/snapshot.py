"""What one reading shows of one run: what the life cycle needs to know, and the run's row in the table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from swanlab_ext.following.life_cycle import DIED, STOPPED, Observation
from swanlab_ext.following.progress import Progress
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run, State
from swanlab_ext.model.series import Series

_RECENT_ROWS = 20
_BUFFERED_STEPS = 10  # a launcher may pass a bar on in pieces of 1 KB
_LONGEST_INTERVAL = 1000  # in steps, that is assumed. A resumed run's first row may have any step.


@dataclass(frozen=True)
class Status:
    """A run's row in the follower's table. It is stored, so that a job that has ended need not be read again."""

    name: str
    state: str = "starting"  # or running, stalled, finished, crashed, aborted
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    reward: float | None = None
    tokens_per_s_per_device: float | None = None
    samples_per_s: float | None = None
    seconds_left: float | None = None


@dataclass(eq=False)
class Snapshot:
    """A run as it was last read. A launch that has no step yet, or died so, is a run of its own."""

    id: str  # its experiment's. Without one, the name of its logs or of its run file.
    run: Run
    seen: Observation
    name: str
    origin: Literal["logs", "callback", "command"] = "logs"
    files: list[Path] = field(default_factory=list)  # its logs
    start_ids: list[str] = field(default_factory=list)  # that it may have had before its first step
    is_process_alive: bool | None = None  # None where that cannot be seen

    def status(self) -> Status:
        """Return the run's figures, as if it were running."""
        run = self.run
        step = self.seen.step
        if step is None:
            return Status(self.name)
        total_steps = run.fact("total_steps")
        step_s = _recent_median(run.get(metrics.STEP_TIME))
        loss, reward = run.get(metrics.LOSS), run.get(metrics.REWARD)
        return Status(
            name=self.name,
            state="running",
            step=step,
            total_steps=total_steps,
            loss=float(loss.values[-1]) if loss else None,
            reward=float(reward.values[-1]) if reward else None,
            tokens_per_s_per_device=_recent_median(run.get(metrics.TOKENS_PER_S)),
            samples_per_s=_recent_median(run.get(metrics.SAMPLES_PER_S)),
            seconds_left=max(total_steps - step, 0) * step_s if total_steps and step_s else None,
        )


def observe(run: Run, size: int, written_at: float, is_over: bool, progress: Progress) -> Observation:
    """Return the run's place, its pace and its end. `is_over`: nothing more can be written for this run."""
    curve = run.get(run.convergence_key) or run.get(metrics.STEP_TIME)
    has_clock = run.clock == "logged"
    # Before its second row, all steps so far may lie between two rows.
    has_interval = len(curve) > 1
    steps_per_line = int(curve.steps[-1] - curve.steps[-2]) if has_interval else min(run.last_step, _LONGEST_INTERVAL)
    step_s = _recent_median(run.get(metrics.STEP_TIME)) or 0
    if not step_s and has_clock and has_interval:
        step_s = float(np.median(np.diff(curve.times[-_RECENT_ROWS:]))) / steps_per_line
    step_s = step_s or progress.step_s
    if progress.count and progress.is_immediate:
        steps_per_line = min(steps_per_line, _BUFFERED_STEPS)

    # A reader calls a run `aborted` also when its log merely stops.
    end: State | None = None
    end_mark = ""
    if run.state == "finished":
        end = end_mark = "finished"
    elif run.failure:
        end = run.state
        end_mark = f"{DIED} {run.failure.of_relaunch.line}" if run.failure.of_relaunch else DIED
    elif is_over:
        end = "crashed" if run.state == "crashed" else "aborted"
        end_mark = STOPPED

    return Observation(
        step=run.last_step if run.has_steps else None,
        size=size,
        written_at=written_at,
        restarts=(run.fact("restarts") or 0) if run.has_steps else 0,
        launch_ids=tuple(run.launch_ids),
        logged_at=float(curve.times[-1]) if has_clock and len(curve) else None,
        step_s=step_s,
        line_s=step_s * max(steps_per_line, 1),
        is_pace_known=step_s > 0 and (has_interval or progress.count > 0),
        progress=progress.count,
        pause_s=sum(float(run.get(key).values.max(initial=0)) for key in (metrics.SAVE_TIME, metrics.EVAL_TIME)),
        end=end,
        end_mark=end_mark,
        is_confirmed=end == "finished" or bool(run.failure and run.failure.has_ended_job),
        is_over=is_over,
    )


def count_points(run: Run) -> int:
    """Count its points without the hardware samples, which go on while the training hangs and after it has ended."""
    return sum(len(points) for key, points in run.series.items() if not key.startswith(metrics.SYSTEM_PREFIX))


def _recent_median(points: Series) -> float | None:
    values = sorted(points.values[-_RECENT_ROWS:].tolist())
    return values[len(values) // 2] if values else None
