"""Records sent outside any transaction, so that a killed sender holds up no reader."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Message

from schemas.errors import PairsiftError
from streams.cluster import Cluster
from streams.loop import UNKNOWN_OFFSET, Output, delivered_offset


def send(cluster: Cluster, outputs: Iterable[Output]) -> tuple[int, int]:
    """Sends each as it comes, so a slow source is not held up. Once the brokers have them all, returns how many
    there were, and the offset of the last, which may be UNKNOWN_OFFSET."""
    producer = cluster.plain_producer()
    delivered, offset, failures = 0, UNKNOWN_OFFSET, list[KafkaError]()

    def on_delivery(error: KafkaError | None, message: Message) -> None:
        nonlocal delivered, offset
        if error:
            failures.append(error)
        else:
            delivered, offset = delivered + 1, delivered_offset(message)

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
    return delivered, offset
