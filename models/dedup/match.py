"""Tells whether two images are the same picture: resized, re-encoded, lightly cropped, or with a logo."""

import numpy as np

from pairsift.models.image.thumbnail import look_alike
from pairsift.models.signals.vectors import STORED
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.records import Vectors

# Pictures whose embeddings are further apart are not compared. benchmarks/copies.py measures how close copies are.
MIN_COSINE = 0.85  # It suits SigLIP 2, and holds for any model that is not named below.
MIN_COSINES = {"clip-b32": 0.78, "clip-b32-int8": 0.78, "clip-l14": 0.8}
MIN_COSINE_UNSEEN = 0.95  # The embeddings must be this close if there is no thumbnail to confirm them.


def min_cosine_for(fingerprint: str) -> float:
    shipped = shipped_for(fingerprint)
    return MIN_COSINES.get(str(shipped and shipped.policy.model), MIN_COSINE)


def is_same_picture(a: Vectors, b: Vectors, min_cosine: float | None = None) -> bool:
    """Looks only at `fingerprint`, `image` and `thumbnail`. The answer is the same both ways round."""
    if a.fingerprint != b.fingerprint:
        return False
    min_cosine = min_cosine or min_cosine_for(a.fingerprint)
    cosine = float(np.frombuffer(a.image, STORED).astype(np.float32) @ np.frombuffer(b.image, STORED))
    if a.thumbnail and b.thumbnail:
        return cosine >= min_cosine and look_alike(a.thumbnail, b.thumbnail)
    return cosine >= max(min_cosine, MIN_COSINE_UNSEEN)
