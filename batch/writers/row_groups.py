"""Writes and reads parquet files whose rows may be large, a bounded part at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.schemas.limits import MIB

GROUP_BYTES = 16 * MIB


class RowWriter:
    """Ends a row group at `group_rows` rows, or sooner if the sizes that came with them add up to GROUP_BYTES."""

    def __init__(self, path: Path, schema: pa.Schema, group_rows: int) -> None:
        self._file, self._group_rows = pq.ParquetWriter(path, schema, compression="zstd"), group_rows
        self._rows: list[dict[str, Any]] = []
        self._bytes = 0

    def add(self, row: dict[str, Any], size: int = 0) -> None:
        self._rows.append(row)
        self._bytes += size
        if len(self._rows) == self._group_rows or self._bytes >= GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._file.close()

    def _flush(self) -> None:
        if self._rows:
            self._file.write_table(pa.Table.from_pylist(self._rows, self._file.schema))
        self._rows, self._bytes = [], 0


def row_groups(path: Path, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yields the file's row groups, with those of the columns that it has."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        present = columns and [name for name in columns if name in file.schema_arrow.names]
        for number in range(file.num_row_groups):
            yield file.read_row_group(number, present, use_threads=False)


def rows_of(path: Path, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Yields each row's values in these columns. A column that an older file lacks gives None."""
    for group in row_groups(path, columns):
        nulls = [None] * len(group)
        values = (group[name].to_pylist() if name in group.column_names else nulls for name in columns)
        yield from zip(*values, strict=True)
