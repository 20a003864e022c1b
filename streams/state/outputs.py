"""Helpers for reading the output topics: `accepted`, `recaption`, `dropped` and `dead`."""

from confluent_kafka import Message

from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Route, Routed
from pairsift.schemas.routing.transitions import NEVER_EXPIRING
from pairsift.schemas.wire.codec import ROUTED
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS
from pairsift.streams.kafka.reader import Reader


def decode_routed(record: Message) -> Routed:
    try:
        return ROUTED.decode(record.value())
    except Unreadable as error:
        where = f"{record.topic()} [{record.partition()}] offset {record.offset()}"
        raise PairsiftError(f"{where} is from a newer pairsift than this, or from no router at all: {error}") from error


def has_expired(reader: Reader, route: Route, partition: int) -> bool:
    """Tells whether a retention that the operator may set has removed the start of this partition."""
    return route not in NEVER_EXPIRING and reader.bounds(OUTPUT_TOPICS[route], partition)[0] > 0
