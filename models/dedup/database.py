"""Where dedup keeps what it knows: a few SQL tables, and a vector index of the pictures that are kept.

All of it is a cache of the topics `state` and `embeddings`, and is made again from them when it is lost.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pairsift.models.signals.vectors import STORED

BITS = 512
NEAREST = 10  # How many kept pictures a new one is compared with.

TABLES = (
    "CREATE TABLE positions (source TEXT PRIMARY KEY, position BIGINT)",
    "CREATE TABLE vectors (id TEXT PRIMARY KEY, value BYTEA)",
    "CREATE TABLE files (sha TEXT PRIMARY KEY, rank BYTEA, leader TEXT, outcome TEXT, due INT)",
    "CREATE INDEX due_files ON files (rank) WHERE due = 1",
    "CREATE INDEX followers ON files (leader) WHERE leader <> sha",
    """CREATE TABLE pairs (
        id TEXT PRIMARY KEY, sha TEXT, area BIGINT, merit INT, score FLOAT, text BIGINT, fits INT,
        revision INT, route TEXT, arrived_at BIGINT, routed_at BIGINT, mark TEXT, leader TEXT, due INT
    )""",
    "CREATE INDEX best_first ON pairs (sha, merit, score DESC, id)",
    "CREATE INDEX members ON pairs (leader, id)",
    "CREATE INDEX due_pairs ON pairs (due) WHERE due > 0",
)


class Database(Protocol):
    def transaction(self) -> AbstractContextManager[object]: ...

    def run(self, sql: str, *values: object) -> list[Any]:
        """Runs a statement that has a `?` for each value, and returns its rows."""

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def add(self, sha: str, code: bytes) -> None:
        """Puts a picture into the index, unless it is there."""

    def remove(self, sha: str) -> None: ...

    def nearest(self, code: bytes, radius: int) -> list[str]:
        """Returns up to NEAREST pictures of the index whose codes differ from this one in at most `radius` bits."""

    def close(self) -> None: ...


def code_of(image: bytes) -> bytes:
    """Reduces an embedding to the side of BITS random planes that it lies on (SimHash), a 24th of its size."""
    vector = np.frombuffer(image, STORED).astype(np.float32)
    return np.packbits(np.einsum("ij,j->i", planes(len(vector)), vector) > 0).tobytes()


def radius_for(cosine: float) -> int:
    """Returns in how many bits the codes of two embeddings with this cosine differ, at three standard deviations."""
    share = np.arccos(cosine) / np.pi
    return int(BITS * share + 3 * np.sqrt(BITS * share * (1 - share))) + 1


@cache
def planes(width: int) -> NDArray[np.float32]:
    """They come from a hash, since numpy does not promise the same random numbers in every version."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"pairsift").digest(BITS * width // 8), np.uint8))
    return bits.reshape(BITS, width).astype(np.float32) * 2 - 1
