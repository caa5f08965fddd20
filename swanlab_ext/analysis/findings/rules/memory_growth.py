"""Device memory that keeps growing."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.performance import memory_series
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject, lack_of_steps
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

_LEAST_GROWTH = 0.05
_BLOCKS = 16
_LONGER_ANSWERS = 1.2
_FEWEST_RISES = 5


class MemoryGrowth(Rule):
    """Memory still climbs, in many small rises, long after the start. Only the worst device is told."""

    label = say("memory growth")
    advice = say("Look for tensors that are kept from step to step, before the device runs out of memory.")
    plots = (metrics.PEAK_MEMORY,)

    def lacks(self, run: Run) -> str | None:
        return lack_of_steps(run) if memory_series(run) else say("no memory figures")

    def check(self, subject: Subject) -> list[Finding]:
        findings = [self._growth(name, points) for name, points in memory_series(subject.run).items()]
        worst = max(filter(None, findings), key=lambda finding: finding.size, default=None)
        return [worst] if worst and not _have_answers_grown(subject.run) else []

    def _growth(self, name: str, points: Series) -> Finding | None:
        if len(points) < FEWEST_ROWS:
            return None
        blocks = np.array_split(np.arange(len(points) // 10, len(points)), _BLOCKS)
        levels = np.array([robust.median(points.values[block]) for block in blocks])
        growth = levels[-1] - levels[0]
        late_growth = levels[-1] - levels[_BLOCKS // 2]
        doubt = 2 * robust.noise(points.values) / len(blocks[0]) ** 0.5
        rises = np.flatnonzero(np.diff(levels) > max(growth / 50, doubt / 2))
        is_large = growth > max(_LEAST_GROWTH * levels[0], 5 * doubt)
        if not is_large or len(rises) < _FEWEST_RISES or late_growth <= growth / 3:
            return None
        sag = np.linspace(levels[0], levels[-1], _BLOCKS) - levels  # deepest where a flat start bends upwards
        first_block = sag.argmax() if sag.max() > growth / 10 else rises[0]
        first = points.steps[blocks[first_block][0]]
        evidence = say(
            "{name} has kept rising since step {step:,}, from {start:.4g} to {end:.4g} GiB",
            name=say("the peak memory") if name == metrics.PEAK_MEMORY else name,
            step=first,
            start=levels[0],
            end=levels[-1],
        )
        return self.finding(first, points.steps[-1], evidence, growth)


def _have_answers_grown(run: Run) -> bool:
    """Longer answers take more memory, which is no leak."""
    lengths = run.get(metrics.RESPONSE_LENGTH).values
    rows = len(lengths) // 4
    return rows > 0 and robust.median(lengths[-rows:]) > _LONGER_ANSWERS * robust.median(lengths[:rows])
