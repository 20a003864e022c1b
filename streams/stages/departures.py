"""Finds the pairs that have left `recaption` while they waited.

A pair's tombstone comes after its record, so the record alone cannot tell.
"""

import sqlite3
from collections.abc import Sequence

from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, offset_of, time_of
from pairsift.streams.state.cache import decode_state

SKEW_MS = 60_000  # The brokers' clocks may differ by this much.


class Departures:
    """Follows `state` from the time of the current batch. It only saves work, since the router checks again."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._db = sqlite3.connect("", check_same_thread=False)  # Spills to disk.
        self._db.executescript(
            """
            CREATE TABLE moves (id TEXT PRIMARY KEY, revision, part, at) WITHOUT ROWID;
            CREATE INDEX by_time ON moves (part, at);
            """
        )
        self._followed: dict[int, tuple[int, int]] = {}  # By partition: since when, and up to which offset.

    def close(self) -> None:
        self._db.close()

    def revisions(self, partition: int, routed_at: int, ids: Sequence[str]) -> list[int]:
        """Returns the latest revision of ids that were routed at that time or later, or 1 if one has never moved."""
        since = routed_at - SKEW_MS
        before, offset = self._followed.get(partition, (None, 0))
        first = self._reader.offset_at(Topic.STATE, partition, since)
        offset = first if before is None or since < before else max(offset, first)
        with self._db as db:
            db.execute("DELETE FROM moves WHERE part = ? AND at < ?", (partition, since))
            for record in self._reader.read(Topic.STATE, partition, offset):
                offset = offset_of(record) + 1
                if record.value() is not None and (verdict := decode_state(record.value(), partition)).revision > 1:
                    move = (verdict.id, verdict.revision, partition, time_of(record))
                    db.execute("REPLACE INTO moves VALUES (?, ?, ?, ?)", move)
        self._followed[partition] = (since, offset)
        rows = (self._db.execute("SELECT revision FROM moves WHERE id = ?", (id_,)).fetchone() for id_ in ids)
        return [row[0] if row else 1 for row in rows]
