"""The transaction loop that every worker shares: consume, work, produce, commit offsets."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from pairsift.schemas.errors import PairsiftError, Stopped
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import PARTITIONS_HEADER, TopicSet
from pairsift.streams.monitoring import metrics
from pairsift.streams.monitoring.health import CpuWatch, Heartbeat
from pairsift.streams.runtime.consumer import Batch, BatchConsumer, Fenced
from pairsift.streams.runtime.transaction import commit

log = logging.getLogger(__name__)

MAX_FAILURES = 20  # After this many failures in a row, the cause is taken to be permanent.
FAILURE_RESET_S = 300  # A commit resets that count, and so does this long without work or failure.
MAX_FENCINGS, FENCINGS_S = 3, 300
IDLE_CHECK_S, IDLE_CALL_S = 0.1, 5
ANY_PARTITION = UNKNOWN_OFFSET = -1


@dataclass(frozen=True, slots=True)
class Output:
    topic: Topic
    partition: int
    key: str | None
    value: bytes | None
    headers: Mapping[str, str | bytes] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class BatchResult:
    """What a stage has made of one batch."""

    outputs: Sequence[Output]
    # After the commit, it gets the offset of each output, or UNKNOWN_OFFSET.
    committed: Callable[[list[int]], None] | None = None


def delivered_offset(message: Message) -> int:
    """Returns a record's offset. librdkafka reports none when a retry turns out to have been written already."""
    offset = message.offset()
    return UNKNOWN_OFFSET if offset is None else offset


class NotReady(Exception):
    """The stage has advanced, but needs more time for this batch. The loop polls, and offers it again."""


class Stage:
    """One step of the pipeline, which turns a batch of records into the records to publish."""

    role: str  # Names the consumer group.
    source: Topic
    batch_size: int
    ahead = 0  # How many more batches to start before the oldest is finished, if `start` works in the background.
    # Set this if a batch may take any time. The consumer is paused after so long, which discards what it read ahead.
    pause_after_s: float | None = None
    is_sole = False  # Whether one worker takes all the partitions, while the others stand by.
    heartbeat = Heartbeat()  # The loop sets its own here, so that a long batch can show that it is not stuck.

    def start(self, records: list[Message]) -> Callable[[], BatchResult]:
        """Begins a batch, and returns the function that finishes it.

        The loop calls that function outside any transaction and in the order of the batches, or never. It may raise
        `Stopped` when the worker is to stop.
        """
        raise NotImplementedError

    def idle(self) -> None:
        """The loop calls this now and then while no records come."""

    def reset(self) -> None:
        """The loop calls this when partitions have moved, or a transaction has failed with an unknown result."""

    def close(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class LoopSettings:
    name: str | None = None  # With a name, a restarted worker takes over its earlier partitions at once.
    batch_wait_s: float = 0.1
    skip_expired: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)  # Set once all has been handled.
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)  # By role.
    # A record ends this wait, so it delays only the news that there are no more. Each fetch costs the broker time.
    fetch_wait_s: float = 0.1


class TransactionLoop:
    def __init__(self, topic_set: TopicSet, stage: Stage, settings: LoopSettings) -> None:
        self._topic_set, self._stage, self._settings = topic_set, stage, settings
        self._transactional_id = f"{stage.role}-{settings.name or uuid.uuid4().hex}"
        self._in_flight: deque[tuple[Batch, Callable[[], BatchResult]]] = deque()
        self._producer: Producer | None = None
        self._failures, self._failed_at, self._idled_at = 0, 0.0, time.monotonic()
        self._heartbeat = stage.heartbeat = settings.heartbeats.get(stage.role, Heartbeat())
        self._aborted, self._records = metrics.ABORTED.labels(stage.role), metrics.RECORDS.labels(stage.role)

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight)

    def run(self) -> None:
        fenced_at = deque[float](maxlen=MAX_FENCINGS)
        with closing(self._stage):
            self._producer = self._topic_set.cluster.producer(self._transactional_id)
            while True:
                try:
                    return self._consume()
                except Fenced as error:  # A restarted broker can do that once. A worker of the same name repeats it.
                    fenced_at.append(time.monotonic())
                    if len(fenced_at) == MAX_FENCINGS and fenced_at[-1] - fenced_at[0] < FENCINGS_S:
                        raise
                    log.warning("%s Joining again.", error)
                    self._drop_work()

    def _consume(self) -> None:
        cluster, stage, settings = self._topic_set.cluster, self._stage, self._settings
        consumer = BatchConsumer(
            cluster,
            stage.source,
            stage.role,
            settings.name,
            settings.skip_expired,
            self._drop_work,
            settings.fetch_wait_s,
            is_sole=stage.is_sole,
        )
        with closing(consumer):
            while not (settings.stop.is_set() or settings.done.is_set()):
                self._heartbeat.tick()
                try:
                    self._step(consumer)
                except Stopped:
                    return
                except NotReady:
                    self._heartbeat.beat()
                    consumer.rewind()
                except KafkaException as error:
                    self._recover(error.args[0], consumer)

    def _step(self, consumer: BatchConsumer) -> None:
        """Starts the next batch and finishes the oldest."""
        if consumer.must_rewind:  # It will give those records again.
            self._in_flight.clear()
        timeout_s = 0 if self._in_flight else IDLE_CHECK_S
        batch = consumer.take(self._stage.batch_size, timeout_s, self._settings.batch_wait_s)
        self._heartbeat.has_joined, self._heartbeat.partitions = consumer.has_joined, consumer.partitions
        if batch:
            finish = self._stage.start(batch.records) if batch.records else lambda: BatchResult([])
            self._in_flight.append((batch, finish))
            if batch.is_full and len(self._in_flight) <= self._stage.ahead:
                return
        if self._in_flight:
            self._finish_oldest(consumer)
        elif time.monotonic() > self._idled_at + IDLE_CALL_S:
            self._idled_at = time.monotonic()
            if self._idled_at > self._failed_at + FAILURE_RESET_S:
                self._failures = 0
            self._stage.idle()

    def _finish_oldest(self, consumer: BatchConsumer) -> None:
        (batch, finish), role, started = self._in_flight[0], self._stage.role, time.monotonic()
        pause_after_s = self._stage.pause_after_s if batch.records else None
        outcome = finish() if pause_after_s is None else self._finish_in_thread(finish, consumer, pause_after_s)
        if not self._in_flight:  # The partitions have moved meanwhile.
            return
        self._in_flight.popleft()
        worked = time.monotonic()
        try:
            self._commit(batch, outcome)
        except KafkaException:
            self._aborted.inc()
            raise
        self._heartbeat.beat()
        if batch.records:
            self._records.inc(len(batch.records))
            metrics.BATCH_SIZE.labels(role).observe(len(batch.records))
            metrics.STAGE_TIME.labels(role, "work").observe(worked - started)
            metrics.STAGE_TIME.labels(role, "commit").observe(time.monotonic() - worked)

    def _finish_in_thread(
        self, finish: Callable[[], BatchResult], consumer: BatchConsumer, pause_after_s: float
    ) -> BatchResult:
        with ThreadPoolExecutor(1, self._stage.role) as executor:
            job, cpu, pause_at = executor.submit(finish), CpuWatch(self._heartbeat), time.monotonic() + pause_after_s
            while wait([job], IDLE_CHECK_S).not_done:
                cpu.check()
                if time.monotonic() < pause_at:
                    continue
                try:
                    consumer.stand_by()
                except KafkaException as error:  # Polling must go on. The commit will show whether it mattered.
                    log.warning("Kafka is not ready yet: %s", error.args[0].str())
                except Fenced:
                    raise
                except BaseException:
                    self._settings.stop.set()
                    raise
            return job.result()

    def _commit(self, batch: Batch, outcome: BatchResult) -> None:
        if self._producer is None:
            self._producer = self._topic_set.cluster.producer(self._transactional_id)
        producer, offsets = self._producer, [UNKNOWN_OFFSET] * len(outcome.outputs)

        def note_offset(index: int) -> Callable[[KafkaError | None, Message], None]:
            return lambda error, message: offsets.__setitem__(
                index, UNKNOWN_OFFSET if error else delivered_offset(message)
            )

        producer.begin_transaction()
        for index, output in enumerate(outcome.outputs):
            producer.produce(
                self._topic_set.cluster.name(output.topic),
                key=output.key,
                value=output.value,
                partition=output.partition,
                headers={PARTITIONS_HEADER: str(self._topic_set.partitions), **output.headers},
                on_delivery=note_offset(index),
            )
        # The group metadata dates from when the batch was read, so the broker refuses a worker that has since
        # lost its partitions.
        source = self._topic_set.cluster.name(self._stage.source)
        positions = [TopicPartition(source, partition, offset) for partition, offset in batch.positions.items()]
        commit(producer, positions, batch.group, self._topic_set.cluster.transaction_timeout_s)
        self._failures = 0
        if outcome.committed:
            outcome.committed(offsets)

    def _recover(self, error: KafkaError, consumer: BatchConsumer) -> None:
        self._failures, self._failed_at = self._failures + 1, time.monotonic()
        if self._failures >= MAX_FAILURES:
            raise PairsiftError(f"The {self._stage.role} worker failed {MAX_FAILURES} times in a row: {error.str()}")
        log.warning("The %s worker will do its batch again: %s", self._stage.role, error.str())
        self._drop_work()
        consumer.rewind()
        # A new producer settles the old one's transaction, whatever state a failed commit has left it in.
        self._producer = None
        try:
            self._producer = self._topic_set.cluster.producer(self._transactional_id)
        except KafkaException as again:
            log.warning("Kafka is not ready yet: %s", again.args[0].str())
        time.sleep(min(0.05 * 2**self._failures, 5))

    def _drop_work(self) -> None:
        self._in_flight.clear()
        self._stage.reset()
