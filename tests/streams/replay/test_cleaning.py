"""Text cleaning, through a score worker, the router and a replay on a real broker."""

import uuid

from pairsift.schemas.records import Pair, Route, pair_id
from pairsift.schemas.wire.codec import PAIR, ROUTED
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.audit import audit
from pairsift.streams.replay.plan import Case
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests.pipelines import exported, recaption, replayed
from tests.support import apply, compacted, drain, encoded, photo, policy, produce, records

CAT = encoded(photo())
TEXTS = {
    "A tabby cat with green eyes": "A tabby cat with green eyes",
    "A tabby cat &amp; its whiskers": "A tabby cat & its whiskers",  # CLIP's tokenizer gives these two one score.
    "A%20close-up%20of%20a%20cat's%20face, by jo@example.com": "A close-up of a cat's face, by",
    "<b>A red lorry</b> on a road - Stock Photo": "A red lorry on a road",
    "jo@example.com": "",
    "https://example.com/cat": "https://example.com/cat",
}
CHANGED = sum(text != cleaned for text, cleaned in TEXTS.items())
OFF, ON = policy(0.24), policy(0.24, more="text.clean = true")


def fed(broker, file):
    topic_set = ensure_topics(Cluster(broker, f"t{uuid.uuid4().hex[:8]}."), 1)
    apply(topic_set, file)
    produce(topic_set.cluster, Topic.RAW, [(0, None, PAIR.encode(Pair(CAT, text))) for text in TEXTS])
    return topic_set


def judged(topic_set):
    verdicts = compacted(topic_set.cluster, Topic.STATE).values()
    return {v.id: (v.route, v.reason, v.text, v.original_text, v.uncleaned_text, v.lang) for v in verdicts}


def test_turning_cleaning_on_and_off_equals_fresh_runs_and_scores_only_what_changes(broker, measurer, tmp_path):
    def settled(topic_set):
        drain(topic_set, ScoreStage(topic_set, measurer), RouteStage(topic_set, RequestedPolicy(), tmp_path))
        recaption(topic_set, tmp_path)
        return judged(topic_set)

    before = settled(topic_set := fed(broker, OFF))
    assert {v.own_text for v in compacted(topic_set.cluster, Topic.STATE).values()} == set(TEXTS)

    # These pairs are scored without cleaning, and reach the router only after it has been turned on.
    drain(overtaken := fed(broker, OFF), ScoreStage(overtaken, measurer))
    apply(overtaken, ON)
    apply(topic_set, ON)
    assert +replayed(topic_set, tmp_path).cases == {Case.FOR_SIGNALS: CHANGED}
    assert settled(topic_set) == settled(fresh := fed(broker, ON)) == settled(overtaken)
    assert [len(records(one.cluster, Topic.RAW)) - len(TEXTS) for one in (fresh, overtaken)] == [0, CHANGED]
    assert not +replayed(topic_set, tmp_path).cases

    verdicts = compacted(topic_set.cluster, Topic.STATE)
    assert {v.crawled_text: v.own_text for v in verdicts.values()} == TEXTS
    assert all(v.id == pair_id(CAT, v.crawled_text) for v in verdicts.values())
    assert any(v.recaptioned and v.uncleaned_text for v in verdicts.values())
    whiskers = pair_id(CAT, "A tabby cat &amp; its whiskers")
    assert compacted(topic_set.cluster, Topic.ACCEPTED, ROUTED)[whiskers].verdict.text == "A tabby cat & its whiskers"
    assert verdicts[whiskers].route is Route.ACCEPT and exported(topic_set)[1][whiskers][0] == verdicts[whiskers].text

    apply(topic_set, OFF)
    assert +replayed(topic_set, tmp_path).cases == {Case.FOR_SIGNALS: CHANGED}
    assert settled(topic_set) == before
    assert not any(audit(topic_set).anomalies.values())
