"""A policy that runs away from its reference."""

from swanlab_ext.analysis.findings.levels import GrowthRule
from swanlab_ext.language import say
from swanlab_ext.model import metrics


class KlGrowth(GrowthRule):
    """The KL is four times its lowest level, and above 1 nat a token, or above 0.5 with no gain in the reward."""

    label = say("KL growth")
    advice = say("Read some answers to see what changed. Raise the KL coefficient, or lower the learning rate.")
    settings = ("KL", "learning rate")
    plots = (metrics.KL,)
    shares_root_with = ("divergence", "loss_spike", "grad_spike", "truncation", "zero_advantage")
    absence = say("no KL to a reference")
    name = say("the KL to the reference")
    times_lowest = 4
    bad_reward = 0
