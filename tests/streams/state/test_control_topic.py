import pytest

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import AppliedPolicy, Block, Pair
from pairsift.schemas.wire.codec import APPLIED_POLICY, BLOCK, PAIR
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.runtime.loop import Output
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.control_topic import WRITTEN_FOR
from tests.support import apply, compacted, policy, produce, proposal, propose, route

STRAYS = [
    None,
    b"hello",
    PAIR.encode(Pair(b"picture", "for raw")),
    BLOCK.encode(Block("no digest")),
    APPLIED_POLICY.encode(AppliedPolicy(2, "no policy")),
]


def test_stray_records_are_skipped_and_those_after_them_count(topic_set, tmp_path, caplog):
    kept, blocked = proposal("kept", 0.25), proposal("blocked", 0.25)
    apply(topic_set, policy(0.3))
    for topic in (Topic.POLICY, Topic.BLOCKS):
        produce(topic_set.cluster, topic, [(0, None, value) for value in STRAYS])
    apply(topic_set, policy(0.2))
    with Reader(topic_set.cluster) as reader:
        (blocks := BlockList(topic_set.cluster, reader)).add([blocked.id])
    propose(topic_set, [kept, blocked])
    route(topic_set, tmp_path, None)
    outcomes = {v.text: (v.reason, v.policy_version) for v in compacted(topic_set.cluster, Topic.STATE).values()}
    assert outcomes == {"kept": ("in_band", 2), "blocked": ("blocked", 2)} and blocks.digests == {blocked.id}
    assert "policy that pairsift did not write: 5, the first at offset 1" in caplog.text


def test_a_takedown_of_a_newer_release_is_not_skipped(topic_set):
    send(topic_set.cluster, [Output(Topic.BLOCKS, 0, None, b"\xc3\x01a schema to come", {WRITTEN_FOR: "blocks"})])
    with Reader(topic_set.cluster) as reader, pytest.raises(PairsiftError, match="from a newer pairsift"):
        BlockList(topic_set.cluster, reader)
