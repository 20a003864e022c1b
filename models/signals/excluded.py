"""Finds the pictures that must stay out of a set, such as those of a benchmark, and their copies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.dedup.match import is_same_picture, min_cosine_for
from pairsift.models.signals.base import DerivedSignal
from pairsift.models.signals.vectors import STORED, Arrays, asset_of
from pairsift.schemas.records import Vectors

COMPARED = 8  # A benchmark may have hundreds of pictures of one subject, so only the nearest are compared by pixels.


class Excluded(DerivedSignal):
    """It is 1 for a near-duplicate of one of `pictures`, and 0 for any other image."""

    name = "excluded"

    def __init__(self, pictures: Arrays) -> None:
        self._pictures, self._images = pictures, pictures["embeddings"].astype(np.float32)

    def derive_with(self, vectors: Sequence[Vectors], images: Embeddings, texts: Embeddings) -> Iterable[float]:
        for own, cosines in zip(vectors, images @ self._images.T, strict=True):
            near = np.flatnonzero(cosines >= min_cosine_for(own.fingerprint))
            nearest = near[np.argsort(-cosines[near])[:COMPARED]]
            yield any(is_same_picture(own, _picture(self._pictures, row, own.fingerprint)) for row in nearest)


def pictures_asset(pictures: Mapping[bytes, Vectors]) -> bytes:
    """Packs the pictures, which are keyed by their files' SHA-256."""
    hashes = sorted(pictures)
    return asset_of(
        hashes=np.frombuffer(b"".join(hashes), np.uint8).reshape(len(hashes), -1),
        embeddings=np.stack([np.frombuffer(pictures[digest].image, STORED) for digest in hashes]),
        thumbnails=np.frombuffer(b"".join(pictures[digest].thumbnail for digest in hashes), np.uint8),
        starts=np.cumsum([0, *(len(pictures[digest].thumbnail) for digest in hashes)]),
    )


def pictures_in(arrays: Arrays, fingerprint: str) -> Iterator[tuple[bytes, Vectors]]:
    return ((digest.tobytes(), _picture(arrays, row, fingerprint)) for row, digest in enumerate(arrays["hashes"]))


def _picture(arrays: Arrays, row: int, fingerprint: str) -> Vectors:
    thumbnail = arrays["thumbnails"][arrays["starts"][row] : arrays["starts"][row + 1]]
    return Vectors(fingerprint, arrays["embeddings"][row].tobytes(), b"", thumbnail.tobytes())
