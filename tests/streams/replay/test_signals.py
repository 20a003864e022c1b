"""The margin, rules and stored embeddings, through the router and a replay on a real broker."""

from dataclasses import replace

import pytest

from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import take_down
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import NO_SIGNALS, Proposal, Reason, Route
from pairsift.schemas.wire.codec import ROUTED, VECTORS
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.ops.audit import audit
from pairsift.streams.replay.plan import Case
from pairsift.streams.replay.run import Request, dry_run
from tests.banks import bank_of, banked, embedded, embedded_feed, embeddings
from tests.pipelines import replayed, sifted
from tests.support import apply, caption, compacted, policy, propose, quiet, records, route

FEED = embedded_feed(90)
FIRST, SECOND = bank_of(FEED[:40]), bank_of(FEED[30:])
RULES = """
[rules.risky]
field = "PUnsafe"
max = 0.75
[rules.rewritten_site]
field = "source"
none_of = ["SITE2"]
action = "recaption"
"""


def judged(topic_set):
    """All of each verdict that must not depend on how the pipeline came to its policy."""
    return {
        id_: (v.route, v.reason, v.failed, v.text, v.judged.margin and pytest.approx(v.judged.margin, abs=2e-6))
        for id_, v in compacted(topic_set.cluster, Topic.STATE).items()
    }


def with_captions(topic_set, state_dir):
    proposals = []
    for id_, routed in compacted(topic_set.cluster, Topic.RECAPTION, ROUTED).items():
        made = caption(f"caption of {id_}", image=routed.verdict.measurements.image)
        (image,), (text,) = embeddings(1, int(id_[:6], 16))
        made = replace(made, measurements=embedded(made.measurements, image, text))
        proposals.append(Proposal(id_, routed.pair, revision=routed.verdict.revision, caption=made))
    propose(topic_set, proposals)
    route(topic_set, state_dir, None)
    return topic_set


def test_a_replay_to_another_bank_with_rules_and_back_equals_fresh_runs(broker, tmp_path):
    first, second = policy(0.2), banked(0.08, RULES, default=FIRST, zh=SECOND)
    topic_set = with_captions(sifted(broker, first, FEED, tmp_path), tmp_path)
    before = judged(topic_set)
    predicted = dry_run(topic_set, Request(), second).findings

    apply(topic_set, second)
    found = replayed(topic_set, tmp_path)
    assert found.moved == predicted.moved and found.cases[Case.UPDATED] == len(FEED)
    after = judged(with_captions(topic_set, tmp_path))
    assert after == judged(with_captions(sifted(broker, second, FEED[::-1], tmp_path), tmp_path))
    assert {"risky", "in_band", "caption_rejected"} <= {reason for _, reason, *_ in after.values()}
    assert ("risky", "rewritten_site", "below_band") in {failed for _, _, failed, *_ in after.values()}
    assert all(margin is not None for *_, margin in after.values())
    assert not +replayed(topic_set, tmp_path).cases and not records(topic_set.cluster, Topic.RAW)

    apply(topic_set, first)
    replayed(topic_set, tmp_path)
    assert judged(topic_set) == before
    assert not any(audit(topic_set).anomalies.values())


def test_embeddings_are_stored_once_outside_the_verdict_and_go_with_a_takedown(broker, tmp_path):
    topic_set = with_captions(sifted(broker, banked(0.1, default=FIRST), FEED + FEED, tmp_path), tmp_path)
    stored, state = compacted(topic_set.cluster, Topic.EMBEDDINGS, VECTORS), compacted(topic_set.cluster, Topic.STATE)
    assert all(stored[made.id] == made.measurements.vectors for made in FEED)
    assert len(records(topic_set.cluster, Topic.EMBEDDINGS)) == len(stored)
    assert max(len(record.value()) for record in records(topic_set.cluster, Topic.STATE)) < 800

    captioned = next(id_ for id_, verdict in state.items() if verdict.caption)
    take_down(Pipeline(topic_set), {captioned}, tmp_path, quiet)
    propose(topic_set, FEED)
    route(topic_set, tmp_path, None)
    left = compacted(topic_set.cluster, Topic.EMBEDDINGS, VECTORS)
    assert stored.keys() - left.keys() == {captioned, f"{captioned}/caption"}
    assert compacted(topic_set.cluster, Topic.STATE)[captioned].reason is Reason.BLOCKED


def test_a_pair_without_embeddings_keeps_its_route_until_it_is_scored_again(broker, tmp_path):
    bare = [replace(p, measurements=replace(p.measurements, vectors=None, signals=NO_SIGNALS)) for p in FEED[:20]]
    topic_set = sifted(broker, policy(0.2), bare, tmp_path)
    before = judged(topic_set)
    assert not +replayed(topic_set, tmp_path).cases
    apply(topic_set, file := banked(0.08, default=FIRST))
    assert replayed(topic_set, tmp_path).cases[Case.FOR_SIGNALS] == 20 == len(records(topic_set.cluster, Topic.RAW))
    assert judged(topic_set) == before
    assert replayed(topic_set, tmp_path).cases[Case.UNDER_WAY] == 20

    propose(topic_set, [replace(made, counted=True) for made in FEED[:20]])
    route(topic_set, tmp_path, None)
    assert judged(topic_set) == judged(sifted(broker, file, FEED[:20], tmp_path))
    assert {Route.ACCEPT, Route.RECAPTION} == {route for route, *_ in judged(topic_set).values()}


def test_a_large_bank_is_stored_in_small_parts_and_a_missing_one_is_refused(topic_set):
    file = banked(0.1, default=bank_of(embedded_feed(1200)))
    with pytest.raises(PairsiftError, match="does not hold it"):
        apply(topic_set, replace(file, assets={}))
    apply(topic_set, file)
    apply(topic_set, replace(file, assets={}))
    sizes = [len(record.value()) for record in records(topic_set.cluster, Topic.ASSETS)]
    assert len(sizes) == 3 and max(sizes) < 1_000_000
