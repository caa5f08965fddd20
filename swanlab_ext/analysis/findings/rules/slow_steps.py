"""Steps that were slow for a moment, grouped by what they fall on."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import evaluation_steps
from swanlab_ext.analysis.findings.finding import Cause, Finding, at_steps, summarised, without_flood
from swanlab_ext.analysis.findings.pace import PAUSE_ADVICE, SLOW_STEP, WINDOW, Pace, pace_of
from swanlab_ext.analysis.findings.rule import SPEED_PLOTS, Rule, Subject, lack_of_step_times, lack_of_steps
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Ints


class _Pause(NamedTuple):
    """Something that a run does between steps."""

    pattern: str
    cause: Cause
    name: str
    timer: str


_PAUSES = (
    _Pause("checkpoint", "save", say("checkpoint saves"), metrics.SAVE_TIME),
    _Pause("evaluation", "evaluation", say("evaluations"), metrics.EVAL_TIME),
)
_INTERVALS = {
    "save": ("save_interval", "save_steps", "trainer.save_freq"),
    "evaluation": ("eval_interval", "trainer.test_freq"),
}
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
        if pace is None or not (events := self._events(pace)):
            return []
        findings = []
        # What a timer proves comes before what only falls on the same step.
        for pause in sorted(_PAUSES, key=lambda pause: pause.timer not in subject.run.series):
            if group := _falling_on(pause, events, subject.run, pace):
                findings.append(group[0])
                events = _without(events, group[1])
        period, periodic = _period(events)
        if period:
            lead = say("{count:,} slow steps come every {period:,} steps", count=len(periodic), period=period)
            findings.append(replace(summarised(periodic, lead), pattern="periodic", period=period))
        rest = [replace(event, pattern="random") for event in _without(events, periodic)]
        return findings + without_flood(rest, say("slow steps with no pattern"))

    def _events(self, pace: Pace) -> list[Finding]:
        """Return a finding for each slow step, or for each few in a row."""
        times = pace.times
        places = np.arange(len(times))
        around = [np.clip(places + shift, WINDOW // 4, len(times) - 1) for shift in (-WINDOW // 2, 0, WINDOW // 2)]
        is_slow = times.values > np.exp(pace.measures[0].level[around[1]]) + 1.01 * pace.rounding
        for measure in pace.measures:
            # Against the slower side, so that the edge of a slowdown is no slow step.
            excess = measure.values - np.max([measure.level[side] for side in around], axis=0)
            is_slow &= excess > np.log(SLOW_STEP)
            if is_slow.any():
                is_slow &= excess > robust.rare_z(len(times)) * robust.local_sigma(measure.values - measure.level)
        events = []
        for first, last in robust.stretches(is_slow, gap=2):
            worst = float(times.values[first : last + 1].max())
            usual = float(np.exp(pace.measures[0].level[around[1][first]]))  # the very first level is that step itself
            evidence = say(
                "a step took {worst:,.5g} s {when}, {times:.1f}x the {usual:.4g} s around it",
                worst=worst,
                when=at_steps(times.steps[first], times.steps[last]),
                times=worst / usual,
                usual=usual,
            )
            events.append(self.finding(times.steps[first], times.steps[last], evidence, worst / usual))
        return events


def _falling_on(pause: _Pause, events: list[Finding], run: Run, pace: Pace) -> tuple[Finding, list[Finding]] | None:
    """Return one finding for the events that this pause explains, and those events."""
    steps, timer = pace.times.steps, run.get(pause.timer)
    logged = run.get(metrics.CHECKPOINT).steps if pause.cause == "save" else evaluation_steps(run)
    logged = timer.steps if timer else logged
    moments = logged if len(logged) else _planned(run, pause, int(steps[-1]))
    if timer:
        rows = pace.timeline.steps.searchsorted([event.first_step for event in events])
        group = [event for event, row in zip(events, rows, strict=True) if pace.timeline.cause_at(row) == pause.cause]
    else:
        group = [event for event in events if _touches(event, steps, moments)]
        periodic = _period(events)[1]
        is_part_of_a_period = len(periodic) > 2 * len(group) and not _without(group, periodic)
        # If they are very frequent, any slow step would fall on one.
        if len(moments) > min(len(steps) / 3, 4 * len(group)) or is_part_of_a_period:
            return None
    if not group:
        return None
    period = _period(group)[0] if len(group) > len(moments) * 0.7 else None
    count, total = min(len(group), len(moments)), len(moments)
    lead = say("{count:,} of {total:,} {things} slow their steps down", things=pause.name, count=count, total=total)
    lead = joined(COMMA, [lead, say("every {period:,} steps", period=period) if period else None])
    finding = replace(summarised(group, lead), pattern=pause.pattern, period=period)
    return replace(finding, cause=pause.cause, advice=PAUSE_ADVICE[pause.cause]) if len(logged) else finding, group


def _without(events: list[Finding], taken: list[Finding]) -> list[Finding]:
    steps = {event.first_step for event in taken}
    return [event for event in events if event.first_step not in steps]


def _planned(run: Run, pause: _Pause, last_step: int) -> Ints:
    """Return the steps at which the settings say that a pause was due. The log of this rank may not report them."""
    is_off = pause.cause == "evaluation" and (run.config.get("eval_iters") == 0 or "eval_steps" in run.config)
    for name in _INTERVALS[pause.cause]:
        every = run.config.get(name)
        if type(every) is int and every > 0 and not is_off and last_step // every < _MOST_PLANNED:
            return np.arange(every, last_step + 1, every)
    return np.array([], np.int64)


def _touches(event: Finding, steps: Ints, moments: Ints) -> bool:
    """A save after step N is counted in the row of step N by some frameworks, and in the next by others."""
    place = int(np.searchsorted(steps, event.first_step))
    since = steps[place - 1] if place else event.first_step - 1
    return bool(np.searchsorted(moments, event.last_step, "right") > np.searchsorted(moments, since))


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
