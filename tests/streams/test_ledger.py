import pytest

from schemas.codec import APPLIED_POLICY, BLOCK, PAIR
from schemas.errors import PairsiftError
from schemas.records import AppliedPolicy, Block, Pair
from streams.blocks import BlockList
from streams.cluster import Topic
from streams.ledger import WRITTEN_FOR
from streams.loop import Output
from streams.reading import Reader
from streams.sending import send
from tests.support import apply, compacted, policy, produce, proposal, propose, route

STRAYS = [
    None,
    b"hello",
    PAIR.encode(Pair(b"picture", "for raw")),
    BLOCK.encode(Block("no digest")),
    APPLIED_POLICY.encode(AppliedPolicy(2, "no policy")),
]


def test_stray_records_are_skipped_and_those_after_them_count(layout, tmp_path, caplog):
    kept, blocked = proposal("kept", 0.25), proposal("blocked", 0.25)
    apply(layout, policy(0.3))
    for topic in (Topic.POLICY, Topic.BLOCKS):
        produce(layout.cluster, topic, [(0, None, value) for value in STRAYS])
    apply(layout, policy(0.2))
    with Reader(layout.cluster) as reader:
        (blocks := BlockList(layout.cluster, reader)).add([blocked.id])
    propose(layout, [kept, blocked])
    route(layout, tmp_path, None)
    outcomes = {v.text: (v.reason, v.policy_version) for v in compacted(layout.cluster, Topic.STATE).values()}
    assert outcomes == {"kept": ("in_band", 2), "blocked": ("blocked", 2)} and blocks.digests == {blocked.id}
    assert "policy that pairsift did not write: 5, the first at offset 1" in caplog.text


def test_a_takedown_of_a_newer_release_is_not_skipped(layout):
    send(layout.cluster, [Output(Topic.BLOCKS, 0, None, b"\xc3\x01a schema to come", {WRITTEN_FOR: "blocks"})])
    with Reader(layout.cluster) as reader, pytest.raises(PairsiftError, match="from a newer pairsift"):
        BlockList(layout.cluster, reader)
