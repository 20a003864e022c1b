import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import KEYED, ensure_topics
from tests.support import eventually, proposal, propose, route


def grow(cluster, topics, count):
    admin = cluster.admin()
    for answer in admin.create_partitions([NewPartitions(cluster.name(topic), count) for topic in topics]).values():
        answer.result()
    eventually(lambda: len(cluster.describe().topics[cluster.name(topics[-1])].partitions) == count)


def test_new_topics_let_nothing_expire(topic_set):
    admin = topic_set.cluster.admin()
    for topic in Topic:
        (answer,) = admin.describe_configs([ConfigResource("topic", topic_set.cluster.name(topic))]).values()
        settings = {name: entry.value for name, entry in answer.result().items()}
        compacted = topic in ("accepted", "recaption", "dropped", "dead", "state", "embeddings")
        assert (settings["cleanup.policy"], settings["retention.ms"]) == ("compact" if compacted else "delete", "-1")
    assert ensure_topics(topic_set.cluster, 7) == topic_set


def test_a_broker_that_has_not_heard_of_the_new_topics_yet_is_asked_again(cluster, monkeypatch):
    describe = AdminClient.describe_configs

    def lagging(client, resources, **options):
        monkeypatch.undo()
        (refusal,) = describe(client, [ConfigResource("topic", "unheard-of")], **options).values()
        return dict.fromkeys(resources, refusal)

    monkeypatch.setattr(AdminClient, "describe_configs", lagging)
    assert ensure_topics(cluster, 2).partitions == 2 and AdminClient.describe_configs is describe


@pytest.mark.parametrize(
    ("topic", "config", "words"),
    [
        ("accepted", {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact,delete, and needs compact"),
        ("recaption", {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact,delete, and needs compact"),
        ("dropped", {"cleanup.policy": "delete"}, "cleanup.policy=delete, and needs compact"),
        ("blocks", {}, "retention.ms=604800000"),
        ("raw", {"cleanup.policy": "compact"}, "cleanup.policy=compact, and needs delete"),
        ("scored", {"max.message.bytes": "1000000"}, "max.message.bytes=1000000"),
        ("policy", {}, "retention.ms=604800000"),
    ],
)
def test_a_topic_that_would_lose_records_is_refused(cluster, topic, config, words):
    admin = cluster.admin()
    admin.create_topics([NewTopic(cluster.name(topic), 1, config=config)])[cluster.name(topic)].result()
    with pytest.raises(PairsiftError, match=f"{topic} has {words}"):
        ensure_topics(cluster, 1)


def test_a_changed_partition_count_is_refused_on_keyed_topics_only(topic_set, tmp_path):
    propose(topic_set, [proposal("a cat")])
    route(topic_set, tmp_path)
    grow(topic_set.cluster, [Topic.RAW], 5)
    assert ensure_topics(topic_set.cluster) == topic_set
    grow(topic_set.cluster, KEYED[:1], 4)
    with pytest.raises(PairsiftError, match="need one partition count"):
        ensure_topics(topic_set.cluster)
    grow(topic_set.cluster, KEYED[1:], 4)
    with pytest.raises(PairsiftError, match="written with 3 partitions, and now has 4"):
        ensure_topics(topic_set.cluster)
