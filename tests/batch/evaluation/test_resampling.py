import tracemalloc

import numpy as np

from pairsift.batch.evaluation.resampling import DRAWS, Bootstrap, Estimate, ratio


def mean(sums):
    return ratio(sums[..., 0], sums[..., 1])


def test_intervals_are_repeatable_and_the_resamples_are_never_all_in_memory():
    rows = np.column_stack([np.random.default_rng(0).random(4000), np.ones(4000)])
    tracemalloc.start()
    try:
        first = Bootstrap(rows).estimate(mean)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert first.low < first.value < first.high and Bootstrap(rows).estimate(mean) == first
    assert peak < DRAWS * len(rows) * 8 / 3


def test_a_figure_that_only_one_row_defines_still_has_an_interval():
    for empty_rows in (0, 1, 30):
        rows = np.array([[1.0, 2.0], *[[0.0, 0.0]] * empty_rows])
        assert Bootstrap(rows).estimate(mean) == Estimate(0.5, 0.5, 0.5)
