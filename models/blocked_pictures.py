"""Recognises the copies of blocked pictures, without keeping the pictures, their thumbnails or their embeddings.

A block holds a sketch: on which side of some fixed planes the embedding lies, and the thumbnail. The first part gives
the cosine with any other embedding to within about 0.01 (the estimator is RaBitQ's, arXiv 2405.12497). In the second,
two thumbnails differ in a share of the bits that grows with the angle between them (SimHash).
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
from PIL import Image

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.dedup.match import is_same_picture, min_cosine_for
from pairsift.models.image.thumbnail import is_graphic, pixels_of
from pairsift.models.signals.vectors import STORED
from pairsift.schemas.blocks import FORMS, Match
from pairsift.schemas.records import Vectors

EMBEDDING_PLANES, THUMBNAIL_PLANES = 4096, 1024
FINE_SIDE, COARSE_SIDE = 96, 48  # A graphic's words are in the fine detail, all of which a light crop changes.
SCALE = np.dtype("<f4")
# The largest share of the thumbnail's bits that may differ. One digit may be all that tells a graphic from another.
SAME_GRAPHIC = 0.025
SAME_PHOTO = 0.06
EDITED_PHOTO, EDITED_COSINE = 0.2, 0.92  # With so high a cosine, a photo may have gained a logo or lost its edges.
MIN_COSINE_UNSEEN = 0.99  # This holds where there is no thumbnail to compare.


@cache
def _planes(count: int, width: int) -> Embeddings:
    """Stored sketches depend on these, so they come from a hash: numpy does not promise to keep its generators."""
    return _signs(hashlib.shake_256(b"pairsift planes").digest(count * width // 8)).reshape(count, width)


def _signs(bits: bytes) -> Embeddings:
    return np.unpackbits(np.frombuffer(bits, np.uint8)).astype(np.float32) * 2 - 1


def _thumbnail_bits(thumbnail: bytes, side: int) -> bytes:
    pixels = np.asarray(Image.fromarray(pixels_of(thumbnail)).resize((side, side), Image.Resampling.BILINEAR)).ravel()
    return np.packbits(_planes(THUMBNAIL_PLANES, len(pixels)) @ (pixels - pixels.mean()) > 0).tobytes()


def _difference(sketched: str, thumbnail: bytes, side: int) -> float:
    """Returns the share of the bits in which a thumbnail differs from one that was sketched at the same side."""
    return (int(sketched, 16) ^ int.from_bytes(_thumbnail_bits(thumbnail, side))).bit_count() / THUMBNAIL_PLANES


def image_rows(vectors: Sequence[Vectors]) -> Embeddings:
    return np.stack([np.frombuffer(one.image, STORED) for one in vectors]).astype(np.float32)


def copies_block(image_sha256: str, vectors: Vectors) -> str:
    """Returns the block that matches the copies of a picture."""
    (image,) = image_rows([vectors])
    sides = _planes(EMBEDDING_PLANES, len(image)) @ image
    sketch = np.abs(sides).sum().astype(SCALE).tobytes() + np.packbits(sides > 0).tobytes()
    bits = b"".join(_thumbnail_bits(vectors.thumbnail, side) for side in (FINE_SIDE, COARSE_SIDE) if vectors.thumbnail)
    return f"copies:{image_sha256}:{vectors.fingerprint}:{sketch.hex()}:{bits.hex()}"


class BlockedPictures:
    """The sketches among some blocks. Each holds only for embeddings from the model that it was made with."""

    def __init__(self, blocks: Iterable[str] = (), originals: Mapping[str, Vectors] | None = None) -> None:
        """`originals` has the pictures of some of the blocks. A near-duplicate of such a photo matches too."""
        self._originals = originals or {}
        self._blocks = defaultdict[str, list[re.Match[str]]](list)
        self._directions: dict[str, Embeddings] = {}
        for block in sorted(blocks):
            self.add(block)

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def add(self, block: str) -> None:
        if parts := FORMS[Match.COPY].fullmatch(block):
            self._blocks[parts["model"]].append(parts)

    def matches(self, vectors: Sequence[Vectors]) -> list[str | None]:
        """Returns for each picture the block that it is a copy of, or None."""
        found: list[str | None] = [None] * len(vectors)
        for model in self._blocks.keys() & {one.fingerprint for one in vectors}:
            own = [row for row, one in enumerate(vectors) if one.fingerprint == model]
            cosines = self.cosines(model, image_rows([vectors[row] for row in own]))
            for at, column in np.argwhere(cosines >= min_cosine_for(model)):
                row, block = own[at], self._blocks[model][column]
                if not found[row] and self._is_copy(block, vectors[row], cosines[at, column]):
                    found[row] = block.string
        return found

    def cosines(self, model: str, images: Embeddings) -> Embeddings:
        """Returns the estimated cosines, with a row for each image and a column for each of this model's sketches."""
        width = images.shape[1]
        known = self._directions.setdefault(model, np.zeros((0, width), np.float32))
        if new := [bytes.fromhex(block["embedding"]) for block in self._blocks.get(model, [])[len(known) :]]:
            scaled = [_signs(sketch[SCALE.itemsize :]) / np.frombuffer(sketch, SCALE, 1) for sketch in new]
            known = self._directions[model] = np.vstack([known, np.stack(scaled) @ _planes(EMBEDDING_PLANES, width)])
        return images @ known.T

    def _is_copy(self, block: re.Match[str], picture: Vectors, cosine: float) -> bool:
        if not (block["fine"] and picture.thumbnail):
            return cosine >= MIN_COSINE_UNSEEN
        if is_graphic(pixels_of(picture.thumbnail)):
            return _difference(block["fine"], picture.thumbnail, FINE_SIDE) <= SAME_GRAPHIC
        share, original = (
            _difference(block["coarse"], picture.thumbnail, COARSE_SIDE),
            self._originals.get(block.string),
        )
        if share <= (EDITED_PHOTO if cosine >= EDITED_COSINE else SAME_PHOTO):
            return True
        return original is not None and is_same_picture(original, picture)
