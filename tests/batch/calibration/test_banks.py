"""Calibration from embeddings. These are made up; test_real_feeds.py has the cases that need a real model."""

import hashlib
import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.margin import in_band
from benchmarks.simulation import observed
from pairsift.batch.calibration import sample as sample_module
from pairsift.batch.calibration import sampled
from pairsift.batch.calibration.calibrate import Aim
from pairsift.batch.calibration.drift import decoys_passing
from pairsift.batch.calibration.sample import LowestHashes
from pairsift.jobs.calibrate import Calibrator
from pairsift.models.noise.estimate import Evidence
from pairsift.models.signals.margin import Bank
from pairsift.models.signals.signal_set import SignalSet
from pairsift.models.signals.vectors import arrays_in, asset_of
from pairsift.schemas.policy.assets import asset_digest, join_assets
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.routing.decide import decide
from tests.synthetic import POLICY, corpus, unit

BASE = parse_policy('fingerprint = "synthetic"\ndefault = {low = 0.3, high = 1.0}', "base")


def swapped(source, share=0.4, seed=0):
    rows = np.arange(len(source.texts))
    texts, swaps = rows.copy(), np.random.default_rng(seed).permutation(rows)[: round(share * len(rows))]
    texts[swaps] = np.roll(swaps, 1)
    return observed(source, POLICY, rows, texts), texts == rows


def mismatches(source, pictures, texts, count=3000):
    choose = np.random.default_rng(0).choice
    return observed(source, POLICY, choose(pictures, count), choose(texts, count))


def fit(feed, base=BASE, **aim):
    return Calibrator(Aim(**aim)).fit(feed, base, "a test")


def reasons(feed, file):
    return [decide(m, file.policy).reason for m in SignalSet(file).derive([seen.measurements for seen in feed])]


def changed(feed, **fields):
    return [replace(seen, measurements=replace(seen.measurements, **fields)) for seen in feed]


def with_pictures(source, images, name):
    photos = [hashlib.sha256(f"{name} {image.tobytes()}".encode()).hexdigest() for image in images]
    return replace(source, photos=photos, image_vectors=images)


@pytest.mark.parametrize(("blur", "share", "let_in"), [(1, 0, 0.01), (1, 0.4, 0.01), (5, 0.4, 0.04), (1, 1, 0.01)])
def test_a_band_lets_in_its_target_of_mismatches_that_the_feed_never_had(blur, share, let_in):
    """The feeds are all clean, partly noise, hard to read, and all noise."""
    source, rows = corpus(1200, "sw", blur=blur), np.arange(0, 1200, 3)
    is_noise = np.random.default_rng(0).random(400) < share
    feed = observed(source, POLICY, rows, np.where(is_noise, np.random.default_rng(1).permutation(rows) + 1, rows))
    policy = (file := fit(feed).file).policy
    band = policy.languages["sw"]
    assert band.target == pytest.approx(let_in, abs=0.006) and band.high == 1 and not policy.unreadable
    assert in_band(mismatches(source, rows, rows + 2), file).mean() < band.target + 0.015
    assert blur > 1 or in_band(observed(source, POLICY, rows + 2, rows + 2), file).mean() > 0.98


def test_a_decoys_margin_is_that_of_a_pair_against_a_bank_without_the_texts_own_pair():
    source = corpus(60)
    images, texts = source.image_vectors, source.text_vectors
    crossed = Bank(images, texts).crossed(images, texts)
    assert crossed[0, 1:] == pytest.approx(
        Bank(images[1:], texts[1:]).margins(images[1:], texts[[0] * 59]).own, abs=1e-5
    )


def test_the_policy_depends_only_on_the_set_of_pairs(monkeypatch):
    monkeypatch.setattr(sample_module, "PER_LANGUAGE", 256)
    monkeypatch.setattr(sample_module, "IN_ALL", 400)
    feed = [seen for n, lang in enumerate(("en", "fr")) for seen in swapped(corpus(900, lang, captions=3, seed=n))[0]]
    first = fit(feed).file
    random.Random(0).shuffle(feed)
    assert fit(feed).file.text == first.text and first.policy.banks.keys() == {"default", "en", "fr"}
    assert parse_policy(first.text, "saved").assets == first.assets


def test_a_sample_holds_the_lowest_keys_within_its_bounds(monkeypatch):
    monkeypatch.setattr(sample_module, "PER_LANGUAGE", 64)
    monkeypatch.setattr(sample_module, "IN_ALL", 100)
    feed, sample = swapped(corpus(300))[0], LowestHashes(lambda seen: seen.id)
    for lang in ("en", "fr", "de", "cs"):
        for seen in changed(feed + feed, lang=lang):
            sample.add(seen)
    assert [seen.id for seen in sample.of(["fr"])] == sorted(seen.id for seen in feed)[:16]


@pytest.mark.parametrize(("pictures", "captions", "too_few"), [(49, 5, True), (50, 1, False)])
def test_it_takes_50_different_pictures(pictures, captions, too_few):
    fitted = fit(swapped(corpus(pictures * captions, captions=captions))[0])
    assert fitted.too_few == too_few == (fitted.file.policy == BASE.policy)


def test_languages_get_banks_up_to_a_bound_and_keep_them_in_a_later_fit(monkeypatch):
    monkeypatch.setattr(sampled, "MAX_BANKS", 2)
    sizes = {"en": 200, "zh": 100, "de": 60, "fr": 20}
    feeds = {lang: swapped(corpus(size, lang, seed=size))[0] for lang, size in sizes.items()}
    first = fit([seen for feed in feeds.values() for seen in feed]).file
    assert list(first.policy.banks) == ["default", "en", "zh"] and list(first.policy.languages) == ["en", "zh", "de"]
    later = fit(swapped(corpus(700, seed=9))[0] + feeds["zh"][:30], first).file
    assert later.policy.banks["default"] == later.policy.banks["en"] != first.policy.banks["en"]
    assert later.policy.banks["zh"] == first.policy.banks["zh"] and later.assets.keys() == later.policy.asset_digests
    assert later.policy.languages["zh"] == first.policy.languages["zh"]
    assert len(arrays_in(later.assets[later.policy.banks["en"]])["images"]) == 512


def test_rules_and_assets_are_carried_over_and_bands_on_the_score_are_not():
    asset = asset_of(weights=np.ones(3))
    text = f"""fingerprint = "synthetic"
        recaption_below = 0.1
        default = {{low = 0.3, high = 0.9}}
        languages.fr = {{low = 0.2, high = 0.9}}
        domains.art = {{low = 0.2, high = 0.9}}
        signals.head = {{kind = "mine", options = {{names = ["a"]}}, assets = {{weights = "{asset_digest(asset)}"}}}}
        rules.wide = {{signal = "aspect", max = 3.0, action = "recaption"}}
        rules.licence = {{field = "license", one_of = ["cc0", "by", 4]}}"""
    base = parse_policy(join_assets(text, {asset_digest(asset): asset}), "base")
    file = fit(changed(swapped(corpus(150))[0], domain="maps"), base).file
    policy = file.policy
    assert list(policy.rules.items()) == list(base.policy.rules.items()) and policy.signals == base.policy.signals
    assert (list(policy.languages), policy.domains, policy.recaption_below) == (["en"], {}, None)
    assert list(policy.languages["en"].domains) == ["maps"]
    assert asset in file.assets.values() and "none of them is carried over" in file.toml


@pytest.mark.parametrize(
    ("aim", "figure"), [("mismatch_rate", 0.1), ("max_noise", 0.05), ("keep", 0.3), ("precision", 0.9)]
)
def test_the_other_aims_are_met_on_the_margin(aim, figure):
    feed, true = swapped(corpus(1000, blur=3), 0.5)
    feed = [replace(seen, metadata=f'{{"match": {int(match)}}}') for seen, match in zip(feed, true, strict=True)]
    passes = in_band(feed, fit(feed, **{aim: figure}).file)
    reached = {"mismatch_rate": passes[~true], "max_noise": ~true[passes], "keep": passes, "precision": true[passes]}
    assert reached[aim].mean() == pytest.approx(figure, abs=0.005 if aim == "keep" else 0.035)


@pytest.mark.parametrize("others", [20, 100])
def test_a_picture_with_many_unrelated_texts_is_dropped_with_its_copies_and_counts_as_noise(others):
    good, source, draw = swapped(corpus(others), 0)[0], corpus(500, seed=1), np.random.default_rng(0).normal
    copies = unit(source.image_vectors[0] + 0.01 * draw(size=(5, 128)))
    junk = swapped(with_pictures(source, copies[np.arange(500) % 5], "logo"), 0)[0]
    fitted = fit(good + junk)
    assert set(reasons(junk, fitted.file)) == {"repeated_image"} and set(reasons(good, fitted.file)) == {"in_band"}
    assert fitted.too_few == (others < 50)
    evidence = Evidence()
    for m in SignalSet(fitted.file).derive([seen.measurements for seen in good + junk]):
        evidence.add(m, fitted.file.policy)
    assert evidence.junk == 500
    assert set(reasons(junk, fit(good, fitted.file).file)) == {"repeated_image"}


def test_many_captions_for_a_picture_do_not_make_it_a_repeated_one():
    popular = swapped(corpus(100, captions=100, seed=1), 0)[0]
    assert not fit(swapped(corpus(100))[0] + popular).file.policy.rules
    feed, true = swapped(corpus(1500, captions=25), 0.8)
    file = fit(feed).file
    assert not file.policy.rules and in_band(feed, file)[true].mean() > 0.95


def test_captions_in_an_unreadable_language_do_not_make_their_picture_a_repeated_one():
    popular = corpus(100, captions=100, seed=1)
    unread = changed(swapped(with_pictures(corpus(80, seed=2), popular.image_vectors[[0] * 80], "x"), 0)[0], lang="am")
    feed = swapped(corpus(100))[0] + swapped(popular, 0)[0][:20] + unread
    assert fit(feed).file.policy.rules
    assert not fit(feed, parse_policy(f'unreadable = ["am"]\n{BASE.toml}', "base")).file.policy.rules


def test_pictures_as_alike_as_copies_stay_if_their_texts_tell_them_apart():
    source = corpus(200, seed=1)
    similar = unit(corpus(10, seed=2).image_vectors[0] + 0.15 * source.image_vectors)
    assert not fit(swapped(corpus(100))[0] + swapped(with_pictures(source, similar, "shop"), 0)[0]).file.policy.rules


def test_one_text_on_most_pictures_does_not_move_the_band():
    source, rows = corpus(1000), np.arange(1000)
    feed = observed(source, POLICY, rows, np.where(rows % 5, 0, rows))
    passes = in_band(feed, file := fit(feed).file)
    assert passes[::5].mean() > 0.98 and passes[rows % 5 > 0].mean() < 0.03
    assert in_band(mismatches(source, rows, rows[1::5]), file).mean() < 0.03
    assert fit(observed(source, POLICY, rows, rows * 0)).too_few


def test_one_sites_look_alike_pictures_hold_the_band_up():
    site, style = corpus(250, seed=1), corpus(10, seed=2).image_vectors[0]
    site = replace(
        with_pictures(site, unit(site.image_vectors + style), "site"), text_vectors=unit(site.text_vectors + style)
    )
    file = fit(swapped(corpus(1250, blur=5))[0] + swapped(site)[0]).file
    assert in_band(mismatches(site, range(0, 250, 2), range(1, 250, 2)), file).mean() < 0.08
    assert "look alike" in file.toml


def test_an_unreadable_language_is_marked_and_kept_out_of_the_banks():
    english, unread = swapped(corpus(100))[0], swapped(corpus(60, "am", readable=False, seed=1), 0)[0]
    policy = fit(english + unread).file.policy
    assert policy.unreadable == {"am"} and policy.banks == fit(english).file.policy.banks
    assert fit(unread).file.policy == BASE.policy.model_copy(update={"unreadable": {"am"}})


def test_drift_shows_in_the_share_of_decoys_that_pass():
    source, style = corpus(600), corpus(10, seed=2).image_vectors[0]
    file = fit(observed(source, POLICY, range(0, 600, 2), range(0, 600, 2))).file
    (same,) = decoys_passing(observed(source, POLICY, range(1, 600, 2), range(1, 600, 2)), file)
    assert (same.band, same.pictures) == ("en", 300) and same.share == pytest.approx(same.target, abs=0.005)
    moved = replace(
        source, image_vectors=unit(source.image_vectors + style), text_vectors=unit(source.text_vectors + style)
    )
    (drifted,) = decoys_passing(changed(swapped(moved)[0], lang="fr") + swapped(source)[0][:49], file)
    assert drifted.band == "default" and drifted.share > 10 * drifted.target
