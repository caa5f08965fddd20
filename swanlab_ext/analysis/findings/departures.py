"""Where a series rose from its earlier level, at any width: it came back (`spikes`), or it stayed (`lasting_rise`).

A rise counts if it is large enough for its rule, and stands out from the noise before it. A gross one always counts.
"""

from typing import NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import FEWEST_ROWS
from swanlab_ext.analysis.robust import Flags
from swanlab_ext.model.series import Floats, Series

_WINDOW = 51  # values, whose median is the level around a spike
_FEWEST_FOR_NOISE = 50
_MOST_FOR_NOISE = 200
_WIDER = 5  # each width of spike is so many times the one before
_LEAST_WIDE_TIMES = 1.2
_GROSS_TIMES = 10
_EXPLOSION = 0.5  # of the level


class Departure(NamedTuple):
    """Some steps at which a series was far from its earlier level."""

    first_step: int
    last_step: int
    level: float
    level_step: int  # near which it had that level
    value: float  # the peak of a spike, or the level at which a lasting rise ends


def spikes(points: Series, least_times: float, least_rise: float, gross: float) -> list[Departure]:
    """Return where the values were `least_times` those around them, and `least_rise` more.

    A spike is gross if it is ten times its level, and reaches `gross`.
    """
    if len(points) < FEWEST_ROWS // 2:
        return []
    values = np.maximum(points.values, max(robust.median(np.abs(points.values)) * 1e-3, 1e-12))
    flags, level = _spike_flags(values, least_times, least_rise, gross)
    width = _WIDER
    while len(values) // width >= 2 * FEWEST_ROWS:
        blocks = robust.block_medians(values, width)
        block_flags, block_level = _spike_flags(blocks, max(least_times, _LEAST_WIDE_TIMES), least_rise, gross)
        for first, last in robust.stretches(block_flags, gap=1):
            if last - first >= 2:  # narrower ones were found, and placed better, before
                flags[first * width : (last + 1) * width] = True
                level[first * width : (last + 1) * width] = block_level[first]
        width *= _WIDER
    steps = points.steps
    return [
        Departure(steps[first], steps[last], level[first], steps[first], values[first : last + 1].max())
        for first, last in robust.stretches(flags, gap=5)
    ]


def _spike_flags(values: Floats, least_times: float, least_rise: float, gross: float) -> tuple[Flags, Floats]:
    """Flag the spikes of up to half a window, and return the level around each value too."""
    level = robust.rolling_median(values, _WINDOW)
    is_large = (values > least_times * np.maximum(level, np.minimum.accumulate(values))) & (values > level + least_rise)
    flags = is_large & (values >= np.maximum(_GROSS_TIMES * level, gross))
    if not is_large.any():
        return flags, level
    # Where a loss falls at nearly each row, the median follows it exactly. The scatter then shows only in `noise`.
    ratio, noise = np.log(values / level), robust.noise(np.log(values))
    flags |= is_large & (ratio > max(np.log(2), 15 * noise))  # many of these would make each other look usual
    rare = robust.rare_z(len(values))
    for first, last in robust.stretches(is_large & (ratio > 3 * noise), gap=2):
        rows = slice(first, last + 1)
        before = ratio[max(first - _MOST_FOR_NOISE, 0) : first]
        if first < _FEWEST_FOR_NOISE:  # too little came before, so what follows stands in
            before = np.append(before, ratio[last + 1 : last + 1 + _FEWEST_FOR_NOISE])
        # It must be rare as a ratio and as a difference, since the noise of small batches is skewed.
        sigma = robust.upper_sigma(before)
        flags[rows] |= is_large[rows] & (ratio[rows] > max(rare * sigma, np.log1p(1.2 * rare * sigma), 3 * noise))
    return flags, level


def lasting_rise(
    points: Series, least_share: float, least_rise: float = 0, shortest: int = 0, by_means: bool = False
) -> Departure | None:
    """Return how the values rose from their best level for good, by `least_share` of that level.

    With `shortest`, so many rows at the end are enough, if they are up by half and by `least_rise`.
    `by_means` is for values that scatter by more than they can rise, as the reward of a few prompts does.
    """
    values, count = points.values, len(points)
    window = min(max(count // 20, 9), _WINDOW)
    # For each width: the level at each row, that of the end, by how many sigmas they must differ, and by what share.
    widths: list[tuple[Floats, float, float, float]] = []
    if count >= FEWEST_ROWS:
        level = robust.rolling_median(values, window, stride=min(count // 2000 + 1, 10))
        level[: window // 2] = robust.median(values[:window])
        end = min(robust.median(values[-window:]), robust.median(values[-window // 2 :]))  # it may be coming back
        widths.append((level, end, max(9 / window**0.5, 2), least_share))
        # A collapse in the very first steps is over before a whole window has seen the best level.
        widths.append((np.append(robust.median(values[:3]), level[1:]), end, 9, least_share))
    if by_means and count >= FEWEST_ROWS // 2:
        level = robust.rolling_mean(values, rows := max(count // 8, 3))
        widths.append((level, level[-1], 6.4 / rows**0.5, 1.25 * least_share))
    if shortest and count >= FEWEST_ROWS // 2:
        recent = values[-2 * window :]
        level = np.append(np.full(count - len(recent), np.inf), robust.rolling_median(recent, 5))
        level[-shortest:] = values[-shortest:]
        if values[-shortest:].min() > level.min() + least_rise:
            widths.append((level, values[-shortest:].min(), 12, _EXPLOSION))

    for level, end, sigmas, share in widths:
        place = int(level.argmin())
        best = float(level[place])
        if end - best <= share * abs(best):
            continue
        still_good = best * (end / best) ** 0.1 if best > 0 else best + 0.1 * (end - best)
        onset = min(int(np.flatnonzero(level <= still_good)[-1]) + 1, count - 1)
        before = values[max(onset - 100, 0) : max(onset, FEWEST_ROWS // 2)]
        plain_noise = float(np.diff(before).std()) / 2**0.5  # a sparse reward is the same at most steps
        noise = plain_noise if by_means and sigmas < 9 else robust.noise(before) or plain_noise
        is_gross = end > before.max() + 0.2 * abs(best) and not by_means
        if is_gross or end - best > sigmas * noise:
            return Departure(points.steps[onset], points.steps[-1], best, points.steps[place], end)
    return None
