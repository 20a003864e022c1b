"""Traces a file that an export converted back to the crawled image, so that a complaint about it reaches the pairs."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pairsift.batch.writers.conversion import claimed_original, is_conversion_of
from pairsift.batch.writers.samples import CONVERT_S
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.records import Route
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


def converted_from(topic_set: TopicSet, path: Path) -> str | None:
    """Returns the SHA-256 of the crawled image that an export made this file from, if it did.

    Anybody can write the comment that names the image, and a block cannot be undone. So the comment counts only if
    converting the stored image gives this very file, or if that image is blocked already.
    """
    if not (claimed := claimed_original(path)):
        return None
    with Reader(topic_set.cluster) as reader:
        snapshot = Snapshot(topic_set, reader)
        if claimed in snapshot.blocks():
            return claimed
        original = _stored_image(snapshot, claimed)
    with suppress(Unreadable):
        if original and run_in_subprocess(is_conversion_of, path.read_bytes(), original, limit_s=CONVERT_S):
            return claimed
    log.warning(
        "%s says that an export made it from the image %s, but %s. So that image is not blocked for it. If you know "
        "that it is the same picture, pass that hash to --image.",
        path,
        claimed,
        "converting that image gives another file" if original else "the topics do not hold that image",
    )
    return None


def _stored_image(snapshot: Snapshot, sha256: str) -> bytes | None:
    ids = defaultdict[Route, set[str]](set)
    for verdict in snapshot.verdicts():
        if verdict.image_sha256 == sha256:
            ids[verdict.route].add(verdict.id)
    return next((image for route in ids for _, image in snapshot.images(route, ids[route]) if image), None)
