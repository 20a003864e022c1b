"""Converts between arrays and the bytes that are stored: a pair's embeddings, and a policy's assets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pairsift.models.clip.embedder import Embeddings
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Vectors

STORED = np.dtype("<f2")

Arrays = Mapping[str, NDArray[Any]]


def pack(fingerprint: str, image: Embeddings, text: Embeddings, thumbnail: bytes = b"", file_size: int = 0) -> Vectors:
    return Vectors(fingerprint, image.astype(STORED).tobytes(), text.astype(STORED).tobytes(), thumbnail, file_size)


def unpack(vectors: Sequence[Vectors]) -> tuple[Embeddings, Embeddings]:
    """Returns the images' embeddings and the texts', each with a row for every pair."""
    images, texts = (
        np.frombuffer(b"".join(rows), STORED).reshape(len(vectors), -1).astype(np.float32)
        for rows in ([one.image for one in vectors], [one.text for one in vectors])
    )
    return images, texts


def asset_of(**arrays: NDArray[Any]) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def arrays_in(asset: bytes) -> Arrays:
    try:
        return safetensors.numpy.load(asset)
    except safetensors.SafetensorError as error:
        raise PairsiftError(f"An asset of the policy is not a safetensors file: {error}") from error
