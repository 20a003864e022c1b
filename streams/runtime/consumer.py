"""The consuming half of the transaction loop: group membership, micro-batches and positions."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import BATCH_BYTES
from pairsift.streams.kafka.cluster import TIMEOUT_S, Cluster, Topic
from pairsift.streams.kafka.reader import Reader, offset_of, partition_of

log = logging.getLogger(__name__)

SESSION_TIMEOUT_S = 20
MAX_BATCH_S = 600
LEAVE_S = 2


class Fenced(PairsiftError):
    """The broker has given this consumer's name to another consumer."""


@dataclass(slots=True)
class Batch:
    records: list[Message] = field(default_factory=list)
    positions: dict[int, int] = field(default_factory=dict)  # The next offset of each partition, after this batch.
    group: Any = None
    is_full: bool = False


class BatchConsumer:
    def __init__(
        self,
        cluster: Cluster,
        source: Topic,
        group: str,
        name: str | None,
        skip_expired: bool,
        on_revoke: Callable[[], None],
        fetch_wait_s: float,
        *,
        is_sole: bool = False,
    ) -> None:
        self._source, self._topic = source, cluster.name(source)
        self._skip_expired, self._on_revoke = skip_expired, on_revoke
        self._batch = Batch()
        self._next: dict[int, int] = {}
        self.must_rewind = self.has_joined = False
        self.partitions = frozenset[int]()  # The last assignment, even once it has been revoked.
        self._paused: set[int] = set()
        self._failure: Exception | None = None
        self._reader = Reader(cluster)
        self._all_or_none = self._reader.partitions(source) if is_sole else None
        settings = {
            # An eager assignor: a rebalance takes every partition away, so no batch outlives its generation.
            "partition.assignment.strategy": "range",
            "session.timeout.ms": SESSION_TIMEOUT_S * 1000,
            "heartbeat.interval.ms": 1000,
            "max.poll.interval.ms": MAX_BATCH_S * 1000,
            "fetch.wait.max.ms": round(fetch_wait_s * 1000),
        }
        self._consumer = cluster.consumer(group, settings | ({"group.instance.id": name} if name else {}))
        self._consumer.subscribe([self._topic], on_assign=self._assigned, on_revoke=self._revoked)

    def close(self) -> None:
        # On close alone a named member stays in its group, and its partitions idle until its session times out.
        with suppress(KafkaException):
            self._consumer.unsubscribe()
            deadline = time.monotonic() + LEAVE_S
            while self._consumer.assignment() and time.monotonic() < deadline:
                self._consumer.poll(0.01)
        self._consumer.close()
        self._reader.close()

    def take(self, size: int, timeout_s: float, wait_s: float) -> Batch | None:
        """Waits `timeout_s` for a first record, and then `wait_s` for the batch to fill."""
        if self._paused:  # Partitions that have moved away are resumed too, or they would come back paused.
            self._consumer.resume(self._paused_positions())
            self._paused.clear()
        if self.must_rewind:
            for position in self._committed(self._consumer.assignment()):
                self._consumer.seek(position)
            self.must_rewind = False
        self._batch, batch_bytes = Batch(), 0
        deadline = time.monotonic() + timeout_s
        while len(self._batch.records) < size and batch_bytes < BATCH_BYTES:
            # One message a poll: `consume` can return records from before and after a rebalance together.
            message = self._poll(max(0, deadline - time.monotonic()))
            if message is None:
                break
            if self._add(message):
                batch_bytes += len(message)
                if len(self._batch.records) == 1:
                    deadline = time.monotonic() + wait_s
        self._batch.is_full = len(self._batch.records) == size or batch_bytes >= BATCH_BYTES
        self._batch.group = self._consumer.consumer_group_metadata()
        return self._batch if self._batch.positions else None

    def rewind(self) -> None:
        """Makes the next batch start from what the group has committed."""
        self.must_rewind = True

    def stand_by(self) -> None:
        """Stays in the group, and takes no records, while a batch is in work."""
        self._paused.update(position.partition for position in self._consumer.assignment())
        self._consumer.pause(self._paused_positions())
        try:
            if (message := self._poll(0)) is not None and (error := message.error()):
                self._end_if_fatal(error)
        finally:
            self.must_rewind = True  # That poll may have dropped a record of a partition that it had just been given.

    def _poll(self, timeout_s: float) -> Message | None:
        message = self._consumer.poll(timeout_s)
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        return message

    def _paused_positions(self) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition) for partition in self._paused]

    def _add(self, message: Message) -> bool:
        error = message.error()
        if error is None:
            self._batch.records.append(message)
            self._advance(partition_of(message), offset_of(message) + 1)
        elif error.code() == KafkaError._PARTITION_EOF:
            # This offset is past the commit markers. Unless it is committed, an idle group shows a lag for ever.
            self._advance(partition_of(message), offset_of(message))
        else:  # The rewind that follows also finds out whether records have expired.
            self._end_if_fatal(error)
            raise KafkaException(error)
        return error is None

    def _end_if_fatal(self, error: KafkaError) -> None:
        if error.code() == KafkaError._FATAL or error.fatal():
            message = f"The consumer of {self._topic} has stopped: {error.str()}."
            if "fenced" in error.str():
                raise Fenced(f"{message} Does another worker have the same --worker-name?")
            raise PairsiftError(message)

    def _advance(self, partition: int, offset: int) -> None:
        if offset > self._next.get(partition, offset):
            self._next[partition] = self._batch.positions[partition] = offset

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._all_or_none:  # The broker checks a member's generation, but not which partitions it reads.
            numbers = self._all_or_none if any(at.partition == 0 for at in partitions) else ()
            partitions = [TopicPartition(self._topic, number) for number in numbers]
        self.has_joined, self.partitions = True, frozenset(at.partition for at in partitions)
        try:
            consumer.assign(self._committed(partitions))
            self.must_rewind = False
        except Exception as error:  # Raised through the client, a KafkaException comes out as no exception at all.
            self._failure, self.must_rewind = error, True

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._batch = Batch()
        self._next.clear()
        self._on_revoke()

    def _committed(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        """Returns the offsets to go on from. The broker answers only once earlier owners' transactions have ended."""
        positions = []
        for position in self._consumer.committed(partitions, TIMEOUT_S) if partitions else []:
            if position.error:
                raise KafkaException(position.error)
            number, offset = position.partition, max(position.offset, 0)
            first, end = self._reader.bounds(self._source, number)
            self._next[number] = offset
            if not first <= offset <= end:
                self._report_loss(number, offset, first, end)
                offset, self._next[number] = first, -1
            positions.append(TopicPartition(self._topic, number, offset))
        return positions

    def _report_loss(self, partition: int, offset: int, first: int, end: int) -> None:
        where = f"{self._topic} [{partition}]"
        if offset < first:
            loss = f"Offsets {offset} to {first - 1} of {where} expired before any worker had seen them"
        else:
            loss = f"{where} ends at offset {end}, before this group's position {offset}: the log has been cut"
        if not self._skip_expired:
            raise PairsiftError(f"{loss}. Submit those pairs again if you can, and pass --skip-expired to go on.")
        log.error("%s. Going on from offset %d.", loss, first)
