"""Topics: created with the right settings when missing, and checked when present."""

import time
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, murmur2
from confluent_kafka.admin import AdminClient, ClusterMetadata, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from schemas.errors import PairsiftError
from schemas.limits import MESSAGE_BYTES, RAW_BYTES
from schemas.rules import NEVER_EXPIRING
from streams.admin import ATTEMPT_S, Admin
from streams.cluster import PLACES, TIMEOUT_S, Cluster, Topic
from streams.reading import Reader

DEFAULT_PARTITIONS = 12
PARTITIONS_HEADER = "partitions"  # On every keyed record: the count that its partition was chosen from.

COMPACTED = (*PLACES.values(), Topic.STATE)
KEYED = (Topic.SCORED, *COMPACTED, Topic.VERDICTS)
LEDGERS = (Topic.POLICY, Topic.BLOCKS)  # One partition, kept for ever, and read whole by every router.
MAY_EXPIRE = tuple(topic for route, topic in PLACES.items() if route not in NEVER_EXPIRING)
DAY_MS = 86_400_000


@dataclass(frozen=True, slots=True)
class Layout:
    """A cluster whose topics are in order."""

    cluster: Cluster
    cluster_id: str
    partitions: int  # Of every keyed topic.

    def partition_for(self, id_: str) -> int:
        return murmur2(id_.encode(), self.partitions)


def ensure_topics(cluster: Cluster, partitions: int | None = None, *, create: bool = True) -> Layout:
    """`partitions` counts only for a new pipeline."""
    admin, metadata = cluster.connect()
    present = _partition_counts(cluster, metadata)
    if missing := [topic for topic in Topic if topic not in present]:
        if not create:
            raise PairsiftError(
                f"{cluster.bootstrap_servers} has no topic {cluster.name(missing[0])}. "
                "Check --bootstrap-servers and --topic-prefix, and on a secured cluster the ACLs."
            )
        count = next((present[topic] for topic in KEYED if topic in present), partitions or DEFAULT_PARTITIONS)
        _create(admin, cluster, missing, count, replicas=min(3, len(metadata.brokers)))
        deadline = time.monotonic() + TIMEOUT_S
        while len(present := _partition_counts(cluster, cluster.describe())) < len(Topic):
            if time.monotonic() > deadline:
                raise PairsiftError(f"The new topics did not appear within {TIMEOUT_S} s.")
            time.sleep(0.05)
    _check_settings(Admin(cluster, client=admin), cluster)
    _check_partitions(cluster, present)
    return Layout(cluster, metadata.cluster_id or "", present[Topic.STATE])


def _settings(topic: Topic) -> dict[str, str]:
    return {
        "cleanup.policy": "compact" if topic in COMPACTED else "delete",
        "max.message.bytes": str(RAW_BYTES if topic is Topic.RAW else MESSAGE_BYTES),
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "message.timestamp.type": "LogAppendTime",  # A crawler's wrong clock must not age a record.
        # An export that has read `state` must still find the record of a pair that moves meanwhile.
        **({"min.compaction.lag.ms": str(DAY_MS)} if topic is Topic.ACCEPTED else {}),
    }


def _partition_counts(cluster: Cluster, metadata: ClusterMetadata) -> dict[Topic, int]:
    found = {topic: metadata.topics.get(cluster.name(topic)) for topic in Topic}
    return {topic: len(entry.partitions) for topic, entry in found.items() if entry and entry.partitions}


def _create(admin: AdminClient, cluster: Cluster, topics: list[Topic], partitions: int, replicas: int) -> None:
    durable = {"min.insync.replicas": str(max(1, replicas - 1))}
    requests = [
        NewTopic(
            cluster.name(topic), 1 if topic in LEDGERS else partitions, replicas, config=_settings(topic) | durable
        )
        for topic in topics
    ]
    for name, answer in admin.create_topics(requests, request_timeout=TIMEOUT_S).items():
        try:
            answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:  # Another worker was first.
                raise PairsiftError(f"Could not create the topic {name}: {error.args[0].str()}") from error


def _check_settings(admin: Admin, cluster: Cluster) -> None:
    resources = {topic: ConfigResource(ResourceType.TOPIC, cluster.name(topic)) for topic in Topic}

    def request(client: AdminClient) -> dict[Topic, dict[str, str]]:
        """The broker that answers may not have heard of a new topic yet."""
        answers = client.describe_configs(list(resources.values()), request_timeout=ATTEMPT_S)
        return {
            topic: {name: entry.value for name, entry in answers[resource].result().items()}
            for topic, resource in resources.items()
        }

    problems = []
    for topic, actual in admin.ask(request).items():
        wanted = _settings(topic)
        # Other topics may have a retention of the operator's choice: a worker notices what expires unseen.
        exact = ["cleanup.policy", *(["retention.ms", "retention.bytes"] if topic in LEDGERS else [])]
        if topic in MAY_EXPIRE and "compact" in actual["cleanup.policy"]:
            exact = []
        wrong = [name for name in exact if actual[name] != wanted[name]]
        if int(actual["max.message.bytes"]) < int(wanted["max.message.bytes"]):
            wrong.append("max.message.bytes")
        problems += [f"  {cluster.name(topic)} has {name}={actual[name]}, and needs {wanted[name]}" for name in wrong]
    if problems:
        raise PairsiftError(
            "These topic settings would lose pairs. Change them with kafka-configs:\n" + "\n".join(problems)
        )


def _check_partitions(cluster: Cluster, counts: dict[Topic, int]) -> None:
    for topic in LEDGERS:
        if counts[topic] != 1:
            raise PairsiftError(f"{cluster.name(topic)} must have one partition, to keep its records in order.")
    remedy = "An id's partition must never change: start a new pipeline under another --topic-prefix."
    if len({counts[topic] for topic in KEYED}) > 1:
        listing = ", ".join(f"{cluster.name(topic)} has {counts[topic]}" for topic in KEYED)
        raise PairsiftError(f"The keyed topics need one partition count, but {listing}. {remedy}")
    with Reader(cluster) as reader:
        for topic in (Topic.STATE, Topic.SCORED):
            records = (reader.first(topic, partition) for partition in range(counts[topic]))
            headers = next((dict(record.headers() or []) for record in records if record is not None), {})
            if (before := int(headers.get(PARTITIONS_HEADER) or counts[topic])) != counts[topic]:
                raise PairsiftError(
                    f"{cluster.name(topic)} was written with {before} partitions, and now has {counts[topic]}. {remedy}"
                )
