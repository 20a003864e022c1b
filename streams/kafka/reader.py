"""Bounded reads of a partition, outside any consumer group."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Self

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.admin import ATTEMPT_S, Admin
from pairsift.streams.kafka.cluster import TIMEOUT_S, Cluster, Topic

STALL_S = 120


def offset_of(message: Message) -> int:
    offset = message.offset()
    assert offset is not None
    return offset


def partition_of(message: Message) -> int:
    partition = message.partition()
    assert partition is not None
    return partition


def key_of(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")


def time_of(message: Message) -> int:
    """Returns when the broker appended the record, in milliseconds since 1970."""
    return message.timestamp()[1]


def header_of(message: Message, name: str) -> bytes | None:
    value = dict(message.headers() or []).get(name)
    return value if isinstance(value, bytes) else None


class Reader:
    """Reads one partition at a time: finish or drop a read before starting the next."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._admin = Admin(cluster)
        # A fetch that waits at the end of one partition holds up the read of the next.
        self._consumer = cluster.consumer("reader", {"fetch.wait.max.ms": 10})
        self._looked_up: set[Topic] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def partitions(self, topic: Topic) -> range:
        return self._admin.partitions(topic)

    def topic_ids(self, topics: Sequence[Topic]) -> dict[Topic, str]:
        """Returns each topic's random id. Kafka gives it another when it is deleted and made again."""
        names = {topic: self._cluster.name(topic) for topic in topics}

        def request(client: AdminClient) -> dict[Topic, str]:
            answers = client.describe_topics(TopicCollection(list(names.values())), request_timeout=ATTEMPT_S)
            return {topic: str(answers[name].result().topic_id) for topic, name in names.items()}

        return self._admin.ask(request)

    def bounds(self, topic: Topic, partition: int) -> tuple[int, int]:
        """Returns the first offset and the end. The end counts open transactions, so a read up to it waits for them."""
        return self._admin.offset(topic, partition, OffsetSpec.earliest()), self.end(topic, partition)

    def end(self, topic: Topic, partition: int) -> int:
        return self._admin.offset(topic, partition, OffsetSpec.latest())

    def offset_at(self, topic: Topic, partition: int, time_ms: int) -> int:
        """Returns the offset of the first record from that time on, or the end if there is none."""
        end = self.end(topic, partition)
        found = self._admin.offset(topic, partition, OffsetSpec.for_timestamp(max(time_ms, 0)))
        return found if found >= 0 else end

    def ends(self, topic: Topic) -> list[int]:
        return self._admin.ends(topic)

    def read(self, topic: Topic, partition: int, start: int = OFFSET_BEGINNING) -> Generator[Message, None, None]:
        """Yields the committed records from `start` to the partition's present end."""
        first, end = self.bounds(topic, partition)
        if max(start, first) >= end:
            return
        name = self._cluster.name(topic)
        self._consumer.assign([TopicPartition(name, partition, max(start, first))])
        try:
            if topic not in self._looked_up:  # Left alone, the client looks a new topic up only once a second.
                self._consumer.list_topics(name, TIMEOUT_S)
                self._looked_up.add(topic)
            yield from self._poll_to(end, f"{name} [{partition}]")
        finally:
            self._consumer.unassign()

    def first(self, topic: Topic, partition: int, start: int = OFFSET_BEGINNING) -> Message | None:
        with closing(self.read(topic, partition, start)) as messages:
            return next(messages, None)

    def _poll_to(self, end: int, where: str) -> Iterator[Message]:
        deadline = time.monotonic() + STALL_S
        while time.monotonic() < deadline:
            if (message := self._consumer.poll(0.5)) is None:
                continue
            if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            # Commit markers take offsets, so the last record may stand well before the end.
            if offset_of(message) >= end:
                return
            if not error:
                yield message
                deadline = time.monotonic() + STALL_S
        raise PairsiftError(
            f"Reading {where} made no progress for {STALL_S} s: a broker is down, or a transaction open."
        )
