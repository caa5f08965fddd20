"""Where a run's time went."""

from dataclasses import dataclass

from swanlab_ext.analysis.figures.timeline import Timeline, evaluation_steps
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run


@dataclass
class TimeBudget:
    """From the beginning of the first logged step to the end of the last. None is unknown."""

    wall_s: float | None = None
    training_s: float | None = None
    saving_s: float | None = None
    evaluating_s: float | None = None
    hooks_s: float | None = None  # in a Trainer's callbacks, as for predictions
    restarting_s: float | None = None  # down time, and steps that were trained twice
    other_s: float | None = None  # warm-up, stalls with no known cause, and gaps between steps


def time_budget(run: Run, timeline: Timeline | None) -> TimeBudget:
    """Add up the timeline. A part that the log gives no way to measure is None, and not 0."""
    if timeline is None or run.fact("thinned_to"):
        wall = run.finished_at - run.started_at
        return TimeBudget(wall if run.clock == "logged" and wall > 0 else None)
    parts = (timeline.seconds, timeline.saving, timeline.evaluating, timeline.in_hooks, timeline.restarting)
    wall, saving, evaluating, in_hooks, restarting = (float(part.sum()) for part in parts)
    left = max(wall - saving - evaluating - in_hooks - restarting, 0)
    training = min(float(timeline.training.sum()), left)  # rounded step times may add up to more than the clock
    has_clock = run.clock == "logged"
    is_mixed = timeline.is_save_or_evaluation.any()
    knows_saves = metrics.SAVE_TIME in run.series or (metrics.CHECKPOINT in run.series and has_clock and not is_mixed)
    knows_evaluations = metrics.EVAL_TIME in run.series or (len(evaluation_steps(run)) and has_clock and not is_mixed)
    knows_restarts = has_clock or metrics.RESTART not in run.series
    return TimeBudget(
        wall_s=wall if knows_restarts else None,
        training_s=training,
        saving_s=saving if knows_saves or saving else None,
        evaluating_s=evaluating if knows_evaluations or evaluating else None,
        hooks_s=in_hooks or None,
        restarting_s=restarting if knows_restarts else None,
        other_s=left - training,
    )
