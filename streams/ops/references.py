"""Fetches the images of pairs that hold only a reference. An object may have changed or gone since it was scored."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress

from pairsift.models.storage.store import ImageStore
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Pair, Reason, Routed
from pairsift.schemas.wire.codec import PROPOSAL, raw_ids_of
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, offset_of

FETCH_BATCH = 256


def with_images(store: ImageStore, stored: Sequence[Routed]) -> Iterator[Pair | None]:
    """Yields each pair with its image, or None where the image that was scored is no longer there."""
    for routed, pair in zip(stored, store.filled(routed.pair for routed in stored), strict=True):
        if pair.fault and pair.fault.reason is Reason.URI_NOT_ALLOWED:
            raise PairsiftError(f"The image of {routed.verdict.id} is in a store: {pair.fault.detail}.")
        is_same = routed.pair.image or hashlib.sha256(pair.image or b"").hexdigest() == routed.verdict.image_sha256
        yield pair if is_same else None


def renamings(reader: Reader, partition: int, end: float = math.inf) -> Iterator[tuple[str, str]]:
    """Yields the id in `raw` and the final id of each pair whose id a score worker has changed.

    Only this partition of `scored` knows them all, since a duplicate reaches no other topic.
    """
    with closing(reader.read(Topic.SCORED, partition)) as records:
        for record in itertools.takewhile(lambda record: offset_of(record) < end, records):
            with suppress(Unreadable):
                proposal = PROPOSAL.decode(record.value())
                if proposal.pair.image_uri or proposal.pair.fault:
                    yield from ((raw_id, proposal.id) for raw_id in raw_ids_of(proposal.pair) - {proposal.id})


class ReferenceFiller:
    """Passes each pair to a callback with its image's bytes, fetching many images at a time."""

    def __init__(self, store: ImageStore, on_filled: Callable[[Routed], None]) -> None:
        self._store, self._on_filled = store, on_filled
        self._waiting: list[Routed] = []
        self._gone: list[str] = []

    def add(self, routed: Routed) -> None:
        (self._on_filled if routed.pair.image else self._waiting.append)(routed)
        if len(self._waiting) == FETCH_BATCH:
            self.finish()

    def finish(self) -> list[str]:
        """Fetches the images that still wait, and returns the ids of all that could not be fetched."""
        for routed, pair in zip(self._waiting, with_images(self._store, self._waiting), strict=True):
            if pair:
                self._on_filled(Routed(pair, routed.verdict))
            else:
                self._gone.append(routed.verdict.id)
        self._waiting.clear()
        return self._gone
