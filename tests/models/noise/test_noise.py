from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.noise import decoys
from pairsift.models.noise.decoys import SHARED_WORDS, DecoyImage, Reservoir, Wording, words_of
from pairsift.models.noise.estimate import RANK_STEPS, RANK_WEIGHTS, Evidence, blind_spots, estimate
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.routing.decide import decide
from tests.support import PHOTO
from tests.synthetic import POLICY, corpus, feed, unit


def evidence(pairs):
    sums = Evidence()
    for m, _ in pairs:
        sums.add(m, POLICY, decide(m, POLICY).route == "accept")
    return sums


def noise(**languages):
    parts = {lang: evidence(pairs) for lang, pairs in languages.items()}
    return estimate(parts, blind_spots(parts, POLICY))


def test_the_weights_average_one_over_a_uniform_rank():
    assert np.diff([0, *RANK_STEPS, 1]) @ RANK_WEIGHTS == pytest.approx(1)


@pytest.mark.parametrize(("swapped", "junk"), [(0, 0), (0.3, 0), (0.15, 0.15), (0.5, 0)])
@pytest.mark.parametrize(("captions", "in_order"), [(1, False), (1, True), (5, True)])
def test_the_estimate_is_near_the_truth_however_pictures_arrive(swapped, junk, captions, in_order):
    pairs = feed(corpus(2000, captions=captions), swapped, junk, in_order)
    found, truth = noise(en=pairs), np.mean([bad for _, bad in pairs])
    assert found.feed.rate == pytest.approx(truth, abs=0.04)
    assert found.feed.low <= truth <= found.feed.high < found.feed.low + 0.12
    accepted = np.mean([bad for m, bad in pairs if decide(m, POLICY).route == "accept"])
    assert found.accepted.low <= accepted <= found.accepted.high < 0.06


def test_the_share_of_decoys_passing_is_the_share_of_mismatches_accepted():
    pairs = feed(corpus(2000), swapped=0.8)
    loose = POLICY.model_copy(update={"default": POLICY.default.model_copy(update={"low": 0.15})})
    sums = Evidence()
    for m, _ in pairs:
        sums.add(m, loose, m.score >= 0.15)
    found = estimate({"en": sums}, {})
    assert found.decoys_passing == pytest.approx(np.mean([m.score >= 0.15 for m, bad in pairs if bad]), abs=0.03)
    assert found.accepted.rate == pytest.approx(np.mean([bad for m, bad in pairs if m.score >= 0.15]), abs=0.05)


def test_too_few_pairs_or_one_picture_alone_is_unknown():
    assert "fewer than" in noise(en=feed(corpus(60), 0.3)).unknown_because
    assert noise(en=feed(corpus(500, captions=500))).feed is None


def test_an_unreadable_language_is_unknown_and_noise_is_not_taken_for_one():
    unreadable, sound = feed(corpus(400, "am", readable=False)), feed(corpus(400), 0.2)
    assert noise(am=unreadable).unknown_because == "the model cannot read am"
    assert noise(am=unreadable, en=sound).feed is None
    assert noise(en=feed(corpus(800), 0.7)).feed.rate == pytest.approx(0.7, abs=0.06)
    assert "nearly all noise, or" in noise(en=feed(corpus(800), 1.0)).unknown_because


def test_a_model_cannot_read_chinese_because_a_policy_has_a_band_for_it():
    assert "zh" in blind_spots({"zh": Evidence(), "en": Evidence()}, load_policy("classic").policy)


@given(st.permutations(range(60)), st.integers(1, 3))
def test_the_reservoir_is_bounded_and_keeps_the_same_images_in_any_order(order, repeats):
    vectors = unit(np.random.default_rng(0).normal(size=(60, 16)))
    pictures = [DecoyImage(replace(PHOTO, sha256=str(n)), "en", None, vector) for n, vector in enumerate(vectors)]

    def held(numbers):
        reservoir = Reservoir()
        reservoir.compare([pictures[n] for n in numbers], [Wording(frozenset(), vectors[n]) for n in numbers], 60)
        return reservoir._held

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoys, "CAPACITY", 20)
        assert held(list(order) * repeats) == held(range(60))
        assert len(held(order)) == 20


def test_unrelated_thai_texts_count_as_different_so_that_their_echo_is_measured():
    cat, car = words_of("แมวสีส้มนอนหลับอยู่บนโซฟาในห้องนั่งเล่น"), words_of("รถยนต์สีแดงจอดอยู่ริมถนนหน้าร้านอาหาร")
    assert len(cat & car) <= SHARED_WORDS * len(cat | car)
