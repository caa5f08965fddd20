"""Where a series rose from its earlier level, at any width: it came back (`spikes`), or it stayed (`lasting_rise`).

A rise counts if it is large enough for its rule, and stands out from the noise before it. A gross one always counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS, Finding
from swanlab_ext.analysis.robust import Flags
from swanlab_ext.model.series import Floats, Series

_WINDOW = 51  # values, whose median is the level around a spike
_FEWEST_FOR_NOISE = 50
_MOST_FOR_NOISE = 200
_WIDER = 5  # each width of spike is so many times the one before
_LEAST_WIDE_TIMES = 1.2
_BEYOND_FOOT = 10  # values, whose median is the level at which a spike begins or ends
_GROSS_TIMES = 10
_EXPLOSION = 0.5  # of the level
_MOST_INDEPENDENT = 16  # values of a window; a loss wanders with its data, so more add little certainty


class Departure(NamedTuple):
    """Some steps at which a series was far from its earlier level."""

    first_step: int
    last_step: int
    level: float
    value: float  # the peak of a spike, or the level at which a lasting rise ends

    def overlaps(self, others: Sequence["Departure | Finding"]) -> bool:
        return any(self.first_step <= other.last_step and other.first_step <= self.last_step for other in others)


def spikes(points: Series, least_times: float, least_rise: float, gross: float) -> list[Departure]:
    """Return where the values were `least_times` those around them, and `least_rise` more.

    A spike is gross if it is ten times its level, and reaches `gross`.
    """
    if len(points) < FEWEST_ROWS // 2:
        return []
    values = np.maximum(points.values, max(robust.median(np.abs(points.values)) * 1e-3, 1e-12))
    if values.max() <= least_times * values.min():
        return []

    def judged(values: Floats, times: float) -> tuple[Flags, Floats]:
        # In a steep descent, a value must also be above the lowest before it.
        level = np.maximum(robust.rolling_median(values, _WINDOW), np.minimum.accumulate(values))
        return spike_flags(values, level, times, least_rise, gross, is_skewed=True), level

    flags, level = judged(values, least_times)
    width = _WIDER
    while len(values) // width >= 2 * FEWEST_ROWS:
        block_flags, block_level = judged(robust.block_medians(values, width), max(least_times, _LEAST_WIDE_TIMES))
        for first, last in robust.stretches(block_flags, gap=1):
            if last - first >= 2:  # narrower ones were found, and placed better, before
                flags[first * width : (last + 1) * width] = True
                level[first * width : (last + 1) * width] = block_level[first]
        width *= _WIDER
    # A hump lifts the median around it, so only its top is flagged. Follow each side down to its foot.
    for first, last in robust.stretches(flags, gap=1):
        times = max(least_times, np.exp(3 * robust.noise(np.log(values[max(first - _WINDOW, 0) : first]))))
        while first > 1 and values[first - 1] > times * (foot := robust.median(values[: first - 1][-_BEYOND_FOOT:])):
            first -= 1
            flags[first], level[first] = True, foot
        for row in range(last + 1, len(values) - 1):
            if values[row] <= max(times * robust.median(values[row + 1 :][:_BEYOND_FOOT]), level[first]):
                break
            flags[row] = True
    return [
        Departure(points.steps[first], points.steps[last], level[first], values[first : last + 1].max())
        for first, last in robust.stretches(flags, gap=5)
    ]


def spike_flags(
    values: Floats, level: Floats, times: float, rise: float = 0, gross: float = 0, is_skewed: bool = False
) -> Flags:
    """Flag the positive values that are `times` their level and `rise` more, and stand out from the noise before them.

    The noise of small batches `is_skewed`: its wide upper tail is scatter, and not many spikes.
    """
    is_large = (values > times * level) & (values > level + rise)
    flags = is_large & (values >= np.maximum(_GROSS_TIMES * level, gross))
    if not is_large.any():
        return flags
    # Where a loss falls at nearly each row, the median follows it exactly. The scatter then shows only in `noise`.
    ratio, noise = np.log(values / level), robust.noise(np.log(values))
    flags |= is_large & (ratio > max(np.log(2), 15 * noise))  # many of these would make each other look usual
    excess, scatter = values - level, robust.upper_sigma if is_skewed else robust.sigma
    errors = max(robust.SEARCHED, np.sqrt(2 * np.log(50 * len(values))))  # which 1 in 500 such series passes by chance
    for first, last in robust.stretches(is_large & (ratio > 3 * noise), gap=2):
        if flags[first : last + 1].all():
            continue
        rows, before = slice(first, last + 1), np.arange(max(first - _MOST_FOR_NOISE, 0), first)
        if first < _FEWEST_FOR_NOISE:  # too little came before, so what follows stands in
            before = np.append(before, np.arange(last + 1, min(last + 1 + _FEWEST_FOR_NOISE, len(values))))
        is_rare = ratio[rows] > max(errors * scatter(ratio[before]), 3 * noise)
        if is_skewed:  # so it must be rare as a difference too. Fewer values tell of that, so it needs a margin.
            is_rare &= excess[rows] > 1.2 * errors * scatter(excess[before[-_FEWEST_FOR_NOISE:]])
        flags[rows] |= is_large[rows] & is_rare
    return flags


def lasting_rise(
    points: Series, least_share: float, least_rise: float = 0, shortest: int = 0, by_means: bool = False
) -> Departure | None:
    """Return how the values rose from their best level for good, by `least_share` of that level.

    With `shortest`, so many rows at the end are enough, if they are up by half and by `least_rise`.
    `by_means` is for values that scatter by more than they can rise, as the reward of a few prompts does.
    """
    values, count = points.values, len(points)
    window = min(max(count // 20, 9), _WINDOW)
    # For each width: the level at each row, that of the end, the independent rows that both rest on, by what share
    # they must differ, and whether they are means. Under 1 row asks for more than a single value's noise.
    widths: list[tuple[Floats, float, float, float, bool]] = []
    if count >= FEWEST_ROWS:
        level = robust.steady_level(values, window)
        end = min(robust.median(values[-window:]), robust.median(values[-window // 2 :]))  # it may be coming back
        widths.append((level, end, min(window, _MOST_INDEPENDENT), least_share, False))
        # A collapse in the very first steps is over before a whole window has seen the best level.
        widths.append((np.append(robust.median(values[:3]), level[1:]), end, 1, least_share, False))
    if by_means and count >= FEWEST_ROWS // 2:
        level = robust.rolling_mean(values, eighth := max(count // 8, 3))
        widths.append((level, level[-1], eighth, 1.25 * least_share, True))
    if shortest and count >= FEWEST_ROWS // 2:
        recent = values[-2 * window :]
        level = np.append(np.full(count - len(recent), np.inf), robust.rolling_median(recent, 5))
        level[-shortest:] = values[-shortest:]
        if values[-shortest:].min() > level.min() + least_rise:
            widths.append((level, values[-shortest:].min(), 0.5, _EXPLOSION, False))

    for level, end, rows, share, of_means in widths:
        best = float(level.min())
        if end - best <= share * abs(best):
            continue
        still_good = best * (end / best) ** 0.1 if best > 0 else best + 0.1 * (end - best)
        onset = min(int(np.flatnonzero(level <= still_good)[-1]) + 1, count - 1)
        before = values[max(onset - 100, 0) : max(onset, FEWEST_ROWS // 2)]
        is_gross = end > before.max() + 0.2 * abs(best) and not by_means
        if is_gross or end - best > robust.doubt(before, rows, robust.SEARCHED, of_means):
            return Departure(points.steps[onset], points.steps[-1], best, end)
    return None
