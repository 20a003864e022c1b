"""Measures how well the names that a detector found match the characters that are in the frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pairsift.batch.detector.dataset import Indices, Truth
from pairsift.batch.evaluation.resampling import Bootstrap, Difference, Estimate, Paired, Statistic, ratio
from pairsift.models.captioning.probe import Matrix

# A row of counts starts with these four columns. Then come each character's hits, then false names, then misses.
FRAMES, FRAME_F1, EMPTY, EMPTY_NAMED = range(4)


def _outcomes(sums: Matrix) -> list[Matrix]:
    return np.split(sums[..., 4:], 3, axis=-1)


def _precision(sums: Matrix) -> Matrix:
    hits, false, misses = _outcomes(sums)
    return np.where(hits + false + misses > 0, hits / np.maximum(hits + false, 1), np.nan)


def _recall(sums: Matrix) -> Matrix:
    hits, _, misses = _outcomes(sums)
    return ratio(hits, hits + misses)


def _f1(sums: Matrix) -> Matrix:
    hits, false, misses = _outcomes(sums)
    return ratio(2 * hits, 2 * hits + false + misses)


def _macro(each: Statistic, sums: Matrix) -> Matrix:
    """Averages a statistic over the characters for whom it is defined."""
    return ratio(np.nansum(values := each(sums), -1), np.isfinite(values).sum(-1))


def _one(each: Statistic, column: int, sums: Matrix) -> Matrix:
    return each(sums)[..., column]


def _mistakes(sums: Matrix) -> Matrix:
    _, false, misses = _outcomes(sums)
    return ratio((false + misses).sum(-1), sums[..., FRAMES])


BY_CHARACTER: dict[str, Statistic] = {"precision": _precision, "recall": _recall, "f1": _f1}
FIGURES: dict[str, Statistic] = {
    "precision": partial(_macro, _precision),
    "recall": partial(_macro, _recall),
    "macro_f1": partial(_macro, _f1),
    "frame_f1": lambda sums: ratio(sums[..., FRAME_F1], sums[..., FRAMES]),
    "mistakes_per_frame": _mistakes,
    "nobody_named": lambda sums: ratio(sums[..., EMPTY_NAMED], sums[..., EMPTY]),
}


@dataclass(frozen=True, slots=True)
class Scores:
    frames: int
    figures: dict[str, Estimate | None]
    characters: dict[str, dict[str, Estimate | None]]
    appearances: dict[str, int]

    def as_json(self) -> dict[str, Any]:
        characters = {name: {"frames": self.appearances[name]} | flat(own) for name, own in self.characters.items()}
        return {"frames": self.frames} | flat(self.figures) | {"characters": characters}


def counts(truth: Truth, found: Truth, groups: Indices | None = None) -> Matrix:
    """Returns a row of counts for each group of near-identical frames, since those are not independent samples."""
    hits, false, misses = truth & found, found & ~truth, truth & ~found
    # A frame that shows nobody, and in which nobody was found, has an F1 of 1.
    frame_f1 = np.nan_to_num(ratio(2.0 * hits.sum(1), 1.0 * truth.sum(1) + found.sum(1)), nan=1)
    empty = ~truth.any(1)
    rows = np.column_stack([np.ones(len(truth)), frame_f1, empty, empty & found.any(1), hits, false, misses])
    groups = np.arange(len(rows)) if groups is None else groups
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums


def score(names: Sequence[str], truth: Truth, found: Truth, groups: Indices | None = None) -> Scores:
    estimate: Callable[[Statistic], Estimate | None] = Bootstrap(counts(truth, found, groups)).estimate
    return Scores(
        len(truth),
        {figure: estimate(statistic) for figure, statistic in FIGURES.items()},
        {
            name: {figure: estimate(partial(_one, each, column)) for figure, each in BY_CHARACTER.items()}
            for column, name in enumerate(names)
        },
        dict(zip(names, truth.sum(0).tolist(), strict=True)),
    )


def compare(truth: Truth, first: Truth, second: Truth, groups: Indices | None = None) -> dict[str, Difference | None]:
    paired = Paired(counts(truth, first, groups), counts(truth, second, groups))
    return {figure: paired.difference(statistic) for figure, statistic in FIGURES.items()}


def flat(figures: dict[str, Estimate | None]) -> dict[str, Any]:
    values: dict[str, Any] = {name: found and found.value for name, found in figures.items()}
    return values | {"intervals": {name: found and [found.low, found.high] for name, found in figures.items()}}
