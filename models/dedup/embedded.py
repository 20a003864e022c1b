"""Dedup's default database: SQLite for the tables, and USearch's HNSW graph in memory for the index."""

import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from usearch.index import Index, Matches

from pairsift.models.dedup.database import BITS, NEAREST, TABLES

CACHE_KIB = 256_000
LINKS, BREADTH = 32, 48  # A picture's links in the graph, and how many candidates a walk through it keeps.
EXACT_UP_TO = 10_000  # With so few pictures, comparing all the codes is as quick as the graph, and misses none.
SAVE_AFTER = 100_000  # The graph is saved after this many additions. After a crash, the rest are added again.
CODES = "CREATE TABLE codes (number INTEGER PRIMARY KEY AUTOINCREMENT, sha TEXT UNIQUE, code BLOB)"


class EmbeddedDatabase:
    def __init__(self, folder: Path | None = None, setup: str = "") -> None:
        """A folder that is damaged, or is from another `setup`, starts empty. With no folder, nothing is kept."""
        self._folder, self._unsaved = folder, 0
        self._is_ahead = False  # Whether the graph has changes that the tables have not committed.
        self._graph = _new_graph()
        try:
            self._connect()
            is_usable = self.run("SELECT value FROM setup") == [(setup,)]
        except sqlite3.DatabaseError:
            is_usable = False
        if is_usable:
            self._load_graph()
            return
        self.discard()
        self._connect()
        with self._db:
            for statement in ("BEGIN", *TABLES, CODES, "CREATE TABLE setup (value TEXT, token TEXT)"):
                self.run(statement)
            self.run("INSERT INTO setup VALUES (?, ?)", setup, uuid.uuid4().hex)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The graph cannot be rolled back. So after a failure in `add` or `remove`, close the database."""
        with self._db:
            yield
        self._is_ahead = False
        if self._unsaved >= max(SAVE_AFTER, len(self._graph) // 10):
            self._save_graph()

    def run(self, sql: str, *values: object) -> list[Any]:
        return self._db.execute(sql, values).fetchall()

    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._db.executemany(sql, rows)

    def add(self, sha: str, code: bytes) -> None:
        for (number,) in self.run("INSERT OR IGNORE INTO codes (sha, code) VALUES (?, ?) RETURNING number", sha, code):
            self._graph.add(number, np.frombuffer(code, np.uint8), threads=1)
            self._unsaved, self._is_ahead = self._unsaved + 1, True

    def remove(self, sha: str) -> None:
        for (number,) in self.run("DELETE FROM codes WHERE sha = ? RETURNING number", sha):
            self._graph.remove(number, threads=1)
            self._is_ahead = True

    def nearest(self, code: bytes, radius: int) -> list[str]:
        is_exact = len(self._graph) <= EXACT_UP_TO
        found = self._graph.search(np.frombuffer(code, np.uint8), NEAREST, threads=1, exact=is_exact)
        assert isinstance(found, Matches)
        numbers = found.keys[found.distances <= radius].tolist()
        query = f"SELECT sha FROM codes WHERE number IN ({','.join('?' * len(numbers))})"
        return [sha for (sha,) in self.run(query, *numbers)] if numbers else []

    def close(self) -> None:
        with closing(self._db):
            if self._unsaved and not self._is_ahead:
                self._save_graph()

    def discard(self) -> None:
        """Closes the database and deletes its files."""
        self._db.close()
        for path in self._folder.glob("dedup.*") if self._folder else ():
            path.unlink()

    def _connect(self) -> None:
        self._db = sqlite3.connect(self._folder / "dedup.sqlite" if self._folder else "")
        self._db.executescript(
            f"""
            PRAGMA page_size = 16384;
            PRAGMA cache_size = -{CACHE_KIB};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 10000;
            """
        )

    def _graph_path(self) -> Path:
        """The name ties a graph to the tables that it was made from."""
        assert self._folder
        return self._folder / f"dedup.{self.run('SELECT token FROM setup')[0][0]}.graph"

    def _save_graph(self) -> None:
        if self._folder:
            with suppress(RuntimeError, OSError, sqlite3.Error):  # Without the file, the next start only takes longer.
                self.run("PRAGMA wal_checkpoint")  # Even after a power cut, the tables must be no older than the graph.
                self._graph.save(partial := self._graph_path().with_suffix(".partial"))
                partial.replace(self._graph_path())
        self._unsaved = 0

    def _load_graph(self) -> None:
        """Loads the saved graph, and adds the pictures that came after it. Removed ones are passed over when found."""
        with suppress(ValueError, RuntimeError, OSError):
            (saved := _new_graph()).load(self._graph_path())
            self._graph = saved
        last = int(np.asarray(self._graph.keys).max()) if len(self._graph) else 0
        rows = self._db.execute("SELECT number, code FROM codes WHERE number > ? ORDER BY number", (last,))
        while chunk := rows.fetchmany(SAVE_AFTER):
            numbers, codes = zip(*chunk, strict=True)
            self._graph.add(np.array(numbers), np.frombuffer(b"".join(codes), np.uint8).reshape(len(chunk), -1))
            self._unsaved += len(chunk)


def _new_graph() -> Index:
    return Index(
        ndim=BITS, metric="hamming", dtype="b1", connectivity=LINKS, expansion_add=BREADTH, expansion_search=BREADTH
    )
