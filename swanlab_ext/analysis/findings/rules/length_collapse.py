"""Answers that shrink to nearly nothing."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.levels import Level, LevelRule, end_of, reward_change
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics

_SHRUNK = 0.25  # of the opening length
_VANISHED = 0.1
_FEW_TOKENS = 20


class LengthCollapse(LevelRule):
    """Answers shrink to a quarter of their length. That may be progress, so a second sign is needed.

    It is that they are only a few tokens long, or a tenth of what they were, or that the reward fell.
    """

    label = say("length collapse")
    advice = say(
        "Check what the reward function gives to a short or empty answer, and train again from before the fall."
    )
    settings = ("reward", "KL")
    plots = (metrics.RESPONSE_LENGTH,)
    shares_root_with = ("entropy_collapse", "kl_growth", "zero_advantage", "divergence", "not_learning")
    absence = say("no answer lengths")

    def judge(self, level: Level, subject: Subject) -> Finding | None:
        lengths, short = level.points, level.stretch_below(_SHRUNK * level.opening)
        if short is None or level.opening <= 0:
            return None
        end = end_of(short)
        has_reward_fallen = reward_change(subject.run, lengths.steps[0], short.steps[-1]) < 0
        if end > max(_FEW_TOKENS, _VANISHED * level.opening) and not has_reward_fallen:
            return None
        still_long = np.flatnonzero(level.before(short) >= 0.8 * level.opening)
        first = lengths.steps[still_long[-1] + 1] if len(still_long) else short.steps[0]
        arrival = short.steps[np.argmax(short.values <= 1.5 * end)]
        start = robust.median(lengths.values[still_long]) if len(still_long) else level.opening
        evidence = say(
            "answers shrank from {start:,.0f} tokens to {end:,.0f} by step {step:,}", start=start, end=end, step=arrival
        )
        is_going_on = level.reaches_the_end(short)
        if not is_going_on:
            evidence = joined(COMMA, [evidence, say("and grew again after step {step:,}", step=short.steps[-1])])
        severity = "critical" if is_going_on and end <= _FEW_TOKENS else self.severity
        return self.finding(first, short.steps[-1], evidence, severity=severity)
