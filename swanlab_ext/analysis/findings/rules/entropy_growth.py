"""A policy that drifts towards random text."""

from swanlab_ext.analysis.findings.levels import GrowthRule
from swanlab_ext.language import say
from swanlab_ext.model import metrics


class EntropyGrowth(GrowthRule):
    """Entropy is 2.5 times its lowest level, and above 1 nat, or above 0.5 while the reward falls."""

    label = say("entropy growth")
    advice = say("Read some answers for gibberish. Lower the entropy bonus, the upper clip limit or the learning rate.")
    settings = ("entropy", "clip", "learning rate")
    plots = (metrics.ENTROPY,)
    shares_root_with = ("kl_growth", "divergence", "grad_spike")
    absence = say("no entropy")
    name = say("entropy")
    times_lowest = 2.5
    bad_reward = -1
