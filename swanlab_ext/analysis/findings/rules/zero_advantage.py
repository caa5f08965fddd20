"""Groups whose answers all get the same reward, and so give no gradient."""

from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.levels import Level, LevelRule, reward_change
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.formats.common.rl_keys import tied_share
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

_MANY = 0.6
_MOST = 0.8
_NEARLY_ALL = 0.95


class ZeroAdvantage(LevelRule):
    """For many steps, 80% of the groups have no spread in their rewards; or 60%, and the reward has not risen."""

    label = say("tied rewards")
    advice = say(
        "Check that the reward function tells answers apart. "
        "If the prompts are too easy or too hard, change them, or sample more answers for each."
    )
    settings = ("reward", "answers", "filter")
    plots = (metrics.ZERO_ADVANTAGE_SHARE, metrics.REWARD)
    shares_root_with = ("not_learning", "divergence")
    is_symptom = True
    absence = say("no spread of rewards")
    average = "mean"

    def series(self, run: Run) -> Series:
        return tied_share(run.series)

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        share = level.points
        has_learned = reward_change(subject.run, share.steps[0], share.steps[-1]) > 0
        tied = level.stretch_above(_MOST)
        if not tied or tied.values.mean() < _MOST:
            tied = None if has_learned or len(share) < FEWEST_ROWS else level.stretch_above(_MANY)
            if not tied or tied.values.mean() < _MANY or len(tied) < len(share) / 3:
                return None
        mean = float(tied.values.mean())
        when = level.when(tied)
        if metrics.ZERO_ADVANTAGE_SHARE in subject.run.series:
            evidence = say("in {share:.0%} of the groups all answers got the same reward {when}", share=mean, when=when)
        else:
            evidence = say(
                "in {share:.0%} of the steps no answer beat the rest of its group {when}", share=mean, when=when
            )
        is_stuck = level.reaches_the_end(tied) and mean >= _NEARLY_ALL and not has_learned
        severity = "critical" if is_stuck else self.severity
        return self.finding(tied.steps[0], tied.steps[-1], evidence, mean, severity=severity)
