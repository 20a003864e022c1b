"""Ends a transaction: sends the input's offsets, and commits."""

import queue
import threading
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from pairsift.streams.kafka.cluster import TIMEOUT_S


def commit(producer: Producer, positions: list[TopicPartition], group: Any, timeout_s: float) -> None:
    """Commits. After a `KafkaException` the producer is unusable, and the next one settles the transaction."""
    result = queue.SimpleQueue[Exception | None]()

    def send_offsets() -> None:
        try:
            producer.send_offsets_to_transaction(positions, group, TIMEOUT_S)
            result.put(None)
        except Exception as error:
            result.put(error)

    # If its coordinator dies meanwhile, librdkafka may never return from that call, whatever its timeout.
    threading.Thread(target=send_offsets, name="offsets", daemon=True).start()
    try:
        failure = result.get(timeout=timeout_s)
    except queue.Empty:
        failure = KafkaException(KafkaError(KafkaError._TIMED_OUT, "The coordinator never took the offsets"))
    if failure:
        raise failure
    producer.commit_transaction(TIMEOUT_S)
