"""Intervals and paired tests for any figure that is a function of sums. A row is one independent unit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pairsift.models.captioning.probe import Matrix

DRAWS, BATCH = 5000, 250

Statistic = Callable[[Matrix], Matrix]  # From sums, along the last axis. NaN where it is undefined.


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float  # Of the 95% interval.
    high: float


@dataclass(frozen=True, slots=True)
class Difference:
    value: float
    low: float
    high: float
    p: float  # Two-sided: how often one this large comes about if each unit's two sides are swapped at random.


class Bootstrap:
    def __init__(self, rows: Matrix) -> None:
        self._total = rows.sum(0)
        even = np.full(len(rows), 1 / len(rows))
        self._sums = np.vstack([random.multinomial(len(rows), even, BATCH) @ rows for random in _batches()])

    def estimate(self, statistic: Statistic) -> Estimate | None:
        if np.isnan(value := float(statistic(self._total))):
            return None
        low, high = np.nanquantile(statistic(self._sums), [0.025, 0.975])
        return Estimate(value, float(low), float(high))


class Paired:
    """The first less the second."""

    def __init__(self, first: Matrix, second: Matrix) -> None:
        self._bootstrap = Bootstrap(np.hstack([first, second]))
        moved = np.vstack([random.integers(2, size=(BATCH, len(first))) @ (second - first) for random in _batches()])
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


def _batches() -> Iterator[np.random.Generator]:
    return (np.random.default_rng(seed) for seed in range(DRAWS // BATCH))
