"""What a run learned, in words: its loss or reward, its evaluations, and the checkpoint to keep."""

import numpy as np

from swanlab_ext.analysis import labels, robust
from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.analysis.figures.convergence import Convergence
from swanlab_ext.analysis.figures.evaluation import NAMES, PREFERENCE_MARGIN, Evaluations, preference_accuracy_key
from swanlab_ext.language import AND, COMMA, SPACE, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.report.document import number

_MOST_SCORES = 8
_CURVES = {metrics.LOSS: say("loss"), metrics.REWARD: say("reward")}


def sentences(report: RunReport) -> list[str | None]:
    return [_curve(report.convergence), _evaluations(report.measure), _preferences(report.run), _final_scores(report)]


def change_of(curve: Convergence) -> str:
    change = _from_to(curve.start if curve.metric == metrics.REWARD else curve.first_value, curve.end)
    if curve.rows > 1:  # tables have the last value itself
        change = say("{change} (averaged over {rows} logged steps)", change=change, rows=curve.rows)
    if curve.trend in labels.TRENDS:
        return say("{change}, and was {trend}", change=change, trend=labels.TRENDS[curve.trend])
    return change


def best_checkpoint(report: RunReport) -> str | None:
    best = report.best_checkpoint
    if best is None:
        return None
    name = NAMES.get(best.metric or "", best.metric) or say("the Trainer's metric")
    value = None if best.value is None else say("{name} {value}", name=name, value=number(best.value))
    facts = joined(COMMA, [say("step {step:,}", step=best.step), value, best.path])
    if not best.is_saved:
        return say("Best evaluation: {facts}. The log shows no checkpoint there.", facts=facts)
    deleted = say("It has been deleted since.") if best.is_deleted else None
    return joined(SPACE, [say("Best checkpoint: {facts}.", facts=facts), deleted])


def _from_to(start: float, end: float) -> str:
    return say("from {start} to {end}", start=number(start), end=number(end))


def _curve(curve: Convergence | None) -> str | None:
    if curve is None or curve.first_step == curve.last_step:
        return None
    return say("The {name} went {change}.", name=_CURVES[curve.metric], change=change_of(curve))


def _evaluations(evaluations: Evaluations | None) -> str | None:
    if evaluations is None or evaluations.key.startswith(metrics.FINAL_PREFIX):
        return None
    name, points = evaluations.name, evaluations.points
    if len(points) == 1:
        return say(
            "The {name} was {value} at step {step:,}.", name=name, value=number(points.values[0]), step=points.steps[0]
        )
    return say("The {name} went {change}.", name=name, change=_from_to(points.values[0], points.values[-1]))


def _final_scores(report: RunReport) -> str | None:
    scores = [f"{key} {number(value)}" for key, value in report.final_scores.items()]
    shown = [*scores[:_MOST_SCORES], "..."] if len(scores) > _MOST_SCORES else scores
    return say("Final scores: {scores}.", scores=joined(COMMA, shown)) if scores else None


def _preferences(run: Run) -> str | None:
    """Tell how a DPO run's figures changed from its first tenth to its last, since one batch has few pairs."""
    series = run.get(preference_accuracy_key(run) or ""), run.get(PREFERENCE_MARGIN)
    accuracy, margin = (robust.ends(points.values, 10, np.mean) if len(points) > 1 else None for points in series)
    changes = [
        accuracy and say("the share of pairs ranked right went {change}", change=_from_to(*accuracy)),
        margin and say("the margin went {change}", change=_from_to(*margin)),
    ]
    return say("In training, {changes}.", changes=joined(AND, changes)) if accuracy or margin else None
