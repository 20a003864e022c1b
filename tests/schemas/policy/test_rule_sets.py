import itertools
import json
from dataclasses import replace

import pytest
import tomlkit

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import SHIPPED, load_policy, parse_policy
from pairsift.schemas.policy.rule_sets import RuleSet, with_rules
from pairsift.schemas.records import Pair
from pairsift.schemas.routing.decide import decide
from pairsift.schemas.routing.needs import Needs
from tests.support import B32, PHOTO, measurements, policy

MATCH, STANDARD, T2I = RuleSet


def test_a_shipped_policy_has_no_rule_until_it_is_given_a_set():
    for file in map(load_policy, SHIPPED):
        assert not file.policy.rules and with_rules(file, MATCH) is file
    standard, t2i = (with_rules(B32, rules).policy.rules for rules in (STANDARD, T2I))
    assert {"small_image", "extreme_aspect", "blurry", "unsafe", "watermark", "placeholder_image"} <= standard.keys()
    assert t2i.keys() - standard.keys() == {"screenshot"}
    assert t2i["watermark"].max < standard["watermark"].max


@pytest.mark.parametrize("before, after", list(itertools.product(RuleSet, repeat=2)))
def test_a_set_replaces_another_also_once_the_policy_was_written_anew(before, after):
    first = with_rules(B32, before)
    rewritten = parse_policy(tomlkit.dumps(first.policy.model_dump(mode="json", exclude_defaults=True)), "calibrated")
    assert with_rules(first, after).policy == with_rules(rewritten, after).policy == with_rules(B32, after).policy


@pytest.mark.parametrize(
    "own",
    [
        '[Rules.Blurry]\nsignal = "sharpness" # mine\nmin = 3\n[Rules.wide]\nsignal = "width"\nmin = 9',
        'rules = {blurry = {signal = "sharpness", min = 3}, wide = {signal = "width", min = 9}} # mine',
        '[rules]\nblurry = {signal = "sharpness", min = 3} # mine\nwide = {signal = "width", min = 9}',
        'rules.blurry = {signal = "sharpness", min = 3}\nrules.wide = {signal = "width", min = 9}',
        '[rules.blurry]\nsignal = "sharpness" # mine\nmin = 3\n[image]\n[rules.wide]\nsignal = "width"\nmin = 9',
    ],
)
def test_a_users_rules_and_comments_stay(own):
    mine = policy(0.2, more=own)
    strict = with_rules(mine, T2I)
    assert strict.policy.rules == with_rules(B32, T2I).policy.rules | mine.policy.rules
    assert strict.toml.count("# mine") == own.count("# mine")
    assert with_rules(strict, MATCH).policy == mine.policy


def test_a_model_with_no_shipped_head_keeps_the_other_rules_and_is_told(caplog):
    rules = with_rules(parse_policy('fingerprint = "f"\nmodel = "mine"\ndefault = {low = 0, high = 1}', "p"), T2I)
    assert "unsafe" in rules.policy.rules and "watermark" not in rules.policy.rules
    assert "watermark is left out, since no head is shipped for mine" in caplog.text


@pytest.mark.parametrize(
    "facts, metadata, reason",
    [
        ({}, {}, "in_band"),
        ({"width": 112, "height": 448, "sharpness": 15.0}, {}, "in_band"),
        ({"width": 48, "height": 36}, {}, "small_image"),
        ({"width": 900, "height": 200}, {}, "extreme_aspect"),
        ({"sharpness": 14.0}, {}, "blurry"),
        ({}, {"original_width": 100, "original_height": "75"}, "small_image"),
        ({"width": 256, "height": 256}, {"original_width": 1500, "original_height": 300}, "extreme_aspect"),
        ({"width": 64, "height": 64}, {"original_width": 900, "original_height": 900}, "small_image"),
        ({}, {"original_width": 0, "original_height": None}, "in_band"),
        ({}, {"original_width": "wide", "original_height": 20}, "in_band"),
    ],
)
def test_an_accepted_picture_is_as_good_as_a_recaptioned_one_before_any_resizing(facts, metadata, reason):
    standard = with_rules(B32, STANDARD).policy
    m = Needs(standard).with_fields(measurements(image=replace(PHOTO, **facts)), Pair(metadata=json.dumps(metadata)))
    decision = decide(m, standard)
    assert (decision.route, decision.reason) == ("accept" if reason == "in_band" else "drop", reason)


@pytest.mark.parametrize(
    "rule, message",
    [
        ('{like = "a", head = "b", max = 1}', "only one of"),
        ('{like = "a", signal = "side", max = 1}', "only one of"),
        ('{lik = "a", max = 1}', "did you mean like"),
        ('{like = "a"}', "needs a `min`"),
    ],
)
def test_a_faulty_shorthand_is_refused(rule, message):
    with pytest.raises(PairsiftError, match=message):
        policy(0.2, more=f"rules.mine = {rule}")
