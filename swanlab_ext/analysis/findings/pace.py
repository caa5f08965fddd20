"""How fast a run's steady steps were, and the advice on pauses. The rules about time share these."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.throughput import steady_rows
from swanlab_ext.analysis.figures.timeline import Timeline
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Floats, Series

WINDOW = 41  # logged steps, whose median is the usual pace
SLOW_STEP = 1.2  # times the usual
PAUSE_ADVICE: dict[str | None, str] = {
    "save": say("Save less often, save asynchronously, or write checkpoints to faster storage."),
    "evaluation": say("Evaluate less often, or on fewer samples."),
    "hooks": say("Log predictions less often or on fewer prompts, or do less in the Trainer's callbacks."),
}


@dataclass
class Slowness:
    """One measure of how slow each step was, as a logarithm, and its usual level around that step."""

    values: Floats
    level: Floats


@dataclass
class Pace:
    """The step times without warm-up and stalls.

    A step that did more work, with longer responses or a larger batch, is not slow. So where the work varies there
    are two measures, the time and then the time for a token or sample, and both must agree.
    """

    timeline: Timeline
    times: Series  # in a cycle, as if each step had the mean's share
    rounding: Floats  # by how much a clock of whole seconds may have lengthened each
    measures: list[Slowness]


def pace_of(subject: Subject) -> Pace | None:
    """Return None if there are too few steady steps to judge."""
    if subject.timeline is None or len(subject.steps) < FEWEST_ROWS:
        return None
    timeline, steady = subject.timeline, steady_rows(subject.timeline)
    in_cycle = timeline.in_cycle[steady]
    times = timeline.step_times.take(steady)
    times = times.with_values(times.values / in_cycle)
    if len(times) < FEWEST_ROWS // 2:
        return None
    measures = [np.log(times.values)]
    for key in (metrics.TOKENS_PER_S, metrics.SAMPLES_PER_S):
        rates = subject.run.get(key).at(times.steps) * in_cycle
        if (rates > 0).all():
            work_varies = np.ptp(np.log(rates) + measures[0]) > 1e-3
            if work_varies:
                measures.append(-np.log(rates))
            break
    lengths = subject.run.get(metrics.RESPONSE_LENGTH).at(times.steps)
    if len(measures) == 1 and (lengths > 0).all():
        measures.append(np.log(times.values / lengths))
    rounding = timeline.tick / timeline.spans[steady]
    return Pace(
        timeline, times, rounding, [Slowness(values, robust.rolling_median(values, WINDOW)) for values in measures]
    )
