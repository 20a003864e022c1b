"""Looks up a pair's present and past verdicts in the topics."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pairsift.schemas.records import Verdict
from pairsift.schemas.wire.codec import id_of, raw_pair
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, key_of, time_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.references import renamings
from pairsift.streams.state.cache import decode_state

log = logging.getLogger(__name__)

ID = re.compile("[0-9a-f]{32}")
MAX_PAIRS = 20  # A crawler's key need not be unique.


@dataclass(slots=True)
class History:
    id: str
    latest: Verdict | None = None  # None while it waits.
    verdicts: list[tuple[int, Verdict]] = field(default_factory=list)  # With their times, as far as retention allows.


def find(topic_set: TopicSet, reader: Reader, name: str) -> list[History]:
    """Returns the history of the pair with this id, or else of the pairs with this key."""
    id_ = name.strip().lower()
    looks_like_id = bool(ID.fullmatch(id_))
    if looks_like_id and (found := _histories(topic_set, reader, [id_]))[0].latest:
        return found
    ids = _ids_by_key(topic_set, reader, name) or _ids_in_raw(reader, name, id_ if looks_like_id else None)
    return _histories(topic_set, reader, ids)


def _ids_by_key(topic_set: TopicSet, reader: Reader, key: str) -> list[str]:
    needle, ids = _bytes(key), dict[str, None]()
    for partition in range(topic_set.partitions):
        for record in reader.read(Topic.STATE, partition):
            if record.value() is None:
                ids.pop(key_of(record), None)
            elif needle in (record.value() or b"") and decode_state(record.value(), partition).key == key:
                ids[key_of(record)] = None
                if len(ids) > MAX_PAIRS:
                    return list(ids)
    return list(ids)


def _ids_in_raw(reader: Reader, key: str, id_: str | None) -> list[str]:
    """Searches `raw`, for a pair that still waits or that first came under another key."""
    log.info("No verdict has that id or key. Looking through raw.")
    needle = _bytes(key)
    for partition in reader.partitions(Topic.RAW):
        for record in reader.read(Topic.RAW, partition):
            if id_ or needle in (record.value() or b""):
                pair = raw_pair(record.value())
                if key in (pair.key, pair.image_uri) or id_of(pair) == id_:
                    return [id_of(pair)] if pair.image else _proposed_as(reader, id_of(pair))
    return []


def _proposed_as(reader: Reader, raw_id: str) -> list[str]:
    """Returns the ids that score workers gave an image reference, or its id in `raw` if they gave it none."""
    partitions = reader.partitions(Topic.SCORED)
    found = {id_ for partition in partitions for own, id_ in renamings(reader, partition) if own == raw_id}
    return sorted(found) or [raw_id]


def _histories(topic_set: TopicSet, reader: Reader, ids: Iterable[str]) -> list[History]:
    found = {id_: History(id_) for id_ in ids}
    for partition in {topic_set.partition_for(id_) for id_ in found}:
        for record in reader.read(Topic.STATE, partition):
            if history := found.get(key_of(record)):
                history.latest = None if record.value() is None else decode_state(record.value(), partition)
        for record in reader.read(Topic.VERDICTS, partition):
            if (history := found.get(key_of(record))) and history.latest:
                verdict = decode_state(record.value(), partition)
                if verdict.revision <= history.latest.revision:
                    history.verdicts.append((time_of(record), verdict))
    return list(found.values())


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogateescape")
