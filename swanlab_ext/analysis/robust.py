"""Statistics that a few wild values don't move, and the one test of whether a change is more than noise: `doubt`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from swanlab_ext.model.series import Floats

Flags = NDArray[np.bool_]

# By how many standard errors a change must stand out.
SEARCHED = 4.5  # where the place of the change was chosen among many
GIVEN = 2.7  # where it was known beforehand, or had only a few places to be

_MAD_TO_SIGMA = 1.4826
_Q90_IN_SIGMAS = 1.2816
_ERROR_OF_MEDIAN = 1.25  # times that of the mean
_MOST_MEDIANS = 6_000
_BLOCK = 200


def median(values: NDArray[Any]) -> float:
    """Do as `np.median`, which for a short series spends most of its time on its options."""
    if not 0 < len(values) <= _BLOCK or np.isnan((ordered := np.sort(values))[-1]):
        return float(np.median(values))
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def sigma(values: Floats) -> float:
    """Estimate the standard deviation, from the median distance to the median."""
    return _MAD_TO_SIGMA * median(np.abs(values - median(values))) if len(values) else 0.0


def upper_sigma(residuals: Floats) -> float:
    """Do as `sigma`, but count a wide upper tail as scatter too."""
    tail = np.sort(residuals)[len(residuals) * 9 // 10 :]
    return max(sigma(residuals), float(tail[0]) / _Q90_IN_SIGMAS) if len(tail) else 0.0


def noise(values: Floats) -> float:
    """Return the scatter from one value to the next, even where many values are spikes."""
    return sigma(np.diff(values)) / 2**0.5


def swing(values: Floats) -> float:
    """Return the scatter there and back. Unlike `noise`, it sees a strict alternation, and not a bending trend."""
    return _MAD_TO_SIGMA * median(np.abs(np.diff(values, 2))) / 6**0.5 if len(values) > 2 else 0.0


def doubt(values: Floats, rows: float, errors: float, of_means: bool = False) -> float:
    """Return how far the noise of these values may part two levels, each the median or the mean of so many rows.

    Give the values from before a change, so that it does not hide in its own scatter.
    """
    plain = float(np.diff(values).std()) / 2**0.5  # a sparse reward, or a loss in bf16, is the same at most steps
    scatter = plain if of_means else _ERROR_OF_MEDIAN * (swing(values) or plain)
    return errors * scatter * (2 / rows) ** 0.5


def ends(values: Floats, parts: int, average: Callable[[Floats], Any] = median) -> tuple[float, float]:
    """Return the levels of the first and the last of so many parts. Both are 0 if there are no values."""
    rows = max(len(values) // parts, 1)
    return (float(average(values[:rows])), float(average(values[-rows:]))) if len(values) else (0, 0)


def trimmed_mean(values: Floats) -> float:
    """Return the mean of the middle 80%. Unlike the median, it does not jump where two kinds of step alternate."""
    cut = len(values) // 10
    return float(np.sort(values)[cut : len(values) - cut].mean())


def rolling_median(values: Floats, window: int) -> Floats:
    """Return the median around each value. The start is held level, so that a steep first descent is followed.

    In a long series each median stands for a few values, since it hardly differs from its neighbours.
    """
    half = min(window, len(values)) // 2
    stride = min(len(values) // _MOST_MEDIANS, window // 6) + 1
    padded = np.concatenate([np.full(half, values[0]), values, values[::-1][1 : half + 1]])
    windows = sliding_window_view(padded, 2 * half + 1)[::stride]
    parts = [np.partition(windows[n : n + 2_000], half)[:, half].copy() for n in range(0, len(windows), 2_000)]
    return np.repeat(np.concatenate(parts), stride)[: len(values)]


def steady_level(values: Floats, window: int) -> Floats:
    """Do as `rolling_median`, but judge the first values too by a whole window."""
    level = rolling_median(values, window)
    level[: window // 2] = median(values[:window])
    return level


def rolling_mean(values: Floats, window: int) -> Floats:
    """Return the mean of the window around each value. At the ends the window is shifted, and not shortened."""
    window = min(window, len(values))
    sums = np.concatenate([[0], np.cumsum(values)])
    starts = np.clip(np.arange(len(values)) - window // 2, 0, len(values) - window)
    return np.round((sums[starts + window] - sums[starts]) / window, 9)  # so that 0.8 is not 0.79999


def block_medians(values: Floats, size: int) -> Floats:
    """Return the median of each `size` values. A last, shorter block is left out."""
    middle = [(size - 1) // 2, size // 2]
    lower, upper = np.partition(values[: len(values) // size * size].reshape(-1, size), middle)[:, middle].T
    return (lower + upper) / 2


def stretches(flags: Flags, gap: int) -> list[tuple[int, int]]:
    """Return the first and last index of each group of flags that are at most `gap` apart."""
    places = np.flatnonzero(flags)
    if not len(places):
        return []
    breaks = np.flatnonzero(np.diff(places) > gap)
    return list(zip(places[np.append(0, breaks + 1)].tolist(), places[np.append(breaks, -1)].tolist(), strict=True))
