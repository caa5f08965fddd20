"""How fast a run's steady steps were, and the advice on pauses. The rules about time share these."""

from typing import NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import USUAL_ROWS, Timeline
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Floats, Series

SLOW_STEP = 1.2  # times the usual
PAUSE_ADVICE: dict[str | None, str] = {
    "save": say("Save less often, save asynchronously, or write checkpoints to faster storage."),
    "evaluation": say("Evaluate less often, or on fewer samples."),
    "hooks": say("Log predictions less often or on fewer prompts, or do less in the Trainer's callbacks."),
}


class Pace(NamedTuple):
    """The step times without warm-up and stalls.

    A step that did more work, with longer responses or a larger batch, is not slow. So where the work varies there
    are two measures, the time and then the time for a token or sample, and both must agree.
    """

    timeline: Timeline
    times: Series  # in a cycle, as if each step had the mean's share
    rounding: Floats  # by how much a clock of whole seconds may have lengthened each
    measures: list[tuple[Floats, Floats]]  # how slow each step was, and the usual level around it


def pace_of(subject: Subject) -> Pace | None:
    """Return None if there are too few steady steps to judge."""
    if subject.timeline is None or len(subject.steps) < FEWEST_ROWS:
        return None
    timeline, steady = subject.timeline, subject.timeline.is_steady
    in_cycle = timeline.in_cycle[steady]
    times = timeline.step_times.take(steady)
    times = times.with_values(times.values / in_cycle)
    if len(times) < FEWEST_ROWS // 2:
        return None
    # The time for a token or a sample, by the first of these that the log has for each step and that tells more.
    run, measures = subject.run, [times.values]
    rates = [run.get(key).at(times.steps) * in_cycle for key in (metrics.TOKENS_PER_S, metrics.SAMPLES_PER_S)]
    for rate in (*rates, run.get(metrics.RESPONSE_LENGTH).at(times.steps) / times.values):
        if (rate > 0).all() and np.ptp(np.log(rate * times.values)) > 1e-3:
            measures.append(1 / rate)
            break
    with_levels = [(values, robust.rolling_median(values, USUAL_ROWS)) for values in measures]
    return Pace(timeline, times, timeline.tick / timeline.spans[steady], with_levels)
