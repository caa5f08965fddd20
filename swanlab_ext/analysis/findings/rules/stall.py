"""Training that stood still."""

import numpy as np

from swanlab_ext.analysis.figures.timeline import Timeline
from swanlab_ext.analysis.findings.finding import Finding, at_steps, without_flood
from swanlab_ext.analysis.findings.pace import PAUSE_ADVICE
from swanlab_ext.analysis.findings.rule import SPEED_PLOTS, Rule, Subject, lack_of_step_times, lack_of_whole_run
from swanlab_ext.language import COMMA, SEMICOLON, joined, say
from swanlab_ext.model.notices import duration


class Stall(Rule):
    """One step, or the gap after it, took as long as ten steps and five minutes. The timeline marks these."""

    label = say("stall")
    advice = say("Read the system, storage and network logs of that time.")
    plots = SPEED_PLOTS
    needs = (lack_of_step_times, lack_of_whole_run)

    def check(self, subject: Subject) -> list[Finding]:
        timeline = subject.timeline
        if timeline is None or self.lacks(subject):
            return []
        stalls = [self._stall(timeline, row) for row in np.flatnonzero(timeline.is_stall).tolist()]
        return without_flood(stalls, say("stalls"))

    def _stall(self, timeline: Timeline, row: int) -> Finding:
        usual = float(timeline.usual[row])
        lost = float(timeline.seconds[row] - usual * timeline.spans[row])
        is_within_step = timeline.step_times.values[row] * timeline.spans[row] > timeline.seconds[row] / 2
        step = int(timeline.steps[row if is_within_step else row - 1])
        evidence = say(
            "training stood still for {lost} {when}, where a step takes {usual}",
            lost=duration(lost),
            when=at_steps(step, step) if is_within_step else say("after step {step:,}", step=step),
            usual=duration(usual),
        )
        cause = timeline.cause_at(row)
        if cause:
            during = say("while a checkpoint was saved") if cause == "save" else say("during an evaluation")
            evidence = joined(COMMA, [evidence, during])
        elif timeline.is_save_or_evaluation[row]:
            evidence = joined(SEMICOLON, [evidence, say("a save and an evaluation both fall there")])
        advice = PAUSE_ADVICE.get(cause, self.advice)
        return self.finding(step, timeline.steps[row], evidence, lost, cause=cause, advice=advice)
