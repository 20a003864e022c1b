"""Reading the topics that hold pairs in their places."""

from confluent_kafka import Message

from schemas.codec import ROUTED
from schemas.errors import PairsiftError, Unreadable
from schemas.records import Route, Routed
from schemas.rules import NEVER_EXPIRING
from streams.cluster import PLACES
from streams.reading import Reader


def decode_placed(record: Message) -> Routed:
    try:
        return ROUTED.decode(record.value())
    except Unreadable as error:
        where = f"{record.topic()} [{record.partition()}] offset {record.offset()}"
        raise PairsiftError(f"{where} is from a newer pairsift than this, or from no router at all: {error}") from error


def has_expired(reader: Reader, route: Route, partition: int) -> bool:
    """Whether a retention that the operator may set has removed the start of this partition."""
    return route not in NEVER_EXPIRING and reader.bounds(PLACES[route], partition)[0] > 0
