"""Measures how close a picture is to those that a feed repeats with unrelated texts, such as a "no image" sign."""

from collections.abc import Iterable

import numpy as np

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.signals.base import DerivedSignal
from pairsift.models.signals.vectors import Arrays

MANY = 50  # In any feed, a picture with this many different texts has many.
MIN_FITTING = 0.4  # If this share of a picture's texts fit it, then they are its captions.


class RepeatedImage(DerivedSignal):
    """The cosine with the nearest of `pictures`, which calibration finds."""

    name = "repeated_image"

    def __init__(self, pictures: Arrays) -> None:
        self._pictures = pictures["images"].astype(np.float32)

    def derive(self, images: Embeddings, texts: Embeddings) -> Iterable[float]:
        nearest: Embeddings = (images @ self._pictures.T).max(1)
        return nearest
