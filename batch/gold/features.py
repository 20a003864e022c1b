"""Extracts and caches each frame's features, and compares them to find frames that are nearly the same."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pairsift.batch.gold.frames import Frame
from pairsift.models.captioning.probe import FRAME_MODEL, FrameEmbedder, Matrix
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.progress import OnProgress

log = logging.getLogger(__name__)

# A frame's features are one row: CLIP's embedding, then a tiny copy of the pixels. Each part has length 1.
EMBEDDING = 512
LAYOUT_SIDE = 12
WIDTH = EMBEDDING + 3 * LAYOUT_SIDE**2
# CLIP alone recognises a crop. But it puts one face in front of two different walls closer together than two frames
# of one crowded shot, so the pixels count too.
SAME_CONTENT, SAME_LAYOUT, ALIKE_CONTENT = 0.97, 0.9, 0.88
CHUNK = 256


def embeddings(features: Matrix) -> Matrix:
    return features[:, :EMBEDDING]


def near(some: Matrix, others: Matrix) -> NDArray[np.bool_]:
    content, layout = embeddings(some) @ embeddings(others).T, some[:, EMBEDDING:] @ others[:, EMBEDDING:].T
    return (content >= SAME_CONTENT) | ((layout >= SAME_LAYOUT) & (content >= ALIKE_CONTENT))


def near_any(some: Matrix, others: Matrix) -> NDArray[np.bool_]:
    return np.concatenate([near(part, others).any(1) for part in np.array_split(some, len(some) // CHUNK + 1)])


def groups_of(features: Matrix) -> NDArray[np.intp]:
    """Returns each frame's group, numbered from 0. Frames that a chain of near-identical frames joins share a group."""
    groups = np.arange(len(features))
    for at in range(0, len(features), CHUNK):
        rows, columns = near(features[at : at + CHUNK], features).nonzero()
        links = coo_array((np.ones(len(rows), bool), (groups[at + rows], groups[columns])), (len(features),) * 2)
        groups = connected_components(links, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


class FeatureExtractor:
    """Computes features through a cache on disk. CLIP is loaded only for a frame that the cache lacks."""

    def __init__(self, cache_dir: Path, device: str | None = None) -> None:
        self.fingerprint, self._device = load_policy(FRAME_MODEL).policy.fingerprint, device
        self._path = cache_dir / f"frames-{self.fingerprint}.sqlite"

    @cached_property
    def embedder(self) -> FrameEmbedder:
        return FrameEmbedder(self._device)

    def of_all(self, frames: Iterable[Frame], count: int, progress: OnProgress) -> tuple[list[str], Matrix]:
        """Returns the frames' digests and features, in order. Raises PairsiftError for a frame that cannot be read."""
        digests, features = list[str](), np.empty((count, WIDTH), np.float32)
        for _, result in self.of_each(frames):
            if isinstance(result, PairsiftError):
                raise result
            features[len(digests)] = result[1]
            digests.append(result[0])
            progress("Embedding", len(digests), count)
        return digests, features

    def of_each(self, frames: Iterable[Frame]) -> Iterator[tuple[Path | None, tuple[str, Matrix] | PairsiftError]]:
        """Yields each frame's file in order, with its digest and features or with the error that reading it gave."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS looks (digest TEXT PRIMARY KEY, look BLOB)")
                waiting: list[tuple[Path | None, str | PairsiftError]] = []
                new: dict[str, Picture] = {}
                for frame in frames:
                    digest = hashlib.sha256(frame.data).hexdigest() if isinstance(frame.data, bytes) else ""
                    try:
                        if digest not in new and _stored(cache, digest) is None:
                            new[digest] = frame.picture()
                        waiting.append((frame.path, digest))
                    except PairsiftError as error:
                        waiting.append((frame.path, PairsiftError(str(error))))  # Its traceback holds the bytes.
                    if not new or len(new) >= self.embedder.batch_size:
                        yield from self._finish(cache, waiting, new)
                        waiting, new = [], {}
                yield from self._finish(cache, waiting, new)
        except sqlite3.Error as error:
            raise PairsiftError(f"The cache {self._path} fails: {error}. It can be deleted.") from error

    def _finish(
        self, cache: sqlite3.Connection, waiting: list[tuple[Path | None, str | PairsiftError]], new: dict[str, Picture]
    ) -> Iterator[tuple[Path | None, tuple[str, Matrix] | PairsiftError]]:
        if new:
            features = self.of_pictures(list(new.values())).astype(np.float16)
            with cache:
                cache.executemany("REPLACE INTO looks VALUES (?, ?)", zip(new, map(bytes, features), strict=True))
        for path, digest in waiting:
            if isinstance(digest, PairsiftError):
                yield path, digest
            else:
                yield path, (digest, np.frombuffer(_stored(cache, digest) or b"", np.float16).astype(np.float32))

    def of_pictures(self, pictures: list[Picture]) -> Matrix:
        return np.hstack([self.embedder(pictures), [_layout(picture.image) for picture in pictures]])


def _stored(cache: sqlite3.Connection, digest: str) -> bytes | None:
    row = cache.execute("SELECT look FROM looks WHERE digest = ?", (digest,)).fetchone()
    return row[0] if row else None


def _layout(image: Image.Image) -> Matrix:
    pixels = np.asarray(image.resize((LAYOUT_SIDE,) * 2, Image.Resampling.BOX), np.float32)
    centred: Matrix = (pixels - pixels.mean((0, 1))).ravel()
    return centred / max(float(np.linalg.norm(centred)), 1.0)
