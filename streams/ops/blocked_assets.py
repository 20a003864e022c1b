"""Takes blocked pictures out of a policy's assets. A bank holds the embeddings of pairs, and so may other assets."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pairsift.models.blocked_pictures import BlockedPictures, image_rows
from pairsift.models.signals.vectors import arrays_in, asset_of
from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.assets import asset_digest
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Vectors
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.block_search import VECTORS_AT_ONCE
from pairsift.streams.state.assets import read_assets
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

SAME_FILE = 0.99  # One file has a higher cosine than this with itself, whichever batches it was embedded in.


def clean_assets(reader: Reader, live: LivePolicy, pictures: BlockedPictures, taken: Iterable[Vectors]) -> set[str]:
    """Returns the assets of all versions that hold a blocked picture, or the picture of a pair that was taken down.

    If the live version names any, the same policy without those pictures is published as the next version.
    """
    policies = [version.policy for version in live.versions if version.policy]
    models = {digest: policy.fingerprint for policy in policies for digest in policy.asset_digests}
    assets = {digest: arrays_in(data) for digest, data in read_assets(reader, models.keys()).items()}
    images = {digest: arrays["images"].astype(np.float32) for digest, arrays in assets.items() if "images" in arrays}
    hits = {digest: (pictures.cosines(models[digest], rows) >= SAME_FILE).any(1) for digest, rows in images.items()}
    for chunk in chunked(taken if images else (), VECTORS_AT_ONCE):
        for digest, rows in images.items():
            if own := [vectors for vectors in chunk if vectors.fingerprint == models[digest]]:
                hits[digest] |= (rows @ image_rows(own).T).max(1) >= SAME_FILE
    tainted = {digest for digest in hits if hits[digest].any()}
    if (file := live.file) and (named := tainted & file.policy.asset_digests):
        toml, cleaned = file.toml, {}
        for digest in named:
            kept = ~hits[digest]
            if kept.mean() < 0.5 and digest in file.policy.banks.values():
                log.warning("Most of a bank has been taken down, so its bands no longer fit. Run `pairsift calibrate`.")
            # An asset cannot be empty, so one that loses every row keeps a row of zeros.
            data = asset_of(
                **{name: rows[kept] if kept.any() else rows[:1] * 0 for name, rows in assets[digest].items()}
            )
            toml, cleaned[asset_digest(data)] = toml.replace(digest, asset_digest(data)), data
        file = replace(parse_policy(toml, file.name), assets=cleaned)
        if not live.get().fitted_from:
            live.apply(file, automatic=live.is_automatic)
        elif not live.apply_fitted(file):
            raise PairsiftError("The blocks are recorded, but the policy has just changed. Run the same command again.")
    return tainted
