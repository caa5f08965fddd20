"""Time that goes to other things than training, step after step."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.pace import PAUSE_ADVICE
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_step_times, lack_of_whole_run
from swanlab_ext.language import AND, SEMICOLON, joined, say
from swanlab_ext.model.notices import duration

_LEAST_SHARE = 0.15
_LEAST_LOST_S = 30
_FEWEST_ROWS = 10
_NAMES = {
    "save": say("saves"),
    "evaluation": say("evaluations"),
    "hooks": say("hooks"),
    None: say("gaps between steps"),
}


class Overhead(Rule):
    """Saves, evaluations, hooks and gaps between steps take much of the time.

    Warm-up, stalls and restarts are left out: they are no steady cost, and the last two have findings.
    """

    label = say("overhead")
    advice = say("Profile what runs between steps, such as data loading or logging.")
    needs = (lack_of_step_times, lack_of_whole_run)

    def check(self, subject: Subject) -> list[Finding]:
        timeline = subject.timeline
        if timeline is None or self.lacks(subject):
            return []
        rows = ~timeline.is_stall & ~timeline.is_warm_up
        wall = float(timeline.seconds[rows].sum())
        parts = {
            "save": timeline.saving,
            "evaluation": timeline.evaluating,
            "hooks": timeline.in_hooks,
            None: timeline.other,
        }
        lost = {cause: max(float(part[rows].sum()), 0) for cause, part in parts.items()}
        if rows.sum() < _FEWEST_ROWS or sum(lost.values()) <= max(_LEAST_SHARE * wall, _LEAST_LOST_S):
            return []
        # It is told in the time budget's numbers, beside which it is read.
        budget = subject.budget
        causes = sorted(lost, key=lambda cause: -lost[cause])
        lost.update(save=budget.saving_s or 0, evaluation=budget.evaluating_s or 0, hooks=budget.hooks_s or 0)
        all_lost, wall = sum(lost.values()), budget.wall_s or float(timeline.seconds.sum())
        shares = [
            say("{things} take {share:.0%}", things=_NAMES[cause], share=lost[cause] / wall)
            for cause in causes
            if lost[cause] > wall / 100
        ]
        evidence = say(
            "{shares} of the time ({lost} of {wall})",
            shares=joined(AND, shares),
            lost=duration(all_lost),
            wall=duration(wall),
        )
        cause = causes[0]
        places = np.flatnonzero(rows & (parts[cause] > 0))
        if cause:
            each = duration(robust.median(parts[cause][places]))
            evidence = joined(SEMICOLON, [evidence, say("one takes about {each}", each=each)])
        first, last = timeline.steps[places[[0, -1]]]
        advice = PAUSE_ADVICE.get(cause, self.advice)
        return [self.finding(first, last, evidence, all_lost / wall, count=len(places), cause=cause, advice=advice)]
