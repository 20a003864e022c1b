"""Tells whether two images are the same picture: resized, re-encoded, lightly cropped, or with a logo."""

import numpy as np

from pairsift.models.image.thumbnail import look_alike
from pairsift.models.signals.vectors import STORED
from pairsift.schemas.records import Vectors

MIN_COSINE = 0.85  # Under this, the thumbnails are not compared.
MIN_COSINE_UNSEEN = 0.95  # The embeddings must be this close if there is no thumbnail to confirm them.


def is_same_picture(a: Vectors, b: Vectors, min_cosine: float = MIN_COSINE) -> bool:
    """Looks only at `fingerprint`, `image` and `thumbnail`. The answer is the same both ways round."""
    if a.fingerprint != b.fingerprint:
        return False
    cosine = float(np.frombuffer(a.image, STORED).astype(np.float32) @ np.frombuffer(b.image, STORED))
    if a.thumbnail and b.thumbnail:
        return cosine >= min_cosine and look_alike(a.thumbnail, b.thumbnail)
    return cosine >= max(min_cosine, MIN_COSINE_UNSEEN)
