"""What measuring needs of a model. Importing this does not import torch."""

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
    cores: int

    def embed_images(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings: ...

    def embed_texts(self, texts: Sequence[str]) -> Embeddings: ...

    def inner(self, rows: Embeddings, others: Embeddings) -> Embeddings:
        """Every row's dot product with every other."""
