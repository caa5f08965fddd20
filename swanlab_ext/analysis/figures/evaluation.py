"""The evaluation metric by which a run is judged, its best value, and the checkpoint to keep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from swanlab_ext.formats.common.rl_keys import validation_keys
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

Change = tuple[float, float]  # the level at the start, and at the end

PREFERENCE_MARGIN = "train/rewards/margins"  # by which the chosen answer beats the rejected one
_PREFERENCE_ACCURACY = "train/rewards/accuracies"
_SCORE = re.compile(
    r"(?:^|[/_])(?:acc|accuracy|f1|top_?1\w*|exact_match|auc|bleu\w*|rouge\w*)(?:$|[/_])", re.IGNORECASE
)
_AROUND_THE_SET = re.compile(r"^(?:val-core|val/test_score|test_score)/|/[^/]+/mean@\d+$")
_NO_SCORE = re.compile(r"(?:runtime|per_second|_time|num_tokens|_delta)(?:_\d+)?$")
_LOWER_IS_BETTER = re.compile(r"(?:loss|ppl|perplexity|wer|cer|mse|mae|error)$")
# The settings that say how many checkpoints are kept.
_KEEP_LIMITS = ("save_total_limit", "trainer.max_actor_ckpt_to_keep")


@dataclass
class Evaluations:
    """A run's values of one evaluation metric."""

    key: str
    points: Series
    higher_is_better: bool

    def best(self) -> tuple[int, float]:
        """Return the step and the value of the first best one."""
        values = self.points.values
        place = int(values.argmax() if self.higher_is_better else values.argmin())
        return int(self.points.steps[place]), float(values[place])


def evaluations_of(run: Run) -> Evaluations | None:
    """Return the evaluations by which the run is judged: those during its training, or else the one after it."""
    return _judged_by(run, "eval/") or _judged_by(run, metrics.FINAL_PREFIX)


def _judged_by(run: Run, prefix: str) -> Evaluations | None:
    """Take the validation score in RL. Else take the metric that the Trainer was given, the loss, or else a score."""
    if metrics.REWARD in run.series:  # a policy's loss says nothing of its quality
        return _evaluations(run, f"{prefix}reward")
    if isinstance(name := run.config.get("metric_for_best_model"), str):
        chosen = _evaluations(run, metrics.valid_key(prefix + name.removeprefix("eval_")))
        if chosen and isinstance(greater_is_better := run.config.get("greater_is_better"), bool):
            chosen.higher_is_better = greater_is_better
        if chosen:
            return chosen
    scores = sorted(key for key in run.series if key.startswith(prefix) and _SCORE.search(key))
    return _evaluations(run, f"{prefix}loss") or (_evaluations(run, scores[0]) if scores else None)


def final_scores(run: Run) -> dict[str, float]:
    """Return the last value of each `final/` and `test/` score, without the speeds and the lists by class."""
    return {
        key: float(points.values[-1])
        for key, points in run.series.items()
        if key.startswith((metrics.FINAL_PREFIX, "test/")) and key.count("/") == 1 and not _NO_SCORE.search(key)
    }


def _evaluations(run: Run, key: str) -> Evaluations | None:
    points = run.get(key)
    return Evaluations(key, points, not _LOWER_IS_BETTER.search(key)) if points else None


def ranking_group_of(run: Run) -> object:
    """Return what two runs must share for their evaluations to be ranked: the metric, the objective, and the sets."""
    evaluations = evaluations_of(run)
    metric = evaluations and evaluations.key.partition("/")[2]
    return metric and (metric, preference_accuracy_key(run) is None, validation_sets(run))


def validation_sets(run: Run) -> tuple[str, ...]:
    """Return the names of the sets that `eval/reward` is the mean of, where the log names them."""
    return tuple(_AROUND_THE_SET.sub("", key) for key in validation_keys(run.series))


def preference_accuracy_key(run: Run) -> str | None:
    """Return the key of a DPO run's share of pairs that are ranked right."""
    if _PREFERENCE_ACCURACY in run.series:
        return _PREFERENCE_ACCURACY
    is_of_pairs = run.config.get("stage") in ("dpo", "rm")
    return "train/accuracy" if is_of_pairs and "train/accuracy" in run.series else None


def preference_figures(run: Run) -> tuple[Change | None, Change | None]:
    """Return how a DPO run's accuracy and its margin changed."""
    return _change(run.get(preference_accuracy_key(run) or "")), _change(run.get(PREFERENCE_MARGIN))


def _change(points: Series) -> Change | None:
    """Take the means of the first and of the last tenth, since one batch has few pairs."""
    rows = max(len(points) // 10, 1)
    return (float(points.values[:rows].mean()), float(points.values[-rows:].mean())) if len(points) > 1 else None


@dataclass
class BestCheckpoint:
    """The checkpoint with the best evaluation, or only the step of that evaluation."""

    step: int
    eval_loss: float | None
    path: str | None
    is_saved: bool  # false if nothing shows a save at that step
    metric: str | None = None  # by which it is the best
    value: float | None = None
    is_deleted: bool = False


def best_checkpoint(run: Run, on_disk: Mapping[int, str]) -> BestCheckpoint | None:
    """Take the Trainer's own choice, or else the save with the best evaluation. In RL, always take the latter.

    `on_disk` has the paths of the run's checkpoints that exist now, by step. It is empty if none was found.
    """
    chosen = _trainers_choice(run)
    best = chosen if chosen and metrics.REWARD not in run.series else _best_evaluated(run)
    if best is None:
        return None
    if chosen and chosen.step == best.step:  # the Trainer never rotates its own choice away
        best = replace(best, path=chosen.path, is_saved=True)
    elif best.is_saved or _is_due_for_saving(run, best.step, on_disk):
        later_saves = int((run.get(metrics.CHECKPOINT).steps > best.step).sum())
        is_deleted = any(
            isinstance(kept, int) and 0 < kept <= later_saves for kept in map(run.config.get, _KEEP_LIMITS)
        )
        best = replace(best, is_saved=True, is_deleted=is_deleted)
    if best.step in on_disk:
        return replace(best, path=best.path or on_disk[best.step], is_saved=True, is_deleted=False)
    return replace(best, is_deleted=True) if best.is_saved and on_disk else best


def _trainers_choice(run: Run) -> BestCheckpoint | None:
    path = run.config.get("best_model_checkpoint")
    found = re.search(r"checkpoint-(\d{1,14})/?$", path) if isinstance(path, str) else None
    if not found:
        return None
    step = int(found[1])
    at_step = {key: _value_at(run, key, step) for key in run.series if key.startswith("eval/")}
    best = BestCheckpoint(step, at_step.get(metrics.EVAL_LOSS), path, is_saved=True)
    # A state file holds the best value, but not the name of its metric.
    if isinstance(stated := run.config.get("best_metric"), int | float):
        best.value = float(stated)
        best.metric = next((key for key, value in at_step.items() if value and np.isclose(value, stated, 1e-4)), None)
    elif evaluations := evaluations_of(run):
        best.metric = evaluations.key
        best.value = at_step.get(evaluations.key)
    return best


def _best_evaluated(run: Run) -> BestCheckpoint | None:
    evaluations = evaluations_of(run)
    if evaluations is None or len(evaluations.points) < 2:
        return None
    saved = evaluations.points.take(np.isin(evaluations.points.steps, run.get(metrics.CHECKPOINT).steps))
    step, value = (replace(evaluations, points=saved) if saved else evaluations).best()
    return BestCheckpoint(step, _value_at(run, metrics.EVAL_LOSS, step), None, bool(saved), evaluations.key, value)


def _value_at(run: Run, key: str, step: int) -> float | None:
    value = float(run.get(key).at(np.array([step]))[0])
    return None if np.isnan(value) else value


def _is_due_for_saving(run: Run, step: int, on_disk: Mapping[int, str]) -> bool:
    """Tell whether `save_steps` falls on this step. It has a value even when it is not used, so the disk must agree."""
    interval = run.config.get("save_steps")
    if not isinstance(interval, int) or interval < 1:
        return False
    return step > 0 and step % interval == 0 and any(saved % interval == 0 for saved in on_disk)
