"""A policy that has stopped exploring."""

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.levels import Level, LevelRule, end_of, reward_change
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.rules.zero_advantage import ZeroAdvantage
from swanlab_ext.language import say
from swanlab_ext.model import metrics

# Shares of the opening entropy.
_LOW = 0.1
_VERY_LOW = 0.04
_GONE = 0.01
_MOST_NATS = 0.15  # above this the policy still explores, whatever it began with


class EntropyCollapse(LevelRule):
    """Entropy is near 0. Healthy runs lose 90% of it, so the less it fell, the more else must be wrong.

    At a tenth, the reward has gained nothing over the run, or most groups are tied. At 4%, the reward has gained
    nothing since. At 1%, that is enough.
    """

    label = say("entropy collapse")
    advice = say("Train again from before it, with a higher upper clip limit, such as 0.28, or a lower learning rate.")
    settings = ("clip", "entropy", "learning rate")
    plots = (metrics.ENTROPY,)
    shares_root_with = ("kl_growth", "zero_advantage", "divergence", "not_learning")
    absence = say("no entropy")

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        if level.opening <= 0:
            return None
        run_start, end = level.points.steps[[0, -1]]
        for share in (_LOW, _VERY_LOW, _GONE):
            low = level.stretch_below(min(share * level.opening, _MOST_NATS))
            if low is None or not level.reaches_the_end(low):
                return None
            is_tied = any(tied.last_step >= low.steps[0] for tied in subject.found_by(ZeroAdvantage))
            since = run_start if share == _LOW else low.steps[0]
            if share == _GONE or is_tied or reward_change(subject.run, since, end) <= 0:
                evidence = say(
                    "entropy fell from {start:.2g} to {end:.2g}, and has been near 0 since step {step:,}",
                    start=level.opening,
                    end=end_of(low),
                    step=low.steps[0],
                )
                return self.finding(low.steps[0], end, evidence)
        return None
