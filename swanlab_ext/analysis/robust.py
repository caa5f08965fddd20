"""Statistics that a few wild values don't move."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from swanlab_ext.model.series import Floats

Flags = NDArray[np.bool_]

_MAD_TO_SIGMA = 1.4826
_Q90_IN_SIGMAS = 1.2816
_BLOCK = 200


def median(values: NDArray[Any]) -> float:
    """Do as `np.median`, which for a short series spends most of its time on its options."""
    if not 0 < len(values) <= _BLOCK or np.isnan((ordered := np.sort(values))[-1]):
        return float(np.median(values))
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def sigma(values: Floats) -> float:
    """Estimate the standard deviation, from the median distance to the median."""
    return _MAD_TO_SIGMA * median(np.abs(values - median(values))) if len(values) else 0.0


def noise(values: Floats) -> float:
    """Return the scatter from one value to the next, whatever the trend."""
    return sigma(np.diff(values)) / 2**0.5


def upper_sigma(residuals: Floats) -> float:
    """Do as `sigma`, but count a wide upper tail as scatter too."""
    tail = np.sort(residuals)[len(residuals) * 9 // 10 :]
    return max(sigma(residuals), float(tail[0]) / _Q90_IN_SIGMAS) if len(tail) else 0.0


def swing(values: Floats) -> float:
    """Return how far the values typically go there and back. `noise` can miss a strict alternation."""
    return median(np.abs(np.diff(values, 2))) / 2


def trimmed_mean(values: Floats) -> float:
    """Return the mean of the middle 80%. Unlike the median, it does not jump where two kinds of step alternate."""
    cut = len(values) // 10
    return float(np.sort(values)[cut : len(values) - cut].mean())


def rolling_median(values: Floats, window: int, stride: int = 1) -> Floats:
    """Return the median around each value. The start is held level, so that a steep first descent is followed.

    With a `stride`, only every so many medians are worked out, and each stands for the values up to the next.
    """
    half = min(window, len(values)) // 2
    padded = np.concatenate([np.full(half, values[0]), values, values[::-1][1 : half + 1]])
    windows = sliding_window_view(padded, 2 * half + 1)[::stride]
    parts = [np.partition(windows[n : n + 50_000], half)[:, half].copy() for n in range(0, len(windows), 50_000)]
    return np.repeat(np.concatenate(parts), stride)[: len(values)]


def rolling_mean(values: Floats, window: int) -> Floats:
    """Return the mean of the window around each value. At the ends the window is shifted, and not shortened."""
    window = min(window, len(values))
    sums = np.concatenate([[0], np.cumsum(values)])
    starts = np.clip(np.arange(len(values)) - window // 2, 0, len(values) - window)
    return np.round((sums[starts + window] - sums[starts]) / window, 9)  # so that 0.8 is not 0.79999


def local_sigma(residuals: Floats) -> Floats:
    """Return the scatter around each value."""
    blocks = np.array_split(residuals, max(1, len(residuals) // _BLOCK))
    return np.repeat([sigma(block) for block in blocks], [len(block) for block in blocks])


def rare_z(count: int) -> float:
    """Return so many sigmas that Gaussian noise passes them in fewer than 1 of 500 series of this length."""
    return max(4.5, float(np.sqrt(2 * np.log(50 * count))))


def block_medians(values: Floats, size: int) -> Floats:
    """Return the median of each `size` values. A last, shorter block is left out."""
    return np.median(values[: len(values) // size * size].reshape(-1, size), axis=1)


def stretches(flags: Flags, gap: int) -> list[tuple[int, int]]:
    """Return the first and last index of each group of flags that are at most `gap` apart."""
    places = np.flatnonzero(flags)
    if not len(places):
        return []
    breaks = np.flatnonzero(np.diff(places) > gap)
    return list(zip(places[np.append(0, breaks + 1)].tolist(), places[np.append(breaks, -1)].tolist(), strict=True))
