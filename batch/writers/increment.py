"""Finds what has changed since an earlier export.

That export's verdicts say which pairs a trainer holds, so the topics need no tombstones.
"""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from pairsift.batch.writers.out_dir import VERDICTS
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Reason, Route, Verdict

POSITION_KEY = b"pairsift.position"  # It is in the parquet file's metadata, so that the two stay together.


@dataclass(frozen=True, slots=True)
class Position:
    """Which topics an export was read from, and how far."""

    cluster: str
    topic_prefix: str
    offsets: Mapping[Route, Sequence[int]]
    pipeline: str | None = None  # This is the pipeline's identity, which format version 1 did not store.


POSITION = TypeAdapter(Position)


class EarlierExport:
    def __init__(self, path: Path) -> None:
        """`path` is the export's folder, or its verdicts.parquet alone."""
        self.path = path / VERDICTS if path.is_dir() else path
        self._db = sqlite3.connect("")  # SQLite spills this database to disk.
        self._db.execute("CREATE TABLE held (id TEXT PRIMARY KEY, revision, text_hash, route, reason) WITHOUT ROWID")
        try:
            with pq.ParquetFile(self.path) as file:
                self.position = POSITION.validate_json((file.metadata.metadata or {})[POSITION_KEY])
                for batch in file.iter_batches(20_000, columns=["id", "revision", "route", "reason", "text"]):
                    rows = (
                        (
                            row["id"],
                            row["revision"],
                            _accepted_hash(row["route"], row["text"]),
                            row["route"],
                            row["reason"],
                        )
                        for row in batch.to_pylist()
                    )
                    self._db.executemany("INSERT INTO held VALUES (?, ?, ?, ?, ?)", rows)
        except (OSError, KeyError, ValueError, pa.ArrowException) as error:
            self.close()
            raise PairsiftError(f"{path} is not a finished export: it needs the {VERDICTS} that one wrote.") from error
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
