"""A rollout engine that gives other probabilities than training does."""

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.levels import Level, LevelRule
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

# One limit can't serve both: a gap between logarithms is several times that between probabilities.
_GAPS = {
    metrics.ROLLOUT_PROB_DIFF: (say("probabilities"), 0.01),
    metrics.ROLLOUT_LOGPROB_DIFF: (say("log-probabilities"), 0.1),
}


class RolloutMismatch(LevelRule):
    """For many steps, the mean gap between the two is above its limit."""

    label = say("rollout mismatch")
    advice = say("Check that both use the same weights and precision, and turn on importance sampling for the gap.")
    settings = ("correction",)
    plots = tuple(_GAPS)
    shares_root_with = ("entropy_growth", "kl_growth", "divergence", "grad_spike")
    absence = say("no rollout probabilities")

    def series(self, run: Run) -> Series:
        return run.get(metrics.ROLLOUT_PROB_DIFF) or run.get(metrics.ROLLOUT_LOGPROB_DIFF)

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        name, limit = next(gap for key, gap in _GAPS.items() if key in subject.run.series)
        wide = level.stretch_above(limit)
        if wide is None:
            return None
        evidence = say(
            "the {name} of rollout and training differed by {gap:.2g} {when}, where under {limit} is normal",
            name=name,
            gap=robust.median(wide.values),
            when=level.when(wide),
            limit=limit,
        )
        return self.finding(wide.steps[0], wide.steps[-1], evidence)
