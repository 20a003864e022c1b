import hashlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.schemas.policy.diff import differences
from pairsift.schemas.records import Fault, Pair, Proposal, Reason, Resent, TextFlag, Verdict
from pairsift.schemas.routing.decide import Decision
from pairsift.schemas.routing.transitions import Rules, Superseded
from pairsift.schemas.wire.codec import id_of, raw_pair, reference_id
from tests.support import PHOTO, caption, policy, proposal

STRICT, WIDE, STRICTEST = (Rules(policy(low).policy, 1) for low in (0.3, 0.1, 0.5))
PAIR, CAPTION = proposal("crawled", 0.2), caption("generated", 0.4)
BROKEN = replace(PAIR, measurements=None, fault=Fault(Reason.BROKEN_IMAGE, "cut"))
NEW_MODEL = Rules(STRICT.policy.model_copy(update={"fingerprint": "new"}), 2)


def nudge(known, **changes):
    return Proposal(PAIR.id, PAIR.pair, revision=known.revision, **changes)


def captioned():
    waiting = STRICT.respond(PAIR, None)
    return STRICT.respond(nudge(waiting, caption=CAPTION), waiting)


def test_each_policy_picks_between_the_two_stored_texts():
    verdict, seen = captioned(), []
    for rules in (WIDE, STRICT, STRICTEST, STRICT):
        verdict = rules.respond(nudge(verdict), verdict)
        seen.append((verdict.route, verdict.reason, verdict.text, verdict.original_text, verdict.judged.score))
        assert (verdict.measurements, verdict.caption) == (PAIR.measurements, CAPTION)
    assert seen == [
        ("accept", "in_band", "crawled", None, 0.2),
        ("accept", "in_band", "generated", "crawled", 0.4),
        ("drop", "caption_rejected", "generated", "crawled", 0.4),
        ("accept", "in_band", "generated", "crawled", 0.4),
    ]


def test_a_pair_never_gets_a_second_caption():
    known = captioned()
    assert STRICT.respond(nudge(known, caption=caption("another", 0.45)), known) is None


def test_a_duplicate_of_a_kept_pair_is_only_counted_whatever_the_policy():
    known = WIDE.respond(PAIR, None)
    for again in (PAIR, proposal("crawled", 0.9), BROKEN, proposal("crawled", fingerprint="other")):
        assert STRICT.respond(again, known) == replace(known, duplicates=1)


def test_a_dropped_pair_that_comes_again_is_judged_by_its_stored_score():
    dropping = Rules(policy(0.3, more="recaption_below = 0.0").policy, 1)
    known = dropping.respond(PAIR, None)
    assert dropping.respond(proposal("crawled", 0.31), known) == replace(known, duplicates=1)
    back = WIDE.respond(proposal("crawled", 0.21), known)
    assert (back.route, back.measurements.score, back.duplicates, back.revision) == ("accept", 0.2, 1, 2)


LABELLED = Rules(policy(0.1, more='unreadable = ["zh"]\ndomains.art = {low = 0.3, high = 1.0}').policy, 1)


@pytest.mark.parametrize("wrong", [{"lang": "zh"}, {"domain": "art"}, {"text_flag": TextFlag.FILE_NAME}])
@pytest.mark.parametrize("generated", [None, 0.0, 0.4], ids=["waiting", "dropped", "re-captioned"])
def test_a_corrected_crawl_is_judged_as_a_first_one_would_be(wrong, generated):
    mislabelled = proposal("crawled", 0.2, **wrong)
    known = LABELLED.respond(mislabelled, None)
    if generated is not None:
        known = LABELLED.respond(nudge(known, caption=caption("generated", generated)), known)
    assert LABELLED.respond(mislabelled, known) == replace(known, duplicates=1)
    mended = LABELLED.respond(PAIR, known)
    assert (mended.route, mended.text, mended.measurements) == ("accept", "crawled", PAIR.measurements)
    assert (mended.revision, mended.duplicates, mended.caption) == (known.revision + 1, 1, known.caption)
    assert LABELLED.respond(mislabelled, mended) == replace(mended, duplicates=2)


def test_a_corrected_subject_is_kept_for_a_later_policy():
    known = STRICT.respond(proposal("crawled", 0.2, domain="art"), STRICT.respond(PAIR, None))
    assert (known.route, LABELLED.review(known).route, WIDE.review(known).route) == ("recaption", "recaption", "accept")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"domain": "a.example.com"}, {"domain": "b.example.com"}),
        ({"text_flag": TextFlag.PLACEHOLDER}, {"text_flag": TextFlag.PLACEHOLDER, "lang": "de"}),
    ],
)
def test_a_pair_that_comes_from_many_sites_keeps_its_turn_for_a_caption(first, second):
    known = STRICT.respond(proposal("crawled", 0.2, **first), None)
    assert STRICT.respond(proposal("crawled", 0.2, **second), known) == replace(known, duplicates=1)


def test_a_stored_dead_record_whose_crawler_said_blocked_is_no_takedown():
    stored = replace(WIDE.respond(BROKEN, None), reason=Reason.BLOCKED)
    assert WIDE.review(stored) == Decision("dead", "download_failed", "blocked: cut")
    assert WIDE.respond(PAIR, stored).route == "accept"


def test_only_a_dead_record_is_superseded():
    notice = Proposal(PAIR.id, Pair(), fault=Fault(Reason.SUPERSEDED, "another id"))
    assert WIDE.respond(notice, WIDE.respond(BROKEN, None)) == Superseded()
    for known in (None, WIDE.respond(PAIR, None), replace(WIDE, blocks={PAIR.id}).respond(BROKEN, None)):
        assert WIDE.respond(notice, known) is None


def test_a_reference_that_was_blocked_while_dead_stays_out_once_it_can_be_read():
    reference = Pair(text="crawled", key="1", image_uri="s3://crawl/a.jpg")
    for blocked, again in ((id_of(reference), reference), (reference_id(reference), replace(reference, key="2"))):
        assert replace(WIDE, blocks={blocked}).respond(replace(PAIR, pair=again), None).is_blocked


def test_a_blocked_image_that_is_sent_as_a_bare_file_is_not_kept():
    bare = raw_pair(b"picture")
    rules = replace(WIDE, blocks={hashlib.sha256(b"picture").hexdigest()})
    assert rules.respond(Proposal(id_of(bare), bare, fault=bare.fault), None).is_blocked


def test_a_new_model_must_score_both_texts():
    known = captioned()
    rescored = replace(proposal("crawled", 0.1, fingerprint="new"), counted=True)
    assert NEW_MODEL.review(known) is None
    assert NEW_MODEL.respond(rescored, known) == Resent(True, 0, CAPTION)
    both = replace(rescored, caption=caption("generated", 0.35, fingerprint="new"))
    verdict = NEW_MODEL.respond(both, known)
    assert (verdict.text, verdict.judged.score, verdict.duplicates) == ("generated", 0.35, 0)
    assert NEW_MODEL.respond(both, verdict) is None


@pytest.mark.parametrize("digest", [PAIR.id, PHOTO.sha256])
def test_a_block_holds_under_any_model_and_for_good(digest):
    known = WIDE.respond(PAIR, None)
    blocked = replace(NEW_MODEL, blocks={digest}).respond(nudge(known), known)
    assert (blocked.route, blocked.reason) == ("drop", "blocked")
    assert WIDE.review(blocked) == Decision.of(blocked)
    assert WIDE.respond(PAIR, blocked) == replace(blocked, duplicates=1)


def test_a_block_catches_a_duplicate_and_an_unreadable_record_of_its_image():
    known = WIDE.respond(PAIR, None)
    for again in (PAIR, BROKEN):
        assert replace(WIDE, blocks={PHOTO.sha256}).respond(again, known).reason == "blocked"
    by_bytes = replace(WIDE, blocks={hashlib.sha256(PAIR.pair.image).hexdigest()})
    assert by_bytes.respond(BROKEN, None).reason == "blocked"


def scored_by(rules, note, broken):
    """What a score worker of the live model makes of a record of raw."""
    fingerprint = rules.policy.fingerprint
    fresh = BROKEN if broken else proposal("crawled", 0.2, fingerprint=fingerprint)
    again = None if broken else note.caption and caption(note.caption.text, 0.4, fingerprint=fingerprint)
    return replace(fresh, counted=note.counted, caption=again)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([STRICT, WIDE, STRICTEST, NEW_MODEL]),
            st.sampled_from(["crawl", "old score", "replay", "caption", "rescore"]),
            st.booleans(),
        ),
        max_size=12,
    )
)
def test_no_order_of_events_loops_or_miscounts(events):
    known, arrivals = STRICT.respond(PAIR, None), 1
    for rules, event, broken in events:
        arrivals += event in ("crawl", "old score")
        proposed = {
            "crawl": scored_by(rules, Resent(False, 0), broken),
            "old score": proposal("crawled", fingerprint="oldest"),
            "replay": nudge(known),
            "caption": nudge(known, caption=CAPTION),
            "rescore": scored_by(rules, Resent(True, 0), broken),
        }[event]
        answer = rules.respond(proposed, known)
        for _ in range(2):
            if isinstance(answer, Resent):
                answer = rules.respond(scored_by(rules, answer, broken), known)
        assert not isinstance(answer, Resent)
        if isinstance(answer, Verdict):
            assert answer.revision == known.revision or rules.review(answer) == Decision.of(answer)
            known = answer
        assert known.duplicates == arrivals - 1


def test_the_difference_names_each_changed_setting():
    old = policy(0.3, more='unreadable = ["ar", "zh"]\nrecaption_below = 0.1').policy
    new = policy(0.25, more='unreadable = ["zh"]\n[domains."a\\u001bb"]\nlow = 0.0\nhigh = 0.5').policy
    assert differences(old, new) == [
        "~ default.low: 0.3 -> 0.25",
        "+ domains.'a\\x1bb'.high: 0.5",
        "+ domains.'a\\x1bb'.low: 0.0",
        "- recaption_below: 0.1",
        "- unreadable: 'ar'",
    ]
