"""Dedup's database on a PostgreSQL server with pgvector, for sets that outgrow one worker's memory or disk."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from pairsift.models.dedup.database import BITS, NEAREST, TABLES
from pairsift.schemas.errors import PairsiftError

CODES = (
    f"CREATE TABLE codes (sha TEXT PRIMARY KEY, code bit({BITS}))",
    "CREATE INDEX ON codes USING hnsw (code bit_hamming_ops) WITH (m = 32)",
)
SESSION = (
    "SET enable_seqscan = off",  # A plan that was made while a table was small would be kept as it grows.
    "SET jit = off",
    "SET hnsw.ef_search = 64",
    "SET idle_in_transaction_session_timeout = '10min'",  # A frozen worker must not keep the lock for ever.
)


class PostgresDatabase:
    def __init__(self, url: str, pipeline: str, setup: str) -> None:
        """Each pipeline has a schema of its own, which starts empty if it is from another `setup`."""
        digest = hashlib.sha256(pipeline.encode()).hexdigest()[:15]
        self._lock, self._setup, schema = int(digest, 16), setup, f"pairsift_{digest}"
        try:
            psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # Its message would quote the password.
            raise PairsiftError("--dedup-database must look like postgresql://user@host/database.") from None
        with _explained():
            self._db = psycopg.connect(url, autocommit=True, connect_timeout=20)
            for statement in ("CREATE EXTENSION IF NOT EXISTS vector", *SESSION):
                self.run(statement)
            self.run("SELECT set_config('search_path', ? || current_setting('search_path'), false)", f"{schema}, ")
            with self._db.transaction():
                self.run("SELECT pg_advisory_xact_lock(?)", self._lock)
                if self.run("SELECT to_regclass(?)", f"{schema}.setup") == [(None,)] or not self._is_own():
                    self.run(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
                    for statement in (f"CREATE SCHEMA {schema}", *TABLES, *CODES, "CREATE TABLE setup (value TEXT)"):
                        self.run(statement)
                    self.run("INSERT INTO setup VALUES (?)", setup)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes a lock, since a worker that has been replaced may not know it yet."""
        with _explained(), self._db.transaction():
            self.run("SELECT pg_advisory_xact_lock(?)", self._lock)
            if not self._is_own():
                raise PairsiftError("Another worker has set the dedup database up for a newer policy.")
            yield

    def run(self, sql: str, *values: object) -> list[Any]:
        cursor = self._db.execute(sql.replace("?", "%s").encode(), values)
        return cursor.fetchall() if cursor.description else []

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.cursor().executemany(sql.replace("?", "%s").encode(), rows)

    def add(self, sha: str, code: bytes) -> None:
        self.run(f"INSERT INTO codes VALUES (?, ?::bit({BITS})) ON CONFLICT DO NOTHING", sha, f"x{code.hex()}")

    def remove(self, sha: str) -> None:
        self.run("DELETE FROM codes WHERE sha = ?", sha)

    def nearest(self, code: bytes, radius: int) -> list[str]:
        query = f"SELECT sha, code <~> ?::bit({BITS}) AS distance FROM codes ORDER BY distance LIMIT {NEAREST}"
        return [sha for sha, distance in self.run(query, f"x{code.hex()}") if distance <= radius]

    def close(self) -> None:
        self._db.close()

    def _is_own(self) -> bool:
        return self.run("SELECT * FROM setup") == [(self._setup,)]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise PairsiftError(
            f"The dedup database failed: {str(error).strip()}\nIt must be PostgreSQL with pgvector 0.7 or later, and "
            "let this user create a schema. No pair is lost: start the worker again when it is back."
        ) from error
