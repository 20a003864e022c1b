"""Confidence intervals and paired tests for any figure that is a function of column sums.

Each row of the input is one independent unit, such as a group of near-identical frames. The sums are resampled once,
with a fixed seed, and every figure is then computed from them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from pairsift.models.captioning.probe import Matrix

DRAWS = 5000
SWAP_BATCH = 250
BATCH_INDICES = 1 << 20  # The bootstrap holds about this many row numbers at a time, which bounds its memory.

Statistic = Callable[[Matrix], Matrix]  # It reads sums along the last axis, and gives NaN where it is undefined.


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    """A difference between two sides, with its 95% confidence interval.

    `p` is two-sided: how often a difference this large arises if each unit's two sides are swapped at random.
    """

    value: float
    low: float
    high: float
    p: float


class Bootstrap:
    def __init__(self, rows: Matrix) -> None:
        self._total = rows.sum(0)
        self._sums = _resampled_sums(rows) if len(rows) > 1 else rows  # scipy refuses a single row.

    def estimate(self, statistic: Statistic) -> Estimate | None:
        if np.isnan(value := float(statistic(self._total))):
            return None
        # scipy's own interval is NaN if the figure is undefined in any one resample, as it is for a rare character.
        low, high = np.nanquantile(statistic(self._sums), [0.025, 0.975])
        return Estimate(value, float(low), float(high))


class Paired:
    """Compares two sides that were measured on the same units. A difference is the first minus the second."""

    def __init__(self, first: Matrix, second: Matrix) -> None:
        self._bootstrap = Bootstrap(np.hstack([first, second]))
        generators = map(np.random.default_rng, range(DRAWS // SWAP_BATCH))
        moved = np.vstack([rng.integers(2, size=(SWAP_BATCH, len(first))) @ (second - first) for rng in generators])
        self._swapped = np.hstack([first.sum(0) + moved, second.sum(0) - moved])

    def difference(self, statistic: Statistic) -> Difference | None:
        def gap(sums: Matrix) -> Matrix:
            first, second = np.split(sums, 2, axis=-1)
            return statistic(first) - statistic(second)

        if not (found := self._bootstrap.estimate(gap)):
            return None
        smaller = np.count_nonzero(np.abs(gap(self._swapped)) < abs(found.value) - 1e-9)
        return Difference(found.value, found.low, found.high, float(1 - smaller / (DRAWS + 1)))


def ratio(part: Matrix, whole: Matrix) -> Matrix:
    with np.errstate(invalid="ignore"):
        return np.divide(part, whole)


def _resampled_sums(rows: Matrix) -> Matrix:
    def sums(drawn: NDArray[np.intp], axis: int) -> Matrix:
        return (np.apply_along_axis(np.bincount, axis, drawn, minlength=len(rows)) @ rows).T

    batch = max(BATCH_INDICES // len(rows), 1)
    result = stats.bootstrap([np.arange(len(rows))], sums, n_resamples=DRAWS, batch=batch, method="percentile", rng=0)
    return np.transpose(result.bootstrap_distribution)
