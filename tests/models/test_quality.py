"""The default model and policy on held-out photos. benchmarks/ has the same measurements at full size."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.flickr import flickr_rows
from pairsift.models.clip.scorer import Scorer
from pairsift.models.measure import Measurer
from pairsift.models.noise.estimate import Evidence, estimate
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.records import Pair
from pairsift.schemas.routing.decide import decide

pytestmark = pytest.mark.slow

POLICY = load_policy("siglip2-b16").policy


@pytest.fixture(scope="module")
def scorer(data):
    return Measurer(Scorer("siglip2-b16"))


@pytest.mark.parametrize(("lang", "kept", "let_in", "error"), [("en", 0.95, 0.025, 0.08), ("zh", 0.7, 0.08, 0.1)])
def test_with_40_percent_of_captions_swapped(scorer, data, lang, kept, let_in, error):
    rows = [row for row in flickr_rows(data, "test", photos=150) if row["lang"] == lang]
    swapped = np.random.default_rng(0).permutation(len(rows))[:120]
    text_of = np.arange(len(rows))
    text_of[swapped] = np.roll(swapped, 1)
    pairs = [Pair(Path(row["image"]).read_bytes(), rows[n]["text"]) for row, n in zip(rows, text_of, strict=True)]
    true = np.array([row["image"] == rows[n]["image"] for row, n in zip(rows, text_of, strict=True)])

    measured = [proposal.measurements for proposal in scorer.stream(pairs)]
    accepted = np.array([decide(m, POLICY).route == "accept" for m in measured])
    evidence = Evidence()
    for m, is_accepted in zip(measured, accepted, strict=True):
        evidence.add(m, POLICY, is_accepted)
    assert accepted[true].mean() >= kept
    assert accepted[~true].mean() <= let_in
    assert estimate({lang: evidence}, {}).feed.rate == pytest.approx(1 - true.mean(), abs=error)
