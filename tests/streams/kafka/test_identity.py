from dataclasses import replace

import pytest

from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import record_blocks
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import AppliedPolicy
from pairsift.schemas.wire.codec import APPLIED_POLICY
from pairsift.streams.kafka import topics
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.identity import IRREPLACEABLE
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.runtime.loop import Output
from pairsift.streams.stages import route as router
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.live_policy import LivePolicy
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
    topic_set = sifted(broker, policy(0.2), [proposal("a cat")], tmp_path, partitions=1)
    record_blocks(Pipeline(topic_set), {"0" * 32})
    expire(topic_set.cluster, topic)
    with pytest.raises(PairsiftError, match=f"has lost {topic_set.cluster.name(topic)} "):
        ensure_topics(topic_set.cluster)
    with pytest.raises(PairsiftError, match="while this process ran"):  # A worker that was loading its model.
        route(topic_set, tmp_path, policy(0.2))
    route(accepted := ensure_topics(topic_set.cluster, recreate=[topic]), tmp_path, policy(0.2))
    assert ensure_topics(topic_set.cluster) == accepted


def test_a_topic_that_may_expire_may_also_be_deleted(topic_set, caplog):
    apply(topic_set, policy(0.2))
    delete_topics(topic_set.cluster, [Topic.VERDICTS])
    assert ensure_topics(topic_set.cluster) == topic_set and "verdicts has been deleted" in caplog.text


def test_a_pipeline_of_format_version_1_is_sealed_by_its_first_router(cluster, tmp_path):
    topic_set = ensure_topics(cluster, 1)
    produce(cluster, Topic.POLICY, [(0, None, APPLIED_POLICY.encode(AppliedPolicy(1, policy(0.2).toml)))])
    for _ in range(2):
        route(ensure_topics(cluster), tmp_path, None)
    with Reader(cluster) as reader:
        assert (LivePolicy(cluster, reader).version, reader.end(Topic.POLICY, 0)) == (1, 2)
    delete_topics(topic_set.cluster, [Topic.BLOCKS])
    make_again(cluster, Topic.BLOCKS)
    with pytest.raises(PairsiftError, match="has lost"):
        ensure_topics(cluster)


def test_a_pipeline_that_was_mirrored_opens(topic_set):
    apply(topic_set, policy(0.2))
    mirror = ensure_topics(replace(topic_set.cluster, prefix=f"mirror-{topic_set.cluster.prefix}"), 1)
    (record,) = records(topic_set.cluster, Topic.POLICY)
    send(mirror.cluster, [Output(Topic.POLICY, 0, None, record.value(), dict(record.headers()))])
    assert ensure_topics(mirror.cluster).identity == mirror.identity != topic_set.identity


def test_a_router_stops_when_its_topics_are_replaced(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(router, "TOPICS_CHECK_S", 0)
    topic_set = ensure_topics(cluster, 1)
    stage = RouteStage(topic_set, RequestedPolicy(policy(0.2)), tmp_path)
    delete_topics(cluster, [Topic.BLOCKS])
    make_again(cluster, Topic.BLOCKS)
    propose(topic_set, [proposal("a cat")])
    with pytest.raises(PairsiftError, match=r"made again while this process ran: \S+blocks"):
        drain(topic_set, stage)
    assert not records(cluster, Topic.STATE)


def test_a_prefix_that_only_just_misses_a_pipeline_starts_none(topic_set):
    servers, prefix = topic_set.cluster.bootstrap_servers, topic_set.cluster.prefix
    before = topic_set.cluster.describe().topics.keys()
    for slip, meant in (("pairsift", "pairsift."), (prefix[:-1], prefix), (f"{prefix[:-1].upper()}-", prefix)):
        with pytest.raises(PairsiftError, match=f"Did you mean '{meant}'"):
            ensure_topics(Cluster(servers, slip))
    assert topic_set.cluster.describe().topics.keys() == before
    meant_so = ensure_topics(Cluster(servers, prefix[:-1]), 1, any_prefix=True)
    assert ensure_topics(meant_so.cluster) == meant_so
