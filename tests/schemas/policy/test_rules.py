import json
from dataclasses import replace

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.diff import differences
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Pair, Proposal, Signals, SignalUpdate, TextFlag
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.wire.codec import VERDICT
from tests.banks import bank_of, banked, embedded_feed
from tests.support import caption, policy, proposal

BANKED = banked(0.05, default=bank_of(embedded_feed(20)))


def with_rules(**rules):
    return parse_policy(policy(0.2).toml + "".join(f"[rules.{n}]\n{r}\n" for n, r in rules.items()), "policy.toml")


def judge(file, made=None, **pair):
    made = made or proposal("a cat")
    return Rules(file.policy, 1).respond(replace(made, pair=replace(made.pair, **pair)), None)


@pytest.mark.parametrize(
    ("rule", "passing", "failing"),
    [
        ("max = 0.5", [0.5, "0.1", " 1e-3 ", None, "", float("nan")], [0.51, "0.9", "high", [0.1], True]),
        ("min = 1\nmissing = 'Fail'", [1, "200", 10**18], [0, None, " "]),
        ("one_of = ['CC0', 4, true]", ["cc0", " CC0", 4.0, "4", True, "TRUE"], ["cc-by", None, 1, False]),
        ("none_of = [1234567890123456789]", [1234567890123456788], [1234567890123456789, "1234567890123456789"]),
        ("none_of = ['NSFW']", ["unlikely", None, 3], ["nsfw"]),
    ],
)
def test_a_rule_judges_a_field_however_its_file_spelled_it(rule, passing, failing):
    file = with_rules(mine=f"field = 'Extra.Value'\n{rule}")
    for layout in (lambda value: {"EXTRA": {"value": value}}, lambda value: {"extra.value ": value}):
        reasons = [judge(file, metadata=json.dumps(layout(value))).reason for value in passing + failing]
        assert reasons == ["in_band"] * len(passing) + ["mine"] * len(failing)


@given(st.text() | st.sampled_from(["[" * 9999, '{"x": "\\ud83d"}', '{"x": 1e999}', '{"x": ' + "9" * 5000 + "}", "[]"]))
def test_any_metadata_gives_a_verdict_that_can_be_stored(metadata):
    verdict = judge(with_rules(mine="field = 'x'\nmax = 1"), metadata=metadata)
    assert VERDICT.decode(VERDICT.encode(verdict)) == verdict


def test_the_reason_is_the_first_rule_that_drops_and_failed_has_them_all():
    rules = {"redo": "field = 'source'\nnone_of = ['shop']\naction = 'recaption'"}
    rules |= {"zebra": "signal = 'side'\nmin = 500", "apple": "signal = 'aspect'\nmax = 1.1"}
    verdict = judge(with_rules(**rules), proposal("x", 0.1, text_flag=TextFlag.URL), source="Shop")
    assert (verdict.route, verdict.reason) == ("drop", "zebra")
    assert verdict.failed == ("zebra", "apple", "junk_text", "redo", "below_band")
    assert judge(with_rules(redo=rules["redo"]), source="shop").route == "recaption"

    old, new = with_rules(**rules).policy, with_rules(**dict(reversed(rules.items()))).policy
    assert old != new and differences(old, new) == [
        "~ the order of the rules: redo, zebra, apple -> apple, zebra, redo"
    ]


RISKY = "field = 'punsafe'\nmax = 0.5"


def crawled(score, punsafe, **changes):
    made = proposal("a cat", score, **changes)
    return replace(made, pair=replace(made.pair, metadata=json.dumps({"punsafe": punsafe})))


def test_a_later_crawl_is_not_accepted_on_the_fields_of_an_earlier_one():
    loose = with_rules(risky=RISKY).policy
    known = Rules(loose.model_copy(update={"recaption_below": -1, "default": policy(0.5).policy.default}), 1).respond(
        crawled(0.3, 0.1), None
    )
    assert known.route == "drop"
    assert Rules(loose, 2).respond(crawled(0.3, 0.9), known) == replace(known, duplicates=1)
    assert Rules(loose, 2).respond(crawled(0.3, 0.2), known).route == "accept"


def test_a_stored_pair_does_not_get_the_fields_of_a_crawl_that_is_not_stored():
    small = "signal = 'side'\nmin = 9999"
    known = Rules(with_rules(small=small).policy, 1).respond(crawled(0.3, 0.9), None)
    later = Rules(with_rules(small=small, risky=RISKY).policy, 2).respond(crawled(0.3, 0.1), known)
    assert later == replace(known, duplicates=1)


def test_a_later_crawl_that_fails_a_rule_leaves_an_accepted_caption_alone():
    rules, first = Rules(with_rules(risky=RISKY).policy, 1), crawled(0.3, 0.1, text_flag=TextFlag.KEYWORDS)
    known = rules.respond(Proposal(first.id, first.pair, revision=1, caption=caption()), rules.respond(first, None))
    assert known.route == "accept" and known.recaptioned
    assert rules.respond(crawled(0.3, 0.9, lang="de"), known) == replace(known, duplicates=1)
    assert not rules.respond(crawled(0.3, 0.2, lang="de"), known).recaptioned


def test_an_update_does_not_forget_embeddings_that_were_stored_meanwhile():
    rules = Rules(policy(0.2).policy, 1)
    known = rules.respond(embedded_feed(1)[0], None)
    assert rules.update(SignalUpdate(known.id, known.revision, Signals()), known).signals.embedded


def test_the_options_of_a_signal_keep_their_letter_case():
    file = parse_policy(f"{policy(0.2).toml}[Signals.Mine]\nOptions = {{ topK = {{ a = 1, A = 2 }} }}", "policy.toml")
    assert file.policy.signals["mine"].options == {"topK": {"a": 1, "A": 2}}


def test_a_blocked_pair_keeps_no_field():
    made = proposal("a cat")
    made = replace(made, pair=Pair(made.pair.image, "a cat", url="https://example.com/cat.jpg"))
    rules = Rules(with_rules(mine="field = 'url'\nmissing = 'fail'").policy, 1)
    known = rules.respond(made, None)
    assert b"example.com" in VERDICT.encode(known)
    assert b"example.com" not in VERDICT.encode(replace(rules, blocks={made.id}).respond(made, known))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"mine": "signal = 'side'"}, "line 6: rules.mine: a rule needs a `min`"),
        ({"mine": "min = 1"}, "either a `signal` or a `field`"),
        ({"mine": "signal = 'side'\nmin = 2\nmax = 1"}, "min .* is over max"),
        ({"mine": "signal = 'side'\nmn = 2"}, "line 8: .*did you mean min"),
        ({"blocked": "signal = 'side'\nmin = 2"}, "built-in reason"),
        ({"'a b'": "signal = 'side'\nmin = 2"}, "letters, digits and underscores"),
        ({"mine": "signal = 'os:system'\nmin = 2"}, "letters, digits and underscores"),
        ({"mine": "signal = 'margin'\nmin = 0.1"}, r"needs \[banks\]"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(rules, message):
    with pytest.raises(PairsiftError, match=message):
        with_rules(**rules)


@pytest.mark.parametrize(
    "save", [str, lambda text: text.replace("\n", "\r\n"), lambda text: tomlkit.dumps(tomlkit.parse(text).unwrap())]
)
def test_a_file_keeps_its_bank_however_it_is_saved_and_may_go_on_after_it(save):
    opened = parse_policy(save(f"{BANKED.text}[rules.mine]\nsignal = 'margin'\nmax = 0.5\n"), "policy.toml")
    assert opened.assets == BANKED.assets and list(opened.policy.rules) == ["mine"] and len(opened.toml) < 500


def test_a_damaged_or_missing_asset_is_named():
    with pytest.raises(PairsiftError, match="changed or cut"):
        parse_policy(BANKED.text[:-50], "policy.toml")
    with pytest.raises(PairsiftError, match="does not hold it"):
        parse_policy(BANKED.toml, "policy.toml").require_assets()
