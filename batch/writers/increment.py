"""Finds what has changed since an earlier export.

That export's verdicts say which pairs a trainer holds, so the topics need no tombstones.
"""

import hashlib
import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from pairsift.batch.writers.options import ExportOptions
from pairsift.batch.writers.out_dir import VERDICTS
from pairsift.batch.writers.row_groups import rows_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Reason, Route, Verdict

POSITION_KEY = b"pairsift.position"  # It is in the parquet file's metadata, so that the two stay together.


@dataclass(frozen=True, slots=True)
class Position:
    """Which topics an export was read from, and how far. Format version 1 stored only the first three fields."""

    cluster: str
    topic_prefix: str
    offsets: Mapping[Route, Sequence[int]]
    pipeline: str | None = None  # This is the pipeline's identity.
    options: ExportOptions | None = None
    base: str | None = None  # An increment has the SHA-256 of the verdicts.parquet that it goes on from.


POSITION = TypeAdapter(Position)
UNREADABLE = (OSError, KeyError, ValueError, pa.ArrowException)  # Reading a file that no export wrote raises these.


def read_position(verdicts: Path) -> Position:
    return POSITION.validate_json((pq.read_metadata(verdicts).metadata or {})[POSITION_KEY])


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def not_an_export(path: Path) -> PairsiftError:
    return PairsiftError(f"{path} is not a finished export: it needs the {VERDICTS} that one wrote.")


def unique_prefix() -> str:
    """Returns the start of an increment's shard names, which sorts by time, and which no other export has."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}-"


class EarlierExport:
    def __init__(self, path: Path) -> None:
        """`path` is the export's folder, or its verdicts.parquet alone."""
        self.path = path / VERDICTS if path.is_dir() else path
        self._db = sqlite3.connect("")  # SQLite spills this database to disk.
        self._db.execute("CREATE TABLE held (id TEXT PRIMARY KEY, revision, text_hash, route, reason) WITHOUT ROWID")
        try:
            self.position, self.sha256 = read_position(self.path), sha256_of(self.path)
            rows = rows_of(self.path, ["id", "revision", "text", "route", "reason"])
            self._db.executemany(
                "INSERT INTO held VALUES (?, ?, ?, ?, ?)",
                ((id_, revision, _accepted_hash(route, text), route, why) for id_, revision, text, route, why in rows),
            )
        except UNREADABLE as error:
            self.close()
            raise not_an_export(path) from error
        # A dead record does not last: a retry may give it another id.
        query = "SELECT count(*) FROM held WHERE route != ?"
        self.lasting: int = self._db.execute(query, (Route.DEAD,)).fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def has_predecessor_of(self, verdict: Verdict) -> bool:
        """Says whether the export has a lasting pair that could have come to this verdict since.

        In the pipeline that the export came from, every lasting pair has such a verdict.
        """
        query = "SELECT reason FROM held WHERE id = ? AND route != ? AND revision <= ?"
        held = self._db.execute(query, (verdict.id, Route.DEAD, verdict.revision)).fetchone()
        return held is not None and (held[0] != Reason.BLOCKED or verdict.is_blocked)

    def revision(self, id_: str) -> int | None:
        return self._held(id_)[0]

    def adds(self, verdict: Verdict) -> bool:
        """Says whether the pair is accepted now, and the export did not accept it with this text."""
        return _accepted_hash(verdict.route, verdict.text) not in (None, self._held(verdict.id)[1])

    def withdraws(self, verdict: Verdict) -> bool:
        """Says whether the export accepted the pair with a text that is no longer accepted."""
        return self._held(verdict.id)[1] not in (None, _accepted_hash(verdict.route, verdict.text))

    def _held(self, id_: str) -> tuple[int | None, bytes | None]:
        row = self._db.execute("SELECT revision, text_hash FROM held WHERE id = ?", (id_,)).fetchone()
        return row or (None, None)


def _accepted_hash(route: str, text: str) -> bytes | None:
    return hashlib.blake2s(text.encode(), digest_size=16).digest() if route == Route.ACCEPT else None
