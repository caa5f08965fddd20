"""Compare two records of one metric. All code that asks whether two curves are the same does it here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from swanlab_ext.model.series import Floats, Ints, Series


class Tolerance(NamedTuple):
    """How far apart two values may be: a share of the value, plus a fixed amount."""

    relative: float
    absolute: float


EXACT = Tolerance(1e-6, 0)  # a server may keep fewer digits than we do
TRAINED_AGAIN = Tolerance(1e-4, 0)  # kernels are not quite deterministic
OTHER_BATCH = Tolerance(0.05, 0)  # the loss of the same weights on other data
FOUR_DIGITS = Tolerance(1e-3, 1e-8)
FOUR_DECIMALS = Tolerance(0, 1e-4)
THREE_DECIMALS = Tolerance(1e-3, 5.1e-4)
AS_PRINTED = Tolerance(5.1e-4, 1e-4)  # by a Trainer's console: four digits or four decimals


class Overlap(NamedTuple):
    """The steps that two curves share, with the values of each, and whether those agree."""

    steps: Ints
    one: Floats
    other: Floats
    agrees: NDArray[np.bool_]

    @property
    def differing_steps(self) -> Ints:
        return self.steps[~self.agrees]

    def take(self, which: NDArray[np.bool_] | slice) -> "Overlap":
        return Overlap(self.steps[which], self.one[which], self.other[which], self.agrees[which])


def overlap_of(one: Series, other: Series, tolerance: Tolerance) -> Overlap:
    """Compare two curves at the steps that both have. A NaN agrees with a NaN."""
    if not np.array_equal(one.steps, other.steps):
        _, in_one, in_other = np.intersect1d(one.steps, other.steps, assume_unique=True, return_indices=True)
        one = one.take(in_one)
        other = other.take(in_other)
    return Overlap(one.steps, one.values, other.values, are_close(one.values, other.values, tolerance))


def are_close(one: Floats | float, other: Floats | float, tolerance: Tolerance) -> NDArray[np.bool_]:
    return np.isclose(one, other, tolerance.relative, tolerance.absolute, equal_nan=True)
