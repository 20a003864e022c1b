"""Writes verdicts.parquet, which adds to each verdict where its pair came from and where it went."""

import sqlite3
import tempfile
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.writers.increment import POSITION, POSITION_KEY, UNREADABLE, Position
from pairsift.batch.writers.row_groups import GROUP_BYTES, RowWriter, row_groups, rows_of
from pairsift.batch.writers.verdict_rows import SCHEMA, signal_values, verdict_row
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Reason, Route, Routed, Verdict
from pairsift.schemas.routing.needs import Needs

GROUP_ROWS = 5_000
LATE_COLUMNS = ("url", "metadata", "shard", "exported_sha256")  # A verdict does not hold these.


class VerdictTable:
    """The verdicts come before the pairs and the shards. So they wait in a file, and are joined to those at the end."""

    def __init__(self, path: Path, policy: Policy | None, earlier: Path | None) -> None:
        """An increment reads only the pairs that have changed, and takes the others' values from the `earlier` file."""
        self._path, self._scratch = path, tempfile.TemporaryDirectory(dir=path.parent)
        self._first = Path(self._scratch.name, path.name)
        fixed = SCHEMA.append(pa.field("arrived_at", pa.timestamp("ms", "UTC")))
        taken, signals = {*fixed.names, *LATE_COLUMNS}, Needs(policy).setups if policy else ()
        self._signal_columns = {name: f"signal.{name}" if name in taken else name for name in signals}
        self._schema = pa.schema([*fixed, *(pa.field(name, pa.float64()) for name in self._signal_columns.values())])
        self._rows = RowWriter(self._first, self._schema, GROUP_ROWS)
        self._late = sqlite3.connect("")  # SQLite spills this database to disk.
        self._late.execute(f"CREATE TABLE late (id TEXT PRIMARY KEY, {', '.join(LATE_COLUMNS)})")
        if earlier:
            self._late.executemany("INSERT INTO late VALUES (?, ?, ?, ?, ?)", rows_of(earlier, ["id", *LATE_COLUMNS]))

    def add(self, verdict: Verdict) -> None:
        row, values = verdict_row(verdict) | {"arrived_at": verdict.arrived_at or None}, signal_values(verdict)
        row |= {column: values.get(name) for name, column in self._signal_columns.items()}
        self._rows.add(row, len(verdict.text))

    def add_origin(self, routed: Routed) -> None:
        self._late.execute(
            "INSERT INTO late (id, url, metadata) VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET url = excluded.url, metadata = excluded.metadata",
            (routed.verdict.id, routed.pair.url, routed.pair.metadata),
        )

    def add_place(self, id_: str, shard: str, exported_sha256: str) -> None:
        """The pair's origin must have been added."""
        self._late.execute("UPDATE late SET shard = ?, exported_sha256 = ? WHERE id = ?", (shard, exported_sha256, id_))

    def finish(self, position: Position) -> None:
        self._rows.close()
        schema = pa.schema([*self._schema, *(pa.field(name, pa.string()) for name in LATE_COLUMNS)])
        with pq.ParquetWriter(self._path, schema, compression="zstd") as file:
            for group in row_groups(self._first):
                for part, late in self._parts(group):
                    file.write_table(pa.table([*part.columns, *zip(*late, strict=True)], schema=schema))
            file.add_key_value_metadata({POSITION_KEY: POSITION.dump_json(position)})

    def close(self) -> None:
        self._late.close()
        self._scratch.cleanup()

    def _parts(self, group: pa.Table) -> Iterator[tuple[pa.Table, list[tuple[str | None, ...]]]]:
        """Yields the rows with their late columns, in parts, since each row's metadata may take a megabyte."""
        late: list[tuple[str | None, ...]] = []
        size, keys = 0, zip(*(group[name].to_pylist() for name in ("id", "route", "reason")), strict=True)
        for end, (id_, route, reason) in enumerate(keys, 1):
            found = None if reason == Reason.BLOCKED else self._late.execute(_LATE_QUERY, (id_,)).fetchone()
            url, metadata, shard, sha256 = found or [None] * len(LATE_COLUMNS)
            late.append((url, metadata, shard if route == Route.ACCEPT else None, sha256))
            size += len(url or "") + len(metadata or "")
            if size >= GROUP_BYTES or end == len(group):
                yield group.slice(end - len(late), len(late)), late
                late, size = [], 0


_LATE_QUERY = f"SELECT {', '.join(LATE_COLUMNS)} FROM late WHERE id = ?"


def originals_of(verdicts: Path, digests: Set[str]) -> dict[str, str]:
    """Finds the converted files that have one of these hashes, and maps the hash of each one's original to it."""
    with suppress(*UNREADABLE):  # The folder may be new, or its files may be about to be replaced for being damaged.
        hashes = rows_of(verdicts, ["image_sha256", "exported_sha256"]) if digests else ()
        return {crawled: exported for crawled, exported in hashes if exported in digests and crawled not in digests}
    return {}
