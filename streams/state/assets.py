"""The `assets` topic, which holds the numbers that the policy's versions name by hash."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import closing, suppress

from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import MIB
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.records import AssetPart
from pairsift.schemas.wire.codec import ASSET_PART
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.runtime.loop import Output

PART_BYTES = MIB // 2  # Kafka's default limit for a message is 1 MB.


def read_assets(reader: Reader, digests: Set[str]) -> dict[str, bytes]:
    """Returns those of these assets that the topic holds whole. A killed writer may have left a part of one."""
    found, parts = dict[str, bytes](), defaultdict[str, dict[int, bytes]](dict)
    with closing(reader.read(Topic.ASSETS, 0)) as records:
        while len(found) < len(digests) and (record := next(records, None)) is not None:
            if (digest := key_of(record)) in digests and digest not in found:
                with suppress(Unreadable):
                    part = ASSET_PART.decode(record.value())
                    parts[digest][part.index] = part.data
                    if len(parts[digest]) == part.count:
                        data = b"".join(data for _, data in sorted(parts[digest].items()))
                        if asset_digest(data) == digest:
                            found[digest] = data
    return found


def publish_assets(cluster: Cluster, reader: Reader, assets: Mapping[str, bytes]) -> None:
    """Writes those of the assets that the topic does not hold yet."""
    if new := sorted(assets.keys() - read_assets(reader, assets.keys()).keys()):
        send(cluster, (output for digest in new for output in _parts(digest, assets[digest])))


def _parts(digest: str, data: bytes) -> Iterator[Output]:
    starts = range(0, len(data), PART_BYTES)
    for index, start in enumerate(starts):
        part = AssetPart(digest, index, len(starts), data[start : start + PART_BYTES])
        yield Output(Topic.ASSETS, 0, digest, ASSET_PART.encode(part))
