from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.records import TextFlag
from pairsift.schemas.routing.decide import decide
from pairsift.schemas.words import phrase
from tests.support import B32, PHOTO, measurements

POLICY = parse_policy(
    f"""
    fingerprint = "{B32.policy.fingerprint}"
    unreadable = ["ara"]
    placeholders = ["ACME stock photo"]
    default = {{ low = 0.2, high = 0.4 }}
    languages.de = {{ low = 0.1, high = 0.3, domains.art = {{ low = 0.0, high = 0.05 }} }}
    domains.Art = {{ low = 0.5, high = 0.6 }}
    """,
    "test",
).policy
BLURRED = replace(PHOTO, sharpness=1.0)


def outcome(m, policy=POLICY):
    decision = decide(m, policy)
    return decision.route, decision.reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"score": 0.3, "text_flag": TextFlag.URL, "lang": "ar"}, "junk_text"),
        ({"score": 0.3, "phrase": phrase("Acme Stock-Photo #12")}, "junk_text"),
        ({"score": 0.3, "lang": "ar"}, "unreadable_language"),
        ({"score": 0.199}, "below_band"),
        ({"score": 0.401}, "above_band"),
    ],
)
def test_a_rejected_pair_is_recaptioned_only_if_its_image_is_worth_it(changes, reason):
    assert outcome(measurements(**changes)) == ("recaption", reason)
    for image in (BLURRED, replace(PHOTO, height=100), replace(PHOTO, width=5000), replace(PHOTO, blankness=0.98)):
        assert outcome(measurements(**changes, image=image)) == ("drop", reason)


@given(st.floats(-1, 1) | st.sampled_from([0.2, 0.4]))
def test_the_band_includes_both_edges_whatever_the_image_quality(score):
    assert (outcome(measurements(score, image=BLURRED)) == ("accept", "in_band")) == (0.2 <= score <= 0.4)


@pytest.mark.parametrize(
    ("image", "reason"),
    [({"width": 1, "height": 1}, "junk_image"), ({"blankness": 1.0}, "junk_image"), ({"height": 27}, "small_image")],
)
def test_an_image_that_is_no_picture_is_dropped_first(image, reason):
    assert outcome(measurements(0.3, text_flag=TextFlag.EMPTY, image=replace(PHOTO, **image))) == ("drop", reason)


@pytest.mark.parametrize(
    ("lang", "domain", "low"),
    [("und", None, 0.2), ("de", None, 0.1), ("de", "food", 0.1), ("en", "ART", 0.5), ("de", "art", 0.0)],
)
def test_the_most_specific_band_holds(lang, domain, low):
    assert POLICY.band_for(lang, domain).low == low


def test_a_score_from_another_model_is_not_judged():
    with pytest.raises(ValueError, match="cannot judge"):
        decide(measurements(fingerprint="other"), POLICY)


@pytest.mark.parametrize(
    ("score", "changes", "route"),
    [
        (0.26, {}, "accept"),
        (0.41, {}, "drop"),
        (0.25, {}, "drop"),
        (0.23, {}, "recaption"),
        (0.23, {"image": PHOTO}, "drop"),
        (0.23, {"lang": "zh"}, "accept"),
        (0.23, {"domain": "medical"}, "accept"),
        (0.31, {"lang": "zh"}, "drop"),
    ],
)
def test_the_classic_recipe(score, changes, route):
    classic = load_policy("classic").policy
    large = {"fingerprint": classic.fingerprint, "image": replace(PHOTO, height=512)}
    assert decide(measurements(score, **large | changes), classic).route == route
