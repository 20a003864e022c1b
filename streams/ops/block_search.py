"""Finds the stored pairs that a block of a URL or of copies matches, which their verdicts do not show."""

from collections.abc import Iterable, Iterator, Set

from pairsift.models.blocked_pictures import BlockedPictures
from pairsift.schemas.blocks import Match, of_kind, url_blocks
from pairsift.schemas.chunks import chunked
from pairsift.schemas.records import Vectors
from pairsift.schemas.wire.codec import VECTORS, raw_pair
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.cache import decode_state
from pairsift.streams.state.embeddings import CAPTION_SUFFIX
from pairsift.streams.state.outputs import decode_routed

VECTORS_AT_ONCE = 1000

Implied = dict[str, str]  # The image hashes and ids that must be blocked too, each with the block that led to it.


def search(reader: Reader, blocks: Iterable[str]) -> Implied:
    blocks = set(blocks)
    return dict(copies(reader, BlockedPictures(blocks))) | dict(at_urls(reader, of_kind(Match.URL, blocks)))


def settle(reader: Reader, blocks: BlockList, again: Set[str] = frozenset()) -> Implied:
    """Blocks what the unsearched blocks and those in `again` match. Every router must already know those blocks."""
    waiting = dict(blocks.unsearched)
    blocks.add(implied := search(reader, again | waiting.keys()))
    if waiting:
        blocks.mark_searched(max(waiting.values()))
    return implied


def stored_vectors(reader: Reader, partition: int, ids: Set[str] | None = None) -> Iterator[tuple[str, Vectors]]:
    """Yields the ids and embeddings of all pairs or of some, and also those that have been replaced or removed."""
    for record in reader.read(Topic.EMBEDDINGS, partition):
        id_ = key_of(record)
        if record.value() is not None and not id_.endswith(CAPTION_SUFFIX) and (ids is None or id_ in ids):
            yield id_, VECTORS.decode(record.value())


def copies(reader: Reader, pictures: BlockedPictures) -> Iterator[tuple[str, str]]:
    for partition in reader.partitions(Topic.EMBEDDINGS) if pictures else ():
        found: Implied = {}
        for chunk in chunked(stored_vectors(reader, partition), VECTORS_AT_ONCE):
            matches = pictures.matches([vectors for _, vectors in chunk])
            found |= {id_: block for (id_, _), block in zip(chunk, matches, strict=True) if block}
        for record in reader.read(Topic.STATE, partition) if found else ():
            if (block := found.get(key_of(record))) and record.value() is not None:
                yield decode_state(record.value(), partition).image_sha256 or key_of(record), block


def at_urls(reader: Reader, urls: Set[str]) -> Iterator[tuple[str, str]]:
    if not urls:
        return
    for topic in OUTPUT_TOPICS.values():
        for partition in reader.partitions(topic):
            for routed in (decode_routed(r) for r in reader.read(topic, partition) if r.value() is not None):
                for block in url_blocks(routed.pair) & urls:
                    yield routed.verdict.image_sha256 or routed.pair.bytes_sha256 or routed.verdict.id, block
    # An output topic has only the URL that a pair came with first.
    for partition in reader.partitions(Topic.RAW):
        for pair in (raw_pair(record.value()) for record in reader.read(Topic.RAW, partition)):
            yield from ((digest, block) for block in url_blocks(pair) & urls if (digest := pair.bytes_sha256))
