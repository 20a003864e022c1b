"""A scorer that costs next to nothing, and pairs for it: for volume, and to time all but the model.

`python -m benchmarks.cheap ARGUMENTS` is the pairsift command, with `--model cheap` meaning this scorer.
"""

import io
import os
import random
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pairsift.cli.main import main as pairsift
from pairsift.jobs.model_choice import LazyScorer
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.image.preprocess import Preprocess
from pairsift.schemas.policy.file import PolicyFile, parse_policy

NAME = "cheap"
VECTORS = 4096


class CheapScorer:
    """A text scores between 0 and 0.4, by its checksum, and a little more or less with each image."""

    name = fingerprint = NAME
    batch_size, lanes, cores = 64, 1, len(os.sched_getaffinity(0))

    def __init__(self, side: int = 16, width: int = 16) -> None:
        self.preprocess = Preprocess(side, "squash", "bicubic", (0.5,) * 3, (0.5,) * 3)
        vectors = np.random.default_rng(0).normal(size=(VECTORS, width)).astype(np.float32)
        vectors[:, 0] = 0
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_images(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings:
        vectors = 0.8 * self._vectors[[zlib.crc32(image[len(image) // 2]) % VECTORS for image in pixels]]
        vectors[:, 0] = 0.6
        return vectors

    def embed_texts(self, texts: Sequence[str]) -> Embeddings:
        codes = np.array([zlib.crc32(text.encode()) for text in texts], np.int64)
        vectors = 0.01 * self._vectors[codes % VECTORS]
        vectors[:, 0] = codes % 400 / 600
        return vectors

    def inner(self, rows: Embeddings, others: Embeddings) -> Embeddings:
        return rows @ others.T


def band(low: float, fingerprint: str = NAME) -> PolicyFile:
    """Of the cheap scorer's pairs, one in fifty is re-captioned."""
    toml = f'fingerprint = "{fingerprint}"\nrecaption_below = 0.008\n[default]\nlow = {low}\nhigh = 1.0\n'
    return parse_policy(f"{toml}[recaption]\nmin_side = 32\n", "policy.toml")


def picture(seed: int, side: int = 32) -> bytes:
    out = io.BytesIO()
    Image.frombytes("L", (side, side), random.Random(seed).randbytes(side * side)).save(out, "JPEG", quality=20)
    return out.getvalue()


def caption(number: int) -> str:
    """With a word that no other has, as a crawl's vocabulary never stops growing."""
    name = "".join("bcdfgklmnp"[int(digit)] + "a" for digit in str(number))
    return f"A brown dog called {name.title()} runs along the beach with a red ball"


def main(scorer: type[CheapScorer] = CheapScorer) -> None:
    load, cheap = LazyScorer.get, scorer()
    LazyScorer.get = lambda lazy: cheap if lazy._model == NAME else load(lazy)
    pairsift()


if __name__ == "__main__":
    main()
