"""Device memory that keeps growing."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.performance import memory_series
from swanlab_ext.analysis.findings.departures import lasting_rise
from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_steps
from swanlab_ext.language import say
from swanlab_ext.model import metrics

_LEAST_GROWTH = 0.05
_BLOCKS = 16
_LONGER_ANSWERS = 1.2  # times their first length; they take more memory, which is no leak
_FEWEST_RISES = 5


class MemoryGrowth(Rule):
    """Memory still climbs, in many small rises, long after the start. Only the worst device is told."""

    label = say("memory growth")
    advice = say("Look for tensors that are kept from step to step, before the device runs out of memory.")
    plots = (metrics.PEAK_MEMORY,)

    def lacks(self, subject: Subject) -> str | None:
        return lack_of_steps(subject) if memory_series(subject.run) else say("no memory figures")

    def check(self, subject: Subject) -> list[Finding]:
        findings = []
        for name, points in memory_series(subject.run).items():
            points = points.take(slice(len(points) // 10, None))
            if not (rise := lasting_rise(points, _LEAST_GROWTH)):
                continue
            growth = rise.value - rise.level
            gains = np.diff([robust.median(block) for block in np.array_split(points.values, _BLOCKS)])
            if (gains > growth / 50).sum() >= _FEWEST_RISES and gains[_BLOCKS // 2 :].sum() > growth / 3:
                evidence = say(
                    "{name} has kept rising since step {step:,}, from {start:.4g} to {end:.4g} GiB",
                    name=say("the peak memory") if name == metrics.PEAK_MEMORY else name,
                    step=rise.first_step,
                    start=rise.level,
                    end=rise.value,
                )
                findings.append(self.finding(rise.first_step, rise.last_step, evidence, growth))
        short, long = robust.ends(subject.run.get(metrics.RESPONSE_LENGTH).values, 4)
        return [max(findings, key=lambda one: one.size)] if findings and long <= _LONGER_ANSWERS * short else []
