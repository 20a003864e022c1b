"""Creates a pipeline's missing topics with the right settings, and checks those that exist."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, murmur2
from confluent_kafka.admin import AdminClient, ClusterMetadata, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MESSAGE_BYTES, RAW_BYTES
from pairsift.schemas.routing.transitions import NEVER_EXPIRING
from pairsift.streams.kafka.admin import ATTEMPT_S, Admin
from pairsift.streams.kafka.cluster import DEFAULT_PREFIX, OUTPUT_TOPICS, TIMEOUT_S, Cluster, Topic
from pairsift.streams.kafka.identity import (
    IRREPLACEABLE,
    TopicIds,
    TopicsLost,
    find_replaced,
    present_ids,
    recorded_ids,
    refuse_loss,
)
from pairsift.streams.kafka.polling import poll_until
from pairsift.streams.kafka.reader import Reader, header_of

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 12
PARTITIONS_HEADER = "partitions"  # Holds the partition count that a keyed record's partition was chosen from.

# Every pipeline has had these from its start. Never add to them: older pipelines would seem to have lost the new one.
ORIGINAL_TOPICS = frozenset(
    map(Topic, ("raw", "scored", "accepted", "recaption", "dropped", "dead", "state", "verdicts", "policy", "blocks"))
)
COMPACTED = (*OUTPUT_TOPICS.values(), Topic.STATE, Topic.EMBEDDINGS)
KEYED = (Topic.SCORED, *COMPACTED, Topic.VERDICTS)
CONTROL_TOPICS = (Topic.POLICY, Topic.BLOCKS, Topic.ASSETS)  # Each has one partition, which every router reads.
MAY_EXPIRE = tuple(topic for route, topic in OUTPUT_TOPICS.items() if route not in NEVER_EXPIRING)
DAY_MS = 86_400_000
SEPARATORS = ".-_"


@dataclass(frozen=True, slots=True)
class TopicSet:
    """A pipeline's topics, after `ensure_topics` has checked them."""

    cluster: Cluster
    cluster_id: str
    partitions: int  # Every keyed topic has this many.
    topic_ids: TopicIds

    @property
    def identity(self) -> str:
        """Tells this pipeline from any other, and from an earlier one whose topics had the same names."""
        return self.topic_ids[Topic.STATE]

    def partition_for(self, id_: str) -> int:
        return murmur2(id_.encode(), self.partitions)


def ensure_topics(
    cluster: Cluster,
    partitions: int | None = None,
    *,
    create: bool = True,
    any_prefix: bool = False,
    recreate: Collection[Topic] = (),
) -> TopicSet:
    """Checks a pipeline's topics, and with `create` makes those that are missing.

    `partitions` counts only for a new pipeline, and `any_prefix` lets it have a prefix that looks like a typo.
    `recreate` names the topics whose loss the operator has accepted. A pipeline from an older release gets the topics
    that were added since, even without `create`.
    """
    admin, metadata = cluster.connect()
    present = _partition_counts(cluster, metadata)
    with Reader(cluster) as reader:
        if len(present) < len(Topic) and any(any(reader.ends(topic)) for topic in present.keys() - {Topic.RAW}):
            present = _partition_counts(cluster, cluster.describe())  # Another process may have just made them all.
            had = {*ORIGINAL_TOPICS, *(recorded_ids(reader) if Topic.POLICY in present else ())}
            deleted = [topic for topic in Topic if topic in had and topic not in present]
            refuse_loss(cluster, [topic for topic in IRREPLACEABLE if topic in deleted and topic not in recreate])
            for topic in deleted if create else ():
                log.warning("%s has been deleted, with all that it held. It starts again empty.", cluster.name(topic))
        if missing := [topic for topic in Topic if topic not in present]:
            required = [topic for topic in missing if topic in ORIGINAL_TOPICS]
            if required and not create:
                raise TopicsLost(
                    f"{cluster.bootstrap_servers} has no topic {cluster.name(required[0])}.",
                    "Check --bootstrap-servers and --topic-prefix, and on a secured cluster the ACLs.",
                )
            if not (present or any_prefix):
                _check_new_prefix(cluster, metadata)
            count = next((present[topic] for topic in KEYED if topic in present), partitions or DEFAULT_PARTITIONS)
            try:
                _create(admin, cluster, missing, count, replicas=min(3, len(metadata.brokers)))
            except PairsiftError as error:
                if required or set(missing) & set(IRREPLACEABLE):
                    raise
                # A crawler's or an analyst's login may not create topics, and their commands need no new one.
                log.warning("%s This release adds it: run `pairsift init` with the right to create topics.", error)
            else:
                present = _await_topics(cluster)
        _check_settings(Admin(cluster, client=admin), cluster, present)
        _check_partitions(cluster, present, reader)
        ids = present_ids(reader)
        refuse_loss(cluster, [topic for topic in find_replaced(ids, reader) if topic not in recreate])
    return TopicSet(cluster, metadata.cluster_id or "", present[Topic.STATE], ids)


def _check_new_prefix(cluster: Cluster, metadata: ClusterMetadata) -> None:
    """Refuses a prefix that differs from a pipeline's, or from the default, only by letter case or its separator."""
    others = {name.removesuffix(Topic.SCORED) for name in metadata.topics if name.endswith(Topic.SCORED)}
    stem = cluster.prefix.lower().rstrip(SEPARATORS)
    meant = [other for other in (DEFAULT_PREFIX, *sorted(others)) if other.lower().rstrip(SEPARATORS) == stem]
    if meant and cluster.prefix != meant[0]:
        raise PairsiftError(
            f"No pipeline has the topic prefix {cluster.prefix!r}, so this would start one with topics such as "
            f"{cluster.name(Topic.RAW)}. Did you mean {meant[0]!r}? If not, create it with `pairsift init` first."
        )


def _await_topics(cluster: Cluster) -> dict[Topic, int]:
    present: dict[Topic, int] = {}

    def all_appeared() -> bool:
        present.update(_partition_counts(cluster, cluster.describe()))
        return len(present) == len(Topic)

    if not poll_until(all_appeared, TIMEOUT_S, interval_s=0.05):
        raise PairsiftError(f"The new topics did not appear within {TIMEOUT_S} s.")
    return present


def _settings(topic: Topic) -> dict[str, str]:
    return {
        "cleanup.policy": "compact" if topic in COMPACTED else "delete",
        "max.message.bytes": str(RAW_BYTES if topic is Topic.RAW else MESSAGE_BYTES),
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "message.timestamp.type": "LogAppendTime",  # A crawler's wrong clock must not age a record.
        # An export that has read `state` must still find the record of a pair that moves meanwhile.
        **({"min.compaction.lag.ms": str(DAY_MS)} if topic is Topic.ACCEPTED else {}),
        # A router's cache that has long been unused must still learn of the ids that were forgotten meanwhile.
        **({"delete.retention.ms": str(365 * DAY_MS)} if topic is Topic.STATE else {}),
    }


def _partition_counts(cluster: Cluster, metadata: ClusterMetadata) -> dict[Topic, int]:
    found = {topic: metadata.topics.get(cluster.name(topic)) for topic in Topic}
    return {topic: len(entry.partitions) for topic, entry in found.items() if entry and entry.partitions}


def _create(admin: AdminClient, cluster: Cluster, topics: list[Topic], partitions: int, replicas: int) -> None:
    durable = {"min.insync.replicas": str(max(1, replicas - 1))}
    requests = [
        NewTopic(
            cluster.name(topic),
            1 if topic in CONTROL_TOPICS else partitions,
            replicas,
            config=_settings(topic) | durable,
        )
        for topic in topics
    ]
    for name, answer in admin.create_topics(requests, request_timeout=TIMEOUT_S).items():
        try:
            answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:  # Another worker was first.
                raise PairsiftError(f"Could not create the topic {name}: {error.args[0].str()}") from error


def retention_ms(cluster: Cluster, topics: Iterable[Topic]) -> dict[Topic, int]:
    """Returns how long each topic keeps a record. -1 means for ever."""
    return {
        topic: int(found["retention.ms"]) for topic, found in _read_settings(Admin(cluster), cluster, topics).items()
    }


def _read_settings(admin: Admin, cluster: Cluster, topics: Iterable[Topic]) -> dict[Topic, dict[str, str]]:
    resources = {topic: ConfigResource(ResourceType.TOPIC, cluster.name(topic)) for topic in topics}

    def request(client: AdminClient) -> dict[Topic, dict[str, str]]:
        """This is retried, since the broker that answers may not have heard of a new topic yet."""
        answers = client.describe_configs(list(resources.values()), request_timeout=ATTEMPT_S)
        return {
            topic: {name: entry.value for name, entry in answers[resource].result().items()}
            for topic, resource in resources.items()
        }

    return admin.ask(request)


def _check_settings(admin: Admin, cluster: Cluster, topics: Iterable[Topic]) -> None:
    problems = []
    for topic, actual in _read_settings(admin, cluster, topics).items():
        wanted = _settings(topic)
        # Other topics may have a retention of the operator's choice: a worker notices what expires unseen.
        exact = ["cleanup.policy", *(["retention.ms", "retention.bytes"] if topic in CONTROL_TOPICS else [])]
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


def _check_partitions(cluster: Cluster, counts: dict[Topic, int], reader: Reader) -> None:
    for topic in CONTROL_TOPICS:
        if counts.get(topic, 1) != 1:
            raise PairsiftError(f"{cluster.name(topic)} must have one partition, to keep its records in order.")
    remedy = "An id's partition must never change: start a new pipeline under another --topic-prefix."
    keyed = {topic: counts[topic] for topic in KEYED if topic in counts}
    if len(set(keyed.values())) > 1:
        listing = ", ".join(f"{cluster.name(topic)} has {count}" for topic, count in keyed.items())
        raise PairsiftError(f"The keyed topics need one partition count, but {listing}. {remedy}")
    for topic in (Topic.STATE, Topic.SCORED):
        records = (reader.first(topic, partition) for partition in range(counts[topic]))
        header = next((header_of(record, PARTITIONS_HEADER) for record in records if record is not None), None)
        if (before := int(header or counts[topic])) != counts[topic]:
            raise PairsiftError(
                f"{cluster.name(topic)} was written with {before} partitions, and now has {counts[topic]}. {remedy}"
            )
