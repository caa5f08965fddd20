"""The one measure by which a run's evaluations are judged, how it went, and the checkpoint to keep."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.resuming import completed_saves, not_rotated_away
from swanlab_ext.formats.common.rl_keys import mean_of_sets, validation_keys
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import EMPTY, Floats, Series

PREFERENCE_MARGIN = "train/rewards/margins"  # by which the chosen answer beats the rejected one
_PREFERENCE_ACCURACY = "train/rewards/accuracies"
_SCORE = re.compile(
    r"(?:^|[/_])(?:acc|accuracy|f1|top_?1\w*|exact_match|auc|bleu\w*|rouge\w*)(?:$|[/_])", re.IGNORECASE
)
_AROUND_THE_SET = re.compile(r"^(?:val-core|val-aux|val/test_score|test_score)/|/[^/]+/mean@\d+$")
_NO_SCORE = re.compile(r"(?:runtime|per_second|_time|num_tokens|_memory|_mem_\w+|\.\d+)(?:_\d+)?$")
_LOWER_IS_BETTER = re.compile(r"(?:loss|ppl|perplexity|wer|cer|mse|mae|error)$")
_BEST_CHECKPOINT = re.compile(r"checkpoint-(\d{1,14})/?$")
NAMES = {metrics.EVAL_LOSS: say("evaluation loss"), metrics.EVAL_REWARD: say("validation score")}

_NOTICEABLE_DECLINE = 0.02  # of the best evaluation
_NOTICEABLE_GAIN = 0.005
_MOST_SCORES = 6  # more are those of single classes, of which one always improves
_FEWEST_FOR_SCATTER = 8
_FEWEST_ON_PLATEAU = 10


@dataclass
class Evaluations:
    """A run's values of one evaluation metric."""

    key: str
    points: Series
    higher_is_better: bool
    sets: list["Evaluations"] = field(default_factory=list)  # whose mean loss it is

    @property
    def name(self) -> str:
        mean = len(self.sets) > 1 and say("mean evaluation loss of {count} sets", count=len(self.sets))
        return mean or NAMES.get(self.key, self.key)

    @property
    def badness(self) -> Floats:
        return -self.points.values if self.higher_is_better else self.points.values

    def best(self, with_untrained: bool = False) -> tuple[int, float]:
        """Return the step and the value of the first best one. That of step 0 counts only if asked for, or alone."""
        first = int(self.points.steps[0] == 0 and len(self.points) > 1 and not with_untrained)
        place = first + int(self.badness[first:].argmin())
        return int(self.points.steps[place]), float(self.points.values[place])

    def change_since(self, step: int) -> str:
        """Say how it went from its last evaluation up to this step, or else its first, to the end."""
        first = max(len(self.points.until(step)) - 1, 0)
        start, end = self.points.values[[first, -1]]
        return say(
            "the {name} {went} from {start:.4g} at step {first:,} to {end:.4g} at step {last:,}",
            name=self.name,
            went=say("rose") if end > start else say("fell"),
            start=start,
            first=self.points.steps[first],
            end=end,
            last=self.points.steps[-1],
        )

    @cached_property
    def _window(self) -> int:
        return min(max(len(self.points) // 10, 3), 51) | 1 if len(self.points) >= _FEWEST_FOR_SCATTER else 1

    @cached_property
    def _level(self) -> Floats:
        """The badness, which one lucky or unlucky evaluation does not move."""
        return robust.rolling_median(self.badness, self._window)

    @cached_property
    def decline(self) -> float:
        """By how much it ends worse than it has been, or 0 if its scatter may explain that."""
        badness, level = self.badness, self._level
        end = min(level[-1], badness[-2:].max())  # it may be coming back
        amount, best = float(end - level.min()), int(badness.argmin())
        if amount <= _NOTICEABLE_DECLINE * abs(badness[best]) or best == len(badness) - 1:
            return 0.0
        if self._window == 1:
            return amount
        before = badness[: max(np.flatnonzero(level <= end - amount / 2)[-1] + 1, _FEWEST_FOR_SCATTER)]
        ends_with_worst = best < len(badness) - 6 and badness[-3:].min() > badness[best:-3].max()
        return amount if ends_with_worst or amount > robust.doubt(before, self._window, robust.GIVEN) else 0.0

    @cached_property
    def plateau(self) -> Series | None:
        """The evaluations since it last improved, if that was at least half of the run ago."""
        if self._window == 1:
            return None
        scatter = robust.swing(self.badness)
        least_gain = _NOTICEABLE_GAIN * abs(self._level.min())
        first = int((self._level <= self._level.min() + max(least_gain, scatter)).argmax())
        flat, half = self.points.take(slice(first, None)), (len(self.points) - first) // 2
        if len(flat) < _FEWEST_ON_PLATEAU or flat.steps[0] > (self.points.steps[0] + flat.steps[-1]) / 2:
            return None
        gain = self.badness[first : first + half].mean() - self.badness[-half:].mean()
        return flat if gain <= max(least_gain, scatter / half**0.5) else None


def has_policy_loss(run: Run) -> bool:
    """Tell whether the loss is RL's, which says little. If the reward has no known key, it shows by lying around 0."""
    if metrics.REWARD in run.series:
        return True
    opening = run.get(metrics.LOSS).values[:20]
    return bool((opening < 0).sum() >= 2 and (opening >= 0).sum() >= 2 and robust.median(np.abs(opening)) < 0.5)


def evaluations_of(run: Run) -> Evaluations | None:
    """Return the evaluations by which the run is judged: those during its training, or else the one after it."""
    return _judged_by(run, "eval/") or _judged_by(run, metrics.FINAL_PREFIX)


def _judged_by(run: Run, prefix: str) -> Evaluations | None:
    """Take the validation score in RL. Else take the Trainer's metric, the loss over all sets, or else a score."""
    if has_policy_loss(run):
        return _evaluations(run, f"{prefix}reward")
    if chosen := _trainers_metric(run, prefix):
        return chosen
    sets = [Evaluations(key, run.series[key], False) for key in _losses_of_sets(run, prefix)]
    if loss := run.get(f"{prefix}loss") or mean_of_sets([one.points for one in sets]):
        return Evaluations(f"{prefix}loss", loss, False, sets)
    return _main_score(run, prefix)


def _main_score(run: Run, prefix: str) -> Evaluations | None:
    """Return an accuracy or the like: one with a plain name before that of a single class or set."""
    keys = [key for key in run.series if key.startswith(prefix) and _SCORE.search(key)]
    return _evaluations(run, min(keys, key=lambda key: (key.count("_") + key.count("/"), key), default=""))


def score_that_improved(run: Run, since: int) -> Evaluations | None:
    """Return the main score, if it ends better than it has been up to this step."""
    score = None if has_policy_loss(run) else _main_score(run, "eval/")
    if score is None or ("_" in score.key and sum(map(bool, map(_SCORE.search, run.series))) > _MOST_SCORES):
        return None
    best = score.badness[: len(score.points.until(since))].min(initial=score.badness[0])
    return score if score.badness[-1] < best - _NOTICEABLE_DECLINE * abs(best) and not score.decline else None


def _losses_of_sets(run: Run, prefix: str) -> list[str]:
    keys = sorted(key for key in run.series if key.startswith(prefix) and key.endswith("_loss"))
    return [] if f"{prefix}loss" in run.series else keys


def _trainers_metric(run: Run, prefix: str) -> Evaluations | None:
    if isinstance(name := run.config.get("metric_for_best_model"), str):
        chosen = _evaluations(run, metrics.valid_key(prefix + name.removeprefix("eval_")))
        if chosen and isinstance(greater_is_better := run.config.get("greater_is_better"), bool):
            chosen.higher_is_better = greater_is_better
        return chosen
    # A state file holds the best value, but not the name of its metric.
    if isinstance(stated := run.config.get("best_metric"), int | float) and stated:
        for key, points in run.series.items():
            if key.startswith(prefix) and np.isclose(stated, [points.values.min(), points.values.max()], 1e-4).any():
                return _evaluations(run, key)
    return None


def final_scores(run: Run) -> dict[str, float]:
    """Return the last value of each `final/` and `test/` score, without speeds, memory and the scores by class."""
    return {
        key: float(points.values[-1])
        for key, points in run.series.items()
        if key.startswith((metrics.FINAL_PREFIX, "test/")) and not _NO_SCORE.search(key)
    }


def _evaluations(run: Run, key: str) -> Evaluations | None:
    points = run.get(key)
    return Evaluations(key, points, not _LOWER_IS_BETTER.search(key)) if points else None


def ranking_group_of(run: Run, measure: Evaluations) -> str:
    """Return what two runs must share for their evaluations to be ranked: the metric, the objective, and the sets."""
    return repr((measure.key.partition("/")[2], preference_accuracy_key(run) is None, validation_sets(run)))


def validation_sets(run: Run) -> tuple[str, ...]:
    """Return the names of the sets that the measure is the mean of, where the log names them."""
    return tuple(_AROUND_THE_SET.sub("", key) for key in validation_keys(run.series) or _losses_of_sets(run, "eval/"))


def preference_accuracy_key(run: Run) -> str | None:
    """Return the key of a DPO run's share of pairs that are ranked right."""
    if _PREFERENCE_ACCURACY in run.series:
        return _PREFERENCE_ACCURACY
    is_of_pairs = run.config.get("stage") in ("dpo", "rm")
    return "train/accuracy" if is_of_pairs and "train/accuracy" in run.series else None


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


def best_checkpoint(run: Run, measure: Evaluations | None, on_disk: Mapping[int, str]) -> BestCheckpoint | None:
    """Take the Trainer's own choice, or else the save with the best evaluation. In RL, always take the latter.

    `on_disk` has the paths of the run's checkpoints that exist now, by step. It is empty if none was found.
    """
    saves = sorted(completed_saves(run))
    path, stated = run.config.get("best_model_checkpoint"), run.config.get("best_metric")
    chosen = int(found[1]) if (found := _BEST_CHECKPOINT.search(str(path))) else None
    if chosen is not None and metrics.REWARD not in run.series:
        best = BestCheckpoint(chosen, None, None, is_saved=True)
        best.value = float(stated) if isinstance(stated, int | float) else None
        if measure and (best.value is None or _trainers_metric(run, "eval/")):
            best.metric, best.value = measure.key, _value_at(measure.points, chosen) or best.value
    elif measure and len(measure.points) > 1:
        saved = measure.points.take(np.isin(measure.points.steps, saves))
        if measure.decline and saved.steps.tolist() == [measure.points.steps[-1]]:
            saved = EMPTY  # only the end was saved, which is no best one
        step, value = (replace(measure, points=saved) if saved else measure).best()
        best = BestCheckpoint(step, None, None, bool(saved), measure.key, value)
    else:
        return None
    best.eval_loss = _value_at(run.get(metrics.EVAL_LOSS), best.step)
    # `save_steps` has a value even when it is not used, so the disk must agree.
    every = run.config.get("save_steps", 0)
    is_due = isinstance(every, int) and 0 < every <= best.step and best.step % every == 0
    if best.step == chosen:  # the Trainer never rotates its own choice away
        best.path, best.is_saved = path, True
    elif best.is_saved or (is_due and any(step % every == 0 for step in on_disk)):
        best.is_saved, best.is_deleted = True, best.step not in not_rotated_away(run, {best.step, *saves})
    if best.step in on_disk:
        return replace(best, path=best.path or on_disk[best.step], is_saved=True, is_deleted=False)
    return replace(best, is_deleted=True) if best.is_saved and on_disk else best


def _value_at(points: Series, step: int) -> float | None:
    return float(points.since(step).values[0]) if step in points.steps else None
