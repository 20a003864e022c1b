"""The images of dead records. Their verdicts have no image hash, so the topic `dead` has to be read."""

import hashlib
from collections.abc import Set

from schemas.records import Routed, id_from
from streams.cluster import Topic
from streams.places import decode_placed
from streams.reading import Reader, key_of
from streams.topics import Layout


def dead_with_images(layout: Layout, reader: Reader, hashes: Set[str]) -> dict[str, str]:
    """The ids of the dead records that have one of these images, each with its image's hash."""
    found: dict[str, str] = {}
    for partition in range(layout.partitions if hashes else 0):
        for record in reader.read(Topic.DEAD, partition):
            found.pop(key_of(record), None)  # It has moved on, or this is its newer record.
            if record.value() is not None and (digest := _image_among(decode_placed(record), hashes)):
                found[key_of(record)] = digest
    return found


def dead_image(layout: Layout, reader: Reader, id_: str) -> str | None:
    """The hash of one dead record's image, if it has the bytes."""
    for record in reader.read(Topic.DEAD, layout.partition_for(id_)):
        if key_of(record) == id_ and record.value() is not None and (image := decode_placed(record).pair.image):
            return hashlib.sha256(image).hexdigest()
    return None


def _image_among(routed: Routed, hashes: Set[str]) -> str | None:
    pair = routed.pair
    if pair.image_uri and not pair.image:  # If the store had the image, the id was made from it.
        return next((digest for digest in hashes if id_from(digest, pair.text) == routed.verdict.id), None)
    # A crawler may also have sent the bare file in place of a record.
    own = (hashlib.sha256(data).hexdigest() for data in (pair.image, pair.fault and pair.fault.data) if data)
    return next((digest for digest in own if digest in hashes), None)
