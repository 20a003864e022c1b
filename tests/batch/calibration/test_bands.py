import io
import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pairsift.batch.calibration import sweep as sweep_module
from pairsift.batch.calibration.calibrate import Aim, Calibration, Finding, calibrate
from pairsift.batch.calibration.labels import with_labels
from pairsift.batch.calibration.observations import Observation, from_proposals
from pairsift.batch.calibration.policy_text import policy_text
from pairsift.batch.calibration.profile import FeedProfile
from pairsift.batch.calibration.sweep import Sweep, Vocabulary, parse_thresholds, write_csv
from pairsift.batch.calibration.sweep_page import render_sweep
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.records import Pair, Proposal
from pairsift.schemas.routing.decide import decide
from pairsift.schemas.words import escape_controls
from tests.synthetic import POLICY, corpus, feed

SENTENCE = "a caption of five words"


def observed(pairs, labelled=False, text=SENTENCE):
    return [Observation(str(n), text, m, not bad if labelled else None) for n, (m, bad) in enumerate(pairs)]


def calibrated(observations, rules=POLICY, **aim):
    profile = FeedProfile(rules)
    for seen in observations:
        profile.add(seen)
    result = calibrate(profile, Aim(**aim))
    text = policy_text(result, rules, "pairsift calibrate 'odd\nname'")
    return parse_policy(text, "made").policy, text, result


def labels(rows, column=None):
    """As read from an input with these columns."""
    m = feed(corpus(10))[0][0]
    read = from_proposals(
        Proposal(str(n), Pair(key="a.jpg", metadata=json.dumps(row)), m) for n, row in enumerate(rows)
    )
    return [seen.match for seen in sorted(with_labels(read, column), key=lambda seen: seen.id)]


def outcome(policy, pairs):
    """Good pairs kept, mismatches accepted, noise among the accepted, and retention."""
    accepted = np.array([decide(m, policy).route == "accept" for m, _ in pairs])
    bad = np.array([bad for _, bad in pairs])
    return accepted[~bad].mean(), accepted[bad].mean(), bad[accepted].mean(), accepted.mean()


@pytest.mark.parametrize(("blur", "let_in", "kept"), [(1, 0.01, 1.0), (3.7, 0.03, 0.9), (5, 0.05, 0.79)])
def test_low_lets_1_percent_of_mismatches_pass_and_loosens_up_to_5_to_keep_nine_tenths(blur, let_in, kept):
    source = corpus(3000, blur=blur)
    policy, text, _ = calibrated(observed(feed(source, 0.4)))
    good, mismatches, _, _ = outcome(policy, feed(source, 0.6, seed=1))
    assert mismatches == pytest.approx(let_in, abs=0.005 + let_in / 3)
    assert good == pytest.approx(kept, abs=0.05)
    assert ("loosened" in text) == (blur > 1)


@pytest.mark.parametrize(
    ("aim", "figure", "slack"),
    [({"mismatch_rate": 0.1}, 1, 0.025), ({"max_noise": 0.05}, 2, 0.02), ({"keep": 0.3}, 3, 0.01)],
)
def test_the_other_aims_are_met(aim, figure, slack):
    pairs = feed(corpus(3000, blur=3), 0.4, junk=0.1)
    policy, _, _ = calibrated(observed(pairs), **aim)
    judged = [pair for pair in pairs if figure == 3 or not pair[0].text_flag]
    assert outcome(policy, judged)[figure] == pytest.approx(*aim.values(), abs=slack)


def test_labels_set_a_precision_which_is_reported_on_held_out_pairs():
    pairs = feed(corpus(3000, blur=4), 0.5)
    policy, text, result = calibrated(observed(pairs, labelled=True))
    held_out = [pair for pair in pairs if int(pair[0].image.sha256, 16) % 2]
    recall, _, noise, _ = outcome(policy, held_out)
    assert result.languages["en"].held_out == pytest.approx((1 - noise, recall))
    assert 1 - noise == pytest.approx(0.9, abs=0.04) and "held-out" in text
    with pytest.raises(PairsiftError, match="too few labels"):
        calibrated(observed(pairs), precision=0.9)


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"match": True}, True),
        ({"Match": " NO "}, False),
        ({"match": "1"}, True),
        ({"match": ""}, None),
        ({"grades": [4, 3, 1]}, True),
        ({"grades": "1; 2; 3"}, False),
        ({}, None),
    ],
)
def test_labels_as_users_write_them(columns, label):
    assert labels([columns, {"match": "yes"}]) == [label, True]


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, None, 0, 1], [True, None, False, True]), ([1, "", 4, 1], [False, None, True, False])],
)
def test_a_named_column_shows_by_its_other_values_what_a_1_means(values, expected):
    assert labels([{"Rating": value, "match": "Arsenal v Leeds"} for value in values], "rating") == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 3], "has ok = '3'. It takes true or false"),
        (["A+"], r"has ok = 'A\+'"),
        ([1, 1], "is 1"),
        ([None], "No pair"),
    ],
)
def test_a_named_column_without_usable_labels_is_an_error(values, message):
    with pytest.raises(PairsiftError, match=message):
        labels([{"ok": value} for value in values], "ok")


def test_no_column_is_taken_as_labels_unasked():
    m, rows = feed(corpus(10))[0][0], [{"match": "Arsenal v Leeds"}, {"grade": 4}, {"grades": "A+"}]
    read = from_proposals(Proposal(str(n), Pair(metadata=json.dumps(row)), m) for n, row in enumerate(rows))
    assert [seen.match for seen in read] == [None] * 3


@pytest.mark.parametrize("columns", [{"match": "maybe"}, {"grades": [7]}])
def test_a_label_that_means_nothing_is_an_error(columns):
    with pytest.raises(PairsiftError, match=r"The pair 'a\.jpg' has"):
        labels([columns])


def test_rare_unreadable_and_noisy_languages_are_told_apart():
    feeds = [
        feed(corpus(500), 0.75),
        feed(corpus(40, "fr")),
        feed(corpus(400, "am", readable=False)),
        feed(corpus(500, "sw"), 1.0),
    ]
    policy, text, _ = calibrated([seen for pairs in feeds for seen in observed(pairs)])
    assert (policy.unreadable, set(policy.languages)) == ({"am"}, {"en", "sw"})
    assert "fall back to the default band: fr (40)" in text and "--model siglip2-b16" in text
    english, swahili = (text.split(f"[languages.{lang}]")[0].split("\n\n")[-1] for lang in ("en", "sw"))
    assert "mostly noise" in english and "cannot tell which" in swahili


def test_a_domain_gets_a_band_and_the_users_rules_stay():
    name = 'x"]\nlow = -1 # \\ 猫'
    rules = parse_policy(
        'fingerprint = "synthetic"\nplaceholders = ["Acme"]\nimage.min_side = 64\ndefault = {low=0, high=1}', "r"
    )
    pairs = [(replace(m, domain=name if n % 2 else f"rare {n}"), bad) for n, (m, bad) in enumerate(feed(corpus(600)))]
    policy, _, _ = calibrated(observed(pairs), rules.policy)
    assert list(policy.languages["en"].domains) == [name]
    assert (policy.placeholders, policy.image.min_side) == ({"acme"}, 64)


@given(st.text())
@example("\x1b[2J\x7f\x85\u202e\\\u2028")
def test_any_domain_name_reads_back_from_the_policy_and_cannot_steer_a_terminal(name):
    finding = Finding(100, [], POLICY.default)
    text = policy_text(Calibration(finding, common_domains={name: finding}), POLICY, "pairsift calibrate")
    assert tomllib.loads(text)["domains"] == {name: {"low": 0.3, "high": 1.0}}
    assert escape_controls(text) == text and "low = 0.300\n" in text


def test_host_names_get_no_bands_and_do_not_crowd_subjects_out():
    def domain(n):
        return f"site{n}.example.com" if n < 600 else "cdn.example.org" if n % 2 else " Medical"

    pairs = [(replace(m, domain=domain(n)), bad) for n, (m, bad) in enumerate(feed(corpus(1000)))]
    assert list(calibrated(observed(pairs))[0].languages["en"].domains) == ["medical"]


BASE = """fingerprint = "synthetic"
unreadable = ["en", "am"]
recaption_below = 0.05
default = {low = 0.2, high = 0.9}
domains.medical = {low = 0.12345, high = 0.5}
domains."shop.example.com" = {low = 0.4, high = 0.6}
languages.en = {low = 0.1, high = 0.2, domains.maps = {low = 0.3, high = 0.7}}
languages.fr = {low = 0.11, high = 0.8, domains.maps = {low = 0.31, high = 0.7}}
languages.all = {low = 0.12, high = 0.8}
"""


def test_what_the_feed_cannot_fit_anew_stays_as_in_the_base_policy_and_other_changes_are_named():
    base = parse_policy(BASE, "base").policy
    english = [(replace(m, domain="medical" if n % 2 else None), bad) for n, (m, bad) in enumerate(feed(corpus(600)))]
    policy, text, _ = calibrated(observed(english) + observed(feed(corpus(40, "fr"))), base)
    assert (policy.domains, policy.recaption_below) == (base.domains, 0.05)
    assert [policy.languages[lang] for lang in ("fr", "all")] == [base.languages[lang] for lang in ("fr", "all")]
    assert policy.band_for("en", "maps") == base.band_for("en", "maps")
    assert policy.band_for("en", "shop.example.com").low == 0.4
    assert policy.languages["en"].high > 0.2 and policy.band_for("en", "medical") != base.domains["medical"]
    assert (
        "In en, a new band beats" in text and "No longer unreadable, as the model reads them in this feed: en" in text
    )
    assert calibrated(observed(feed(corpus(40, "fr"))), base)[0] == base


def test_shipped_bands_give_way_to_the_feeds_default_and_the_file_says_so():
    shipped = load_policy("siglip2-b16").policy
    pairs = [(replace(m, fingerprint=shipped.fingerprint), bad) for m, bad in feed(corpus(300))]
    policy, text, _ = calibrated(observed(pairs), shipped)
    assert list(policy.languages) == ["en"] and "replaces the shipped bands of" in text


def test_high_cuts_off_bare_tags_only_where_they_outscore_captions():
    captions = feed(corpus(2000, blur=2))
    tags = [(replace(m, score=m.score + 0.3), bad) for m, bad in captions[:100]]
    policy, _, _ = calibrated(observed(captions) + observed(tags, text="dog"))
    high = policy.languages["en"].high
    assert np.mean([m.score > high for m, _ in captions]) <= 0.01 < 0.8 < np.mean([m.score > high for m, _ in tags])
    assert calibrated(observed(captions))[0].languages["en"].high > max(m.score for m, _ in captions)


def test_a_sweep_agrees_with_the_truth():
    pairs = feed(corpus(3000, blur=3), 0.4)
    sweep = Sweep(POLICY, with_samples=True)
    for n, (m, _) in enumerate(pairs):
        sweep.add(Observation(str(n), f"word{n}" if n % 2 else f"word{n} <script> {SENTENCE} {SENTENCE}", m))
    points = sweep.points(parse_thresholds("0.1:0.4:0.1"))
    assert [point.threshold for point in points] == [0.1, 0.2, 0.3, 0.4]
    for point in points:
        policy = POLICY.model_copy(update={"default": POLICY.default.model_copy(update={"low": point.threshold})})
        good, _, noise, retention = outcome(policy, pairs)
        assert point.retention == pytest.approx(retention, abs=1e-4)
        assert (point.good_lost, point.accepted_noise) == pytest.approx((1 - good, noise), abs=0.03)
        assert point.vocabulary == pytest.approx(retention, abs=0.01)
        assert point.by_length["1-2"] == pytest.approx(outcome(policy, pairs[1::2])[3], abs=1e-4)
        assert point.by_length["3-7"] is None
    out = io.StringIO()
    write_csv(points, out)
    assert out.getvalue().startswith("lang,threshold,pairs,retention,accepted_noise,good_lost,")
    page = render_sweep(sweep, points, lambda ids: [])
    assert "&lt;script&gt;" in page and "<script" not in page


def test_the_vocabulary_is_sampled_once_it_is_large(monkeypatch):
    monkeypatch.setattr(sweep_module, "MAX_WORDS", 1000)
    vocabulary = Vocabulary()
    for n in range(20_000):
        vocabulary.add(f"word{n}", n % 4)
    assert len(vocabulary.best) <= 1000
    assert np.mean([best == 3 for best in vocabulary.best.values()]) == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("text", ["", "low", "0.3:0.1:0.1", "0:1:0", "25", "0.1234", "nan", "0:1"])
def test_bad_thresholds_are_refused(text):
    with pytest.raises(ValueError):
        parse_thresholds(text)
