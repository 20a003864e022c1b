import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from pairsift.models.signals.margin import Bank
from tests.banks import embeddings

IMAGES, TEXTS = embeddings(80)
BANK = Bank(IMAGES[:60], TEXTS[:60])


def by_the_formula(image, text, images, texts):
    levels = [0.015 * (logsumexp(scores / 0.015) - np.log(len(scores))) for scores in (images @ text, texts @ image)]
    return image @ text - sum(levels) / 2


def test_the_margin_follows_the_formula_and_leaves_a_pair_out_of_its_own_bank():
    for row, margin in enumerate(BANK.margins(IMAGES, TEXTS).own):
        others = [n for n in range(60) if n != row]
        assert margin == pytest.approx(by_the_formula(IMAGES[row], TEXTS[row], IMAGES[others], TEXTS[others]), abs=1e-6)


@given(st.lists(st.integers(0, 79), min_size=1, max_size=30))
def test_a_pairs_margins_do_not_depend_on_its_batch(rows):
    whole, part = BANK.margins(IMAGES, TEXTS), BANK.margins(IMAGES[rows], TEXTS[rows])
    assert part.own == pytest.approx(whole.own[rows], abs=1e-6)
    for row, decoys in zip(rows, part.decoys, strict=True):
        assert decoys == pytest.approx(whole.decoys[row], abs=1e-5)
