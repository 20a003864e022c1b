"""The `embeddings` topic. It is compacted, and holds a pair's vectors in the same partition as its verdict."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Measurements, Vectors, Verdict
from pairsift.schemas.wire.codec import VECTORS
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.runtime.loop import Output

CAPTION_SUFFIX = "/caption"  # A generated caption's vectors are stored under the pair's id with this after it.


def embedding_outputs(partition: int, known: Verdict | None, verdict: Verdict) -> Iterator[Output]:
    """Yields the records that store a verdict's new vectors, and that remove those which it no longer has."""
    before = _by_key(known) if known else {}
    for key, m in _by_key(verdict).items():
        old = before.get(key)
        if m and m.vectors and not (old and old.vectors is m.vectors):
            yield Output(Topic.EMBEDDINGS, partition, key, VECTORS.encode(m.vectors))
        elif old and old.signals.embedded and not (m and m.signals.embedded):
            yield Output(Topic.EMBEDDINGS, partition, key, None)


def decode_vectors(key: str, value: bytes | None) -> Vectors | None:
    try:
        return VECTORS.decode(value) if value else None
    except Unreadable as error:
        raise PairsiftError(f"The embeddings of {key} are from a newer pairsift, or from none: {error}") from error


class StoredEmbeddings:
    """One partition's vectors, which are copied to a temporary file when they are first asked for.

    Read the verdicts first: a router writes both in one transaction, so their vectors are then sure to be there.
    """

    def __init__(self, reader: Reader, partition: int, start: int = 0) -> None:
        """Only the records from the offset `start` on are read."""
        self._reader, self._partition, self._start = reader, partition, start
        self._db: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._db:
            self._db.close()

    def attach(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Returns the verdicts with `vectors` in their measurements, wherever some are stored."""
        keys = [key for verdict in verdicts for key, m in _by_key(verdict).items() if m and m.signals.embedded]
        query = f"SELECT key, value FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
        found = dict(self._copy().execute(query, keys)) if keys else {}

        def attached(key: str, m: Measurements) -> Measurements:
            vectors = decode_vectors(key, found.get(key))
            return replace(m, vectors=vectors) if vectors and vectors.fingerprint == m.fingerprint else m

        return [
            replace(
                v,
                measurements=v.measurements and attached(v.id, v.measurements),
                caption=v.caption
                and replace(v.caption, measurements=attached(v.id + CAPTION_SUFFIX, v.caption.measurements)),
            )
            for v in verdicts
        ]

    def _copy(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect("", check_same_thread=False)
            self._db.executescript("PRAGMA page_size = 32768; CREATE TABLE vectors (key TEXT PRIMARY KEY, value BLOB);")
            records = self._reader.read(Topic.EMBEDDINGS, self._partition, self._start)
            self._db.executemany("REPLACE INTO vectors VALUES (?, ?)", ((key_of(r), r.value()) for r in records))
        return self._db


def _by_key(verdict: Verdict) -> dict[str, Measurements | None]:
    caption = verdict.caption
    return {verdict.id: verdict.measurements, verdict.id + CAPTION_SUFFIX: caption.measurements if caption else None}
