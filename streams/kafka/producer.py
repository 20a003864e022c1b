"""Sends records outside any transaction, so that a killed sender holds up no reader."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Message

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.runtime.loop import Output


def send(cluster: Cluster, outputs: Iterable[Output]) -> int:
    """Sends each output as it comes, waits until the brokers have them all, and returns their number."""
    producer = cluster.plain_producer()
    delivered, failures = 0, list[KafkaError]()

    def on_delivery(error: KafkaError | None, _: Message) -> None:
        nonlocal delivered
        if error:
            failures.append(error)
        else:
            delivered += 1

    try:
        for output in outputs:
            while not failures:
                try:
                    producer.produce(
                        cluster.name(output.topic),
                        key=output.key,
                        value=output.value,
                        partition=output.partition,
                        headers=dict(output.headers),
                        on_delivery=on_delivery,
                    )
                    break
                except BufferError:
                    producer.poll(0.1)
            producer.poll(0)
            if failures:
                break
    finally:
        producer.flush()
    if failures:
        raise PairsiftError(
            f"Kafka took {delivered:,} records, and then failed: {failures[0].str()}. "
            "Run the same command again; what arrives twice is published once."
        )
    return delivered
