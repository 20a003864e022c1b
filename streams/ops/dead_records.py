"""Finds the dead records that a takedown covers. Their verdicts have no image hash, so it reads the topic `dead`."""

from collections.abc import Iterable, Iterator, Set

from pairsift.schemas.records import Routed, id_from
from pairsift.schemas.wire.codec import id_of, reference_id
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.stages.resend import worth_scoring
from pairsift.streams.state.outputs import decode_routed


def dead_with_ids(topic_set: TopicSet, reader: Reader, ids: Set[str]) -> Iterator[Routed]:
    for partition in {topic_set.partition_for(id_) for id_ in ids}:
        for record in reader.read(Topic.DEAD, partition):
            if key_of(record) in ids and record.value() is not None:
                yield decode_routed(record)


def later_ids(dead: Iterable[Routed]) -> set[str]:
    """Returns the ids that these records would get if a retry could read them. Those must be blocked too."""
    pairs = filter(None, (worth_scoring(routed.pair) for routed in dead))
    return {id_of(pair) if pair.image else reference_id(pair) for pair in pairs}


def dead_with_images(topic_set: TopicSet, reader: Reader, hashes: Set[str]) -> dict[str, str]:
    """Returns the ids of the dead records that have one of these images, each with its image's hash."""
    found: dict[str, str] = {}
    for partition in range(topic_set.partitions if hashes else 0):
        for record in reader.read(Topic.DEAD, partition):
            found.pop(key_of(record), None)  # It has moved on, or this is its newer record.
            if record.value() is not None and (digest := _image_among(decode_routed(record), hashes)):
                found[key_of(record)] = digest
    return found


def _image_among(routed: Routed, hashes: Set[str]) -> str | None:
    pair, id_ = routed.pair, routed.verdict.id
    if own := pair.bytes_sha256:
        return own if own in hashes else None
    if pair.image_uri and id_ != id_of(pair):  # The store had the image, so the id was made from it.
        return next((digest for digest in hashes if id_from(digest, pair.text) == id_), None)
    return None
