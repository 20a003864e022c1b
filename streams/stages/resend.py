"""Sends pairs back to `raw` to be scored again. The value stays a plain pair, and a header carries the rest."""

from contextlib import suppress

from confluent_kafka import Message

from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import MIB, limit_fault
from pairsift.schemas.records import Pair, Resent
from pairsift.schemas.wire.codec import PAIR, RESENT
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import header_of, time_of
from pairsift.streams.runtime.loop import ANY_PARTITION, Output

HEADER = "pairsift.resent"
HEADER_BYTES = MIB // 2


def resend(id_: str, pair: Pair, note: Resent, partition: int = ANY_PARTITION) -> Output:
    return Output(Topic.RAW, partition, id_, PAIR.encode(pair), {HEADER: RESENT.encode(note)})


def worth_scoring(pair: Pair) -> Pair | None:
    """Returns the pair if a score worker could read it. This release may decode bytes that an older one could not."""
    if pair.fault:
        try:
            pair = PAIR.decode(pair.fault.data)
        except Unreadable:
            return None
    return pair if (pair.image or pair.image_uri) and not pair.fault and not limit_fault(pair) else None


def note_on(record: Message) -> Resent:
    """Returns what a resent record's header says. A crawler's record has no header, and counts as a new arrival."""
    if (header := header_of(record, HEADER)) and len(header) <= HEADER_BYTES:
        with suppress(Unreadable):
            return RESENT.decode(header)
    return Resent(counted=False, arrived_at=time_of(record))
