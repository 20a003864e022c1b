"""Sends pairs to the topic `raw`."""

import hashlib
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

from confluent_kafka import TopicPartition

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import BATCH_BYTES
from pairsift.schemas.records import Pair, Reason
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import TIMEOUT_S, Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.runtime.loop import ANY_PARTITION, Output
from pairsift.streams.runtime.transaction import commit

TRANSACTION_PAIRS = 500


def submit(cluster: Cluster, pairs: Iterable[Pair]) -> tuple[int, Counter[Reason]]:
    """Returns how many pairs there were, and how many of them could not be read."""
    faults = Counter[Reason]()

    def output(pair: Pair) -> Output:
        faults.update([pair.fault.reason] if pair.fault else [])
        return Output(Topic.RAW, ANY_PARTITION, None, PAIR.encode(pair))

    return send(cluster, map(output, pairs)), faults


class ResumableSubmit:
    """Sends one fixed sequence of pairs exactly once, however often it is interrupted.

    Each transaction also commits how many pairs have gone and a hash of them all, as a consumer group's offset.
    """

    def __init__(self, cluster: Cluster, pairs: Iterable[Pair]) -> None:
        self._cluster = cluster
        self._records = map(PAIR.encode, pairs)
        self._hash = hashlib.sha256()
        self._producer = cluster.producer("submit")
        self._topic = cluster.name(Topic.RAW)
        with closing(cluster.consumer("submit")) as consumer:
            (checkpoint,) = consumer.committed([TopicPartition(self._topic, 0)], TIMEOUT_S)
            self._group = consumer.consumer_group_metadata()
        if checkpoint.offset < 0:
            with Reader(cluster) as reader:
                if any(reader.first(Topic.RAW, n) is not None for n in reader.partitions(Topic.RAW)):
                    raise PairsiftError(
                        "The cluster no longer has this run's position (see its offsets.retention.minutes). Choose "
                        f"another --out, or get what is done with `pairsift export --topic-prefix {cluster.prefix}`."
                    )
        self.sent: int = max(checkpoint.offset, 0)
        self._sent_hash = checkpoint.metadata or self._hash.hexdigest()

    def skip_sent(self) -> bool:
        """Reads past the pairs that have been sent. Returns False if they are not the same ones."""
        for record in itertools.islice(self._records, self.sent):
            self._hash.update(record)
        return self._hash.hexdigest() == self._sent_hash

    def send_rest(self, stop: threading.Event) -> None:
        while not stop.is_set() and (batch := list(self._next_batch())):
            self._producer.begin_transaction()
            for record in batch:
                self._producer.produce(self._topic, record)
                self._hash.update(record)
            self.sent += len(batch)
            checkpoint = TopicPartition(self._topic, 0, self.sent, self._hash.hexdigest())
            commit(self._producer, [checkpoint], self._group, self._cluster.transaction_timeout_s)

    def _next_batch(self) -> Iterator[bytes]:
        batch_bytes = 0
        for record in itertools.islice(self._records, TRANSACTION_PAIRS):
            yield record
            if (batch_bytes := batch_bytes + len(record)) >= BATCH_BYTES:
                return
