"""Steps that became slower, and stayed so for a while."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import USUAL_ROWS
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Cause, Finding, step_range, without_flood
from swanlab_ext.analysis.findings.pace import SLOW_STEP, pace_of
from swanlab_ext.analysis.findings.rule import SPEED_PLOTS, Rule, Subject, lack_of_step_times, lack_of_steps
from swanlab_ext.language import say
from swanlab_ext.model.series import Series

_TIMES_OPENING = 1.08
_TIMES_IF_OVER = 1.15  # on a shared machine, the pace wanders by a tenth
_ROWS_OF_COMPILING = 3


class Slowdown(Rule):
    """Many steps in a row are slower than the run's first ones, or a resumed launch is long in getting up to speed."""

    label = say("slowdown")
    advice = say("Look for what changed then: other jobs, device temperature, the network or the data.")
    plots = SPEED_PLOTS
    needs = (lack_of_step_times, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        pace = subject.shared(pace_of)
        if pace is None:
            return []
        times = pace.times
        opening = int(np.clip(len(times) // 10, FEWEST_ROWS, 100))
        is_slow = np.arange(len(times)) >= opening // 2
        for values, level in pace.measures:
            start = robust.median(values[:opening])
            is_slow &= level > _TIMES_OPENING * start
            if is_slow.any():
                is_slow &= level > start + robust.doubt(values[:opening], min(opening, USUAL_ROWS), robust.SEARCHED)
        before = robust.trimmed_mean(times.values[:opening])
        findings = []
        for first, last in robust.stretches(is_slow, gap=max(USUAL_ROWS, len(times) // 50)):
            rows = last - first + 1
            during = robust.trimmed_mean(times.values[first : last + 1])
            is_going_on = last == len(times) - 1
            if rows < FEWEST_ROWS or during <= before * (_TIMES_OPENING if is_going_on else _TIMES_IF_OVER):
                continue
            ending = say("at the start, to the end") if is_going_on else say("at the start, and then recovered")
            findings.append(self._slower(times.take(slice(first, last + 1)), during, before, ending))
        # A resumed launch compiles for a step or two. One that stays slow for longer costs real time.
        resumes = []
        for first, last in robust.stretches(pace.timeline.is_warm_up, gap=1):
            warm_up, usual = pace.timeline.step_times.take(slice(first, last + 1)), pace.timeline.usual[last]
            during = robust.median(warm_up.values)
            if first > 0 and len(warm_up) > _ROWS_OF_COMPILING and during > SLOW_STEP * usual:
                later = say("once the resumed launch was up to speed")
                resumes.append(self._slower(warm_up, during, usual, later, "restart"))
        return without_flood(findings, say("slow stretches")) + without_flood(resumes, say("slow restarts"))

    def _slower(self, stretch: Series, during: float, usual: float, when: str, cause: Cause | None = None) -> Finding:
        first, last = stretch.steps[[0, -1]]
        evidence = say(
            "steps {steps} took {during:.4g} s, {more:.0%} more than the {usual:.4g} s {when}",
            steps=step_range(first, last),
            during=during,
            more=during / usual - 1,
            usual=usual,
            when=when,
        )
        return self.finding(first, last, evidence, (during - usual) * len(stretch), cause=cause)
