"""A partition of the `state` topic, cached on disk so that memory does not grow with the number of ids."""

import hashlib
import itertools
import logging
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Verdict
from pairsift.schemas.wire.codec import HEADER_BYTES, VERDICT
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, key_of, offset_of

log = logging.getLogger(__name__)

CHUNK = 5_000
SAVE_S = 60  # Compaction may remove the last record that an old save knows, and all would then be read again.
# Ids are random, so each write changes another page of their index. That is cheap if it is in memory, and seldom saved.
TEMPORARY_CACHE_KIB, ROUTER_CACHE_KIB = 48_000, 8_000  # A router has many partitions open at once.

Entry = tuple[str, bytes | None]  # The key and the value of a record of `state`. An id that is forgotten has none.


class StateCache:
    """Holds each id's latest verdict, and the offset and checksum of the last record that it was given.

    It takes only committed records, and is saved after CHUNK of them or SAVE_S. What a crash loses is read again.
    """

    def __init__(self, path: Path | None, partition: int) -> None:
        """With no path it uses SQLite's temporary file, which even a killed process does not leave behind."""
        self._path, self._partition = path, partition
        self._unsaved, self._saved_at = 0, time.monotonic()
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            self.discard(str(error))

    def close(self) -> None:
        with closing(self._db), suppress(sqlite3.DatabaseError):
            if self._path:
                self._db.commit()

    def get(self, id_: str) -> Verdict | None:
        return self.get_many([id_]).get(id_)

    def get_many(self, ids: Sequence[str]) -> dict[str, Verdict]:
        """Returns the verdicts of these ids, and leaves out the unknown ones."""
        rows = self._db.execute(f"SELECT id, verdict FROM state WHERE id IN ({','.join('?' * len(ids))})", ids)
        return {id_: self._decode(value) for id_, value in rows if value is not None}

    def is_latest_in(self, id_: str, routed: bytes) -> bool:
        """Says whether an encoded `Routed` ends with this id's very verdict, which then need not be decoded again."""
        (value,) = self._db.execute("SELECT verdict FROM state WHERE id = ?", (id_,)).fetchone() or [None]
        return value is not None and routed.endswith(value[HEADER_BYTES:])

    def __iter__(self) -> Iterator[Verdict]:
        rows = self._db.execute("SELECT verdict FROM state WHERE verdict IS NOT NULL ORDER BY rowid")
        return itertools.starmap(self._decode, rows)

    def apply(self, entries: Sequence[Entry], last_offset: int) -> None:
        """Stores entries. If Kafka did not tell their `last_offset`, it is negative, and `catch_up` rereads them."""
        try:
            upsert = "INSERT INTO state VALUES (?, ?) ON CONFLICT DO UPDATE SET verdict = excluded.verdict"
            self._db.executemany(upsert, entries)
            if last_offset >= 0:
                self._db.execute("DELETE FROM last")
                self._db.execute("INSERT INTO last VALUES (?, ?)", (last_offset, _checksum(entries[-1][1])))
            else:
                # The older mark stays. A cache without one would be trusted unchecked, so it gets a mark that matches
                # no record. The rebuild that follows is short: this is the partition's first batch.
                self._db.execute("INSERT INTO last SELECT 0, NULL WHERE NOT EXISTS (SELECT * FROM last)")
        except BaseException:
            self._db.rollback()
            raise
        self._unsaved += len(entries)
        self.save_if_due()

    def save_if_due(self) -> None:
        if self._unsaved >= CHUNK or time.monotonic() > self._saved_at + SAVE_S:
            self._db.commit()
            self._unsaved, self._saved_at = 0, time.monotonic()

    def catch_up(self, reader: Reader, budget_s: float = float("inf")) -> bool:
        """Reads the topic to its end. Returns False if the time ran out first, and keeps what it has read."""
        deadline = time.monotonic() + budget_s
        offset, checksum = self._db.execute("SELECT * FROM last").fetchone() or (-1, None)
        if offset >= 0:
            # One test covers a cache from another cluster, from a topic made anew, and from an aborted transaction.
            last = reader.first(Topic.STATE, self._partition, offset)
            if last is None or (last.offset(), _checksum(last.value())) != (offset, checksum):
                self.discard("its last record is not in the topic")
                offset = -1
        with closing(reader.read(Topic.STATE, self._partition, offset + 1)) as messages:
            for chunk in chunked(messages, CHUNK):
                self.apply([(key_of(record), record.value()) for record in chunk], offset_of(chunk[-1]))
                if len(chunk) == CHUNK and time.monotonic() > deadline:
                    return False
        return True

    def discard(self, why: str) -> None:
        log.info("Rebuilding the state of partition %d from Kafka: %s", self._partition, why)
        self.close()
        for suffix in ("", "-wal", "-shm") if self._path else ():
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._open()

    def _open(self) -> None:
        self._db = sqlite3.connect(self._path or "")
        self._db.executescript(
            f"""
            PRAGMA cache_size = -{ROUTER_CACHE_KIB if self._path else TEMPORARY_CACHE_KIB};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS state (id TEXT PRIMARY KEY, verdict BLOB);
            CREATE TABLE IF NOT EXISTS last (offset INTEGER, checksum BLOB);
            """
        )

    def _decode(self, value: bytes | None) -> Verdict:
        return decode_state(value, self._partition, self._path)


def decode_state(value: bytes | None, partition: int, cache: Path | None = None) -> Verdict:
    try:
        return VERDICT.decode(value)
    except Unreadable as error:
        raise PairsiftError(
            f"A record of state [{partition}] is no verdict ({error}). Only routers may write that topic, and "
            "all that reads it must be as new as they are."
            + (f" If nothing else has, delete the cache {cache}." if cache else "")
        ) from error


def is_damage(error: sqlite3.DatabaseError) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _checksum(value: bytes | None) -> bytes:
    return hashlib.sha256(value or b"").digest()
