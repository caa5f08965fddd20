"""Answers that are cut at the length cap."""

import numpy as np

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.levels import SHORTEST, Level, LevelRule
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import EMPTY, Series

_MANY = 0.2
_LEAST_CAP = 32  # shorter answers may well have one length by design
_NEARLY_ALL = 0.8


class Truncation(LevelRule):
    """For many steps, a fifth of the answers are cut."""

    label = say("answers cut off")
    advice = say("Read some of the cut answers. Raise the length cap if they need the room, or else penalise length.")
    settings = ("cap", "overlong")
    plots = (metrics.TRUNCATED_SHARE, metrics.RESPONSE_LENGTH)
    shares_root_with = ("entropy_growth", "entropy_collapse", "zero_advantage", "divergence", "not_learning")
    absence = say("no share of cut answers")
    average = "mean"

    def series(self, run: Run) -> Series:
        share, lengths = run.get(metrics.TRUNCATED_SHARE), run.get(metrics.RESPONSE_LENGTH)
        if not share:  # the cap shows as a highest mean length that comes again and again
            cap = float(lengths.values.max(initial=_LEAST_CAP))
            is_at_cap = lengths.values == cap
            return lengths.with_values(is_at_cap) if cap.is_integer() and is_at_cap.sum() >= SHORTEST else EMPTY
        # Some versions count the batch's longest answers as cut, however short. The mean length gives that away.
        least_cap = np.maximum(np.maximum.accumulate(lengths.values), 1)
        most_cut = lengths.with_values(lengths.values / least_cap).at(share.steps)
        return share.with_values(np.where(share.values > 3 * most_cut, 0, share.values))

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        lengths = subject.run.get(metrics.RESPONSE_LENGTH)
        cut = level.stretch_above(_MANY)
        if cut is None:
            return None
        is_going_on = level.reaches_the_end(cut)
        if not is_going_on and not len(level.before(cut)) and len(cut) < len(level.points) / 2:
            return None  # a base model soon learns to end its answers
        mean = float(cut.values.mean())
        when = level.when(cut)
        if metrics.TRUNCATED_SHARE in subject.run.series:
            evidence = say("{share:.0%} of the answers were cut at the cap {when}", share=mean, when=when)
        else:
            evidence = say(
                "in {share:.0%} of the steps all answers had {cap:,.0f} tokens, probably the cap, {when}",
                share=mean,
                cap=lengths.values.max(),
                when=when,
            )
        before, then = lengths.until(cut.steps[0] - 1), lengths.until(cut.steps[-1]).since(cut.steps[0])
        if before and then and (end := np.median(then.values[-3:])) >= 1.5 * (start := np.median(before.values)):
            growth = say("as they grew from {start:,.0f} to {end:,.0f} tokens", start=start, end=end)
            evidence = joined(COMMA, [evidence, growth])
        severity = "critical" if is_going_on and mean >= _NEARLY_ALL else self.severity
        return self.finding(cut.steps[0], cut.steps[-1], evidence, mean, severity=severity)
