"""The rule for two RL runs. Rewards are noisy, so their means are compared, and never single steps."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis.figures.evaluation import validation_sets
from swanlab_ext.analysis.settings import data_of
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Ints, Series

_PARTS = 5
_STANDARD_ERRORS = 3
_FEWEST_FOR_NOISE = 5
_VALIDATION_GAP = 0.05


@dataclass
class MeanRewards:
    """Both runs' mean rewards over the same steps."""

    first_step: int
    last_step: int
    baseline: float
    candidate: float
    limit: float  # on the gap, by the rule
    noise: float  # the gap that noise alone can make

    @property
    def agree(self) -> bool:
        return abs(self.candidate - self.baseline) <= max(self.limit, self.noise)


def mean_rewards(
    baseline: Series, candidate: Series, limits: dict[str, float]
) -> tuple[MeanRewards, list[MeanRewards]]:
    """Return the means over all steps that both runs log, and over each fifth of those."""
    steps = np.intersect1d(baseline.steps, candidate.steps)
    # One step's noise is taken from the changes between steps, so that a lasting gap does not count as noise.
    changes = np.abs(np.diff(candidate.at(steps) - baseline.at(steps)))
    scatter = float(changes.mean() * np.sqrt(np.pi) / 2) if len(steps) >= _FEWEST_FOR_NOISE else 0.0

    def means_over(part: Ints) -> MeanRewards:
        level = float(baseline.at(part).mean())
        limit = max(limits.get("mean_abs", 0), limits["mean_rel"] * abs(level))
        noise = _STANDARD_ERRORS * scatter / len(part) ** 0.5
        return MeanRewards(int(part[0]), int(part[-1]), level, float(candidate.at(part).mean()), limit, noise)

    return means_over(steps), [means_over(part) for part in np.array_split(steps, min(_PARTS, len(steps)))]


def reward_cautions(baseline: Run, candidate: Run, end: MeanRewards) -> list[str]:
    """Say what makes the rewards of these two runs hard to compare, and what the rewards alone would hide."""
    cautions: list[str] = []
    if not end.agree:
        means = {"candidate": end.candidate, "baseline": end.baseline}
        cautions.append(
            say("At the end the candidate's reward is {candidate:.3g}, and the baseline's {baseline:.3g}.", **means)
        )
    data = data_of(baseline), data_of(candidate)
    if all(data) and data[0] != data[1]:
        cautions.append(say("The data differ: {baseline} and {candidate}.", baseline=data[0], candidate=data[1]))
    if end.agree and end.noise > 2 * end.limit:
        cautions.append(say("The rewards are noisy: a gap under {gap:.2g} at the end would not show.", gap=end.noise))
    sets = validation_sets(baseline), validation_sets(candidate)
    scores = baseline.get(metrics.EVAL_REWARD), candidate.get(metrics.EVAL_REWARD)
    if all(sets) and sets[0] != sets[1]:
        cautions.append(say("The validation sets differ."))
    elif len(last := np.intersect1d(scores[0].steps, scores[1].steps)[-1:]):
        of_baseline, of_candidate = (float(score.at(last)[0]) for score in scores)
        if abs(of_candidate - of_baseline) > _VALIDATION_GAP * abs(of_baseline):
            cautions.append(
                say(
                    "At step {step:,} the candidate's validation score is {candidate:.3g}, "
                    "and the baseline's {baseline:.3g}.",
                    step=int(last[0]),
                    candidate=of_candidate,
                    baseline=of_baseline,
                )
            )
    return cautions
