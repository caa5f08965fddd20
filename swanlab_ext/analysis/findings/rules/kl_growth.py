"""A policy that runs away from its reference."""

from swanlab_ext.analysis.findings.levels import GrowthRule, Level, reward_change
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats

_TIMES_LOWEST = 4


class KlGrowth(GrowthRule):
    """The KL is four times its lowest level, and above 1 nat a token, or above 0.5 with no gain in the reward."""

    label = say("KL growth")
    advice = say("Read some answers to see what changed. Raise the KL coefficient, or lower the learning rate.")
    settings = ("KL", "learning rate")
    plots = (metrics.KL,)
    shares_root_with = ("divergence", "loss_spike", "grad_spike", "truncation", "zero_advantage")
    absence = say("no KL to a reference")
    name = say("the KL to the reference")

    def grown(self, level: Level) -> Floats:
        return _TIMES_LOWEST * level.lowest_so_far()

    def did_badly(self, run: Run, level: Level, until: int) -> bool:
        return reward_change(run, level.points.steps[0], until) <= 0
