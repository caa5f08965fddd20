"""Steps that were slow for a moment, grouped by what they fall on."""

from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import USUAL_ROWS, evaluation_steps
from swanlab_ext.analysis.findings.departures import spike_flags
from swanlab_ext.analysis.findings.finding import Cause, Finding, at_steps, summarised, without_flood
from swanlab_ext.analysis.findings.pace import PAUSE_ADVICE, SLOW_STEP, Pace, pace_of
from swanlab_ext.analysis.findings.rule import SPEED_PLOTS, Rule, Subject, lack_of_step_times, lack_of_steps
from swanlab_ext.analysis.resuming import STEPS_BETWEEN_SAVES
from swanlab_ext.failures.advice import setting_in
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run


class _Pause(NamedTuple):
    """Something that a run does between steps."""

    pattern: str
    cause: Cause
    name: str
    timer: str
    intervals: tuple[str, ...]  # the settings that say how often


_PAUSES = (
    _Pause("checkpoint", "save", say("checkpoint saves"), metrics.SAVE_TIME, STEPS_BETWEEN_SAVES),
    _Pause("evaluation", "evaluation", say("evaluations"), metrics.EVAL_TIME, ("eval_interval", "trainer.test_freq")),
)
_MOST_PLANNED = 10**6


class SlowSteps(Rule):
    """A step is far slower than those around it. Those on saves, on evaluations or at one interval are one finding."""

    label = say("slow steps")
    severity = "info"
    advice = say("Profile one of those steps, and check data loading, garbage collection and other jobs on the node.")
    plots = SPEED_PLOTS
    needs = (lack_of_step_times, lack_of_steps)

    def check(self, subject: Subject) -> list[Finding]:
        pace = subject.shared(pace_of)
        events = self._events(pace) if pace else []
        findings = []
        # What a timer proves comes before what only falls on the same step.
        for pause in sorted(_PAUSES, key=lambda pause: pause.timer not in subject.run.series):
            if pace and events and (found := _falling_on(pause, events, subject.run, pace)):
                findings.append(found[0])
                events = _without(events, found[1])
        period, periodic = _period(events)
        if period:
            lead = say("{count:,} slow steps come every {period:,} steps", count=len(periodic), period=period)
            findings.append(replace(summarised(periodic, lead), pattern="periodic", period=period))
        return findings + without_flood(_without(events, periodic), say("slow steps with no pattern"))

    def _events(self, pace: Pace) -> list[Finding]:
        """Return a finding for each slow step, or for each few in a row."""
        # Judge by the slower side, so that the edge of a slowdown is no slow step. The very first level is that step.
        steps, times, half = pace.times.steps, pace.times.values, USUAL_ROWS // 2
        sides = np.clip(np.arange(len(times)) + np.array([[-half], [0], [half]]), half // 2, len(times) - 1)
        usual = pace.measures[0][1][sides[1]]
        is_slow = times > usual + 1.01 * pace.rounding
        for values, level in pace.measures:
            is_slow &= spike_flags(values, level[sides[1]], SLOW_STEP) & (values > SLOW_STEP * level[sides].max(axis=0))
        events = []
        for first, last in robust.stretches(is_slow, gap=2):
            worst = times[first : last + 1].max()
            evidence = say(
                "a step took {worst:,.5g} s {when}, {times:.1f}x the {usual:.4g} s around it",
                worst=worst,
                when=at_steps(steps[first], steps[last]),
                times=worst / usual[first],
                usual=usual[first],
            )
            events.append(self.finding(steps[first], steps[last], evidence, worst / usual[first], pattern="random"))
        return events


def _falling_on(pause: _Pause, events: list[Finding], run: Run, pace: Pace) -> tuple[Finding, list[Finding]] | None:
    """Return one finding for the events that this pause explains, and those events."""
    steps, timer = pace.timeline.steps, run.get(pause.timer)
    rows = steps.searchsorted([event.first_step for event in events])
    moments = (timer or run.get(metrics.CHECKPOINT)).steps if timer or pause.cause == "save" else evaluation_steps(run)
    details: dict[str, Any] = {"cause": pause.cause, "advice": PAUSE_ADVICE[pause.cause]} if len(moments) else {}
    # The log of this rank may not report the pauses that its settings ask for.
    every = setting_in(run.config, *pause.intervals)
    is_off = pause.cause == "evaluation" and (run.config.get("eval_iters") == 0 or "eval_steps" in run.config)
    if not len(moments) and type(every) is int and every > steps[-1] / _MOST_PLANNED and not is_off:
        moments = np.arange(every, steps[-1] + 1, every)
    if timer:
        group = [event for event, row in zip(events, rows, strict=True) if pace.timeline.cause_at(row) == pause.cause]
    else:
        # A save after step N is counted in the row of step N by some frameworks, and in the next by others.
        before = moments.searchsorted(steps[np.maximum(rows - 1, 0)])
        group = list(compress(events, moments.searchsorted([event.last_step for event in events], "right") > before))
        periodic = _period(events)[1]
        is_part_of_a_period = len(periodic) > 2 * len(group) and not _without(group, periodic)
        # If they are very frequent, any slow step would fall on one.
        group = [] if len(moments) > min(len(steps) / 3, 4 * len(group)) or is_part_of_a_period else group
    if not group:
        return None
    period = _period(group)[0] if len(group) > len(moments) * 0.7 else None
    count, total = min(len(group), len(moments)), len(moments)
    lead = say("{count:,} of {total:,} {things} slow their steps down", things=pause.name, count=count, total=total)
    lead = joined(COMMA, [lead, say("every {period:,} steps", period=period) if period else None])
    return replace(summarised(group, lead), pattern=pause.pattern, period=period, **details), group


def _without(events: list[Finding], taken: list[Finding]) -> list[Finding]:
    steps = {event.first_step for event in taken}
    return [event for event in events if event.first_step not in steps]


def _period(events: list[Finding]) -> tuple[int | None, list[Finding]]:
    """Return the interval at which many of the events come, if there is one, and those events."""
    steps = [event.first_step for event in events]
    gaps = Counter(later - step for reach in (1, 2) for step, later in zip(steps, steps[reach:], strict=False))
    for gap, _ in gaps.most_common(2):
        phase = Counter(step % gap for step in steps).most_common(1)[0][0]
        periodic = [event for event in events if event.first_step % gap == phase]
        slots = (periodic[-1].first_step - periodic[0].first_step) // gap + 1
        if len(periodic) >= max(3, 0.6 * slots, 0.4 * len(events)):
            return gap, periodic
    return None, []
