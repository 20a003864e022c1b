"""The interface that a measurer needs of a model. Importing this module does not import torch."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pairsift.models.image.preprocess import Preprocess

Embeddings = NDArray[np.float32]


class Embedder(Protocol):
    name: str
    fingerprint: str
    preprocess: Preprocess
    batch_size: int
    lanes: int  # How many batches it takes to keep its device busy.
    cores: int  # How many images may be decoded at once.

    def embed_images(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings: ...

    def embed_texts(self, texts: Sequence[str]) -> Embeddings: ...

    def inner(self, rows: Embeddings, others: Embeddings) -> Embeddings:
        """Returns the dot product of each of `rows` with each of `others`."""
