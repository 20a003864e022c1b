from dataclasses import replace

import pytest

from cli.pipeline import Pipeline
from cli.takedown import record_blocks
from schemas.codec import APPLIED_POLICY
from schemas.errors import PairsiftError
from schemas.records import AppliedPolicy
from streams import router, topics
from streams.cluster import Cluster, Topic
from streams.identity import IRREPLACEABLE
from streams.live_policy import LivePolicy
from streams.loop import Output
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from streams.sending import send
from streams.topics import ensure_topics
from tests.pipelines import sifted
from tests.support import apply, delete_topics, drain, expire, policy, produce, proposal, propose, records, route


def make_again(cluster, topic):
    """As an operator's tool would, with the right settings."""
    topics._create(cluster.admin(), cluster, [topic], 1, replicas=1)
    topics._await_topics(cluster)


@pytest.mark.parametrize("topic", IRREPLACEABLE)
def test_a_lost_topic_is_refused_whoever_makes_it_again(broker, tmp_path, topic):
    cluster = sifted(broker, policy(0.2), [proposal("a cat")], tmp_path, partitions=1).cluster
    delete_topics(cluster, [topic])
    with pytest.raises(PairsiftError, match=f"has lost {cluster.name(topic)} ") as refusal:
        ensure_topics(cluster)
    assert (f"--recreate {topic}" in str(refusal.value)) == (topic not in ("state", "accepted"))
    assert cluster.name(topic) not in cluster.describe().topics
    make_again(cluster, topic)
    with pytest.raises(PairsiftError, match=f"has lost {cluster.name(topic)} "):
        ensure_topics(cluster, create=False)


@pytest.mark.parametrize("topic", [Topic.BLOCKS, Topic.POLICY])
def test_a_purge_is_a_loss_until_it_is_accepted(broker, tmp_path, topic):
    layout = sifted(broker, policy(0.2), [proposal("a cat")], tmp_path, partitions=1)
    record_blocks(Pipeline(layout), {"0" * 32})
    expire(layout.cluster, topic)
    with pytest.raises(PairsiftError, match=f"has lost {layout.cluster.name(topic)} "):
        ensure_topics(layout.cluster)
    with pytest.raises(PairsiftError, match="while this process ran"):  # A worker that was loading its model.
        route(layout, tmp_path, policy(0.2))
    route(accepted := ensure_topics(layout.cluster, recreate=[topic]), tmp_path, policy(0.2))
    assert ensure_topics(layout.cluster) == accepted


def test_a_topic_that_may_expire_may_also_be_deleted(layout, caplog):
    apply(layout, policy(0.2))
    delete_topics(layout.cluster, [Topic.VERDICTS])
    assert ensure_topics(layout.cluster) == layout and "verdicts has been deleted" in caplog.text


def test_a_pipeline_of_format_version_1_is_sealed_by_its_first_router(cluster, tmp_path):
    layout = ensure_topics(cluster, 1)
    produce(cluster, Topic.POLICY, [(0, None, APPLIED_POLICY.encode(AppliedPolicy(1, policy(0.2).toml)))])
    for _ in range(2):
        route(ensure_topics(cluster), tmp_path, None)
    with Reader(cluster) as reader:
        assert (LivePolicy(cluster, reader).version, reader.end(Topic.POLICY, 0)) == (1, 2)
    delete_topics(layout.cluster, [Topic.BLOCKS])
    make_again(cluster, Topic.BLOCKS)
    with pytest.raises(PairsiftError, match="has lost"):
        ensure_topics(cluster)


def test_a_pipeline_that_was_mirrored_opens(layout):
    apply(layout, policy(0.2))
    mirror = ensure_topics(replace(layout.cluster, prefix=f"mirror-{layout.cluster.prefix}"), 1)
    (record,) = records(layout.cluster, Topic.POLICY)
    send(mirror.cluster, [Output(Topic.POLICY, 0, None, record.value(), dict(record.headers()))])
    assert ensure_topics(mirror.cluster).identity == mirror.identity != layout.identity


def test_a_router_stops_when_its_topics_are_replaced(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(router, "TOPICS_CHECK_S", 0)
    layout = ensure_topics(cluster, 1)
    stage = RouteStage(layout, PolicyWish(policy(0.2)), tmp_path)
    delete_topics(cluster, [Topic.BLOCKS])
    make_again(cluster, Topic.BLOCKS)
    propose(layout, [proposal("a cat")])
    with pytest.raises(PairsiftError, match=r"made again while this process ran: \S+blocks"):
        drain(layout, stage)
    assert not records(cluster, Topic.STATE)


def test_a_prefix_that_only_just_misses_a_pipeline_starts_none(layout):
    servers, prefix = layout.cluster.bootstrap_servers, layout.cluster.prefix
    before = layout.cluster.describe().topics.keys()
    for slip, meant in (("pairsift", "pairsift."), (prefix[:-1], prefix), (f"{prefix[:-1].upper()}-", prefix)):
        with pytest.raises(PairsiftError, match=f"Did you mean '{meant}'"):
            ensure_topics(Cluster(servers, slip))
    assert layout.cluster.describe().topics.keys() == before
    meant_so = ensure_topics(Cluster(servers, prefix[:-1]), 1, any_prefix=True)
    assert ensure_topics(meant_so.cluster) == meant_so
