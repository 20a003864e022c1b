"""Stored pairs whose images are in a store. The object there may have changed, or gone, since it was scored."""

import hashlib
from collections.abc import Iterator, Sequence

from models.store import ImageStore
from schemas.errors import PairsiftError
from schemas.records import Pair, Reason, Routed


def with_images(store: ImageStore, placed: Sequence[Routed]) -> Iterator[Pair | None]:
    """None where the image that was scored is no longer there."""
    for routed, pair in zip(placed, store.filled(routed.pair for routed in placed), strict=True):
        if pair.fault and pair.fault.reason is Reason.URI_NOT_ALLOWED:
            raise PairsiftError(f"The image of {routed.verdict.id} is in a store: {pair.fault.detail}.")
        is_same = routed.pair.image or hashlib.sha256(pair.image or b"").hexdigest() == routed.verdict.image_sha256
        yield pair if is_same else None
