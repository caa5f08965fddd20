"""A policy that drifts towards random text."""

import numpy as np

from swanlab_ext.analysis.findings.levels import GrowthRule, Level, reward_change
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats

_TIMES_LOWEST = 2.5
_ANY_RISE_NATS = 1.5  # for a run that began high, and so can't multiply


class EntropyGrowth(GrowthRule):
    """Entropy is 2.5 times its lowest level, and above 1 nat, or above 0.5 while the reward falls."""

    label = say("entropy growth")
    advice = say("Read some answers for gibberish. Lower the entropy bonus, the upper clip limit or the learning rate.")
    settings = ("entropy", "clip", "learning rate")
    plots = (metrics.ENTROPY,)
    shares_root_with = ("kl_growth", "divergence", "grad_spike")
    absence = say("no entropy")
    name = say("entropy")

    def grown(self, level: Level) -> Floats:
        lowest = level.lowest_so_far()
        # A return to where the run began is no blow-up.
        return np.maximum(np.minimum(_TIMES_LOWEST * lowest, lowest + _ANY_RISE_NATS), 1.25 * level.opening)

    def did_badly(self, run: Run, level: Level, until: int) -> bool:
        return reward_change(run, level.points.steps[level.values.argmin()], until) < 0
