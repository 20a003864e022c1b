"""Reads parquet, with the image as a path or as bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.readers.source import Source
from pairsift.batch.readers.tables.rows import BadRow, ReadOptions, Row, find_columns
from pairsift.batch.readers.tables.table import Table, require_columns
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import BATCH_BYTES, MAX_RATIO, MIB

BATCH_ROWS = 32  # Rows may hold images.
ANY_RATIO_BYTES = 256 * MIB


def open_parquet(path: Path, options: ReadOptions) -> Source:
    def rows() -> Iterator[Row | BadRow]:
        # With a buffer, pages are read as they are needed, and not a whole row group at once.
        with _refusing_damage(path), pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file:
            size = max(1, min(BATCH_ROWS, BATCH_BYTES // _row_bytes(path, file.metadata)))
            for batch in file.iter_batches(size, use_threads=False):
                yield from _python_rows(batch)

    with _refusing_damage(path):
        schema, count = pq.read_schema(path), pq.read_metadata(path).num_rows
    require_columns(path, dict.fromkeys(schema.names), options)
    columns = find_columns(tuple(schema.names), options)
    paired = {*columns.image, *columns.all_texts}
    has_lists = any(f.name in paired and (f.name in columns.lists or _may_be_list(f.type)) for f in schema)
    table = Table(path, "row", [path.parent], options)
    return table.source(lambda: enumerate(rows(), start=1), None if has_lists else count)


def _may_be_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or (pa.types.is_nested(kind) and not pa.types.is_struct(kind))


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise PairsiftError(f"{path} is not a whole parquet file: {error}") from error


def _row_bytes(path: Path, metadata: pq.FileMetaData) -> int:
    """Returns how many bytes a row may take. A value is unpacked whole, so a huge one must be refused beforehand."""
    heaviest = 1
    for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
        columns = list(map(group.column, range(group.num_columns)))
        packed, unpacked = (sum(getattr(c, f"total_{kind}compressed_size") for c in columns) for kind in ("", "un"))
        if unpacked > ANY_RATIO_BYTES + MAX_RATIO * packed:
            raise PairsiftError(
                f"{path}: row group {number} unpacks from {packed:,} to {unpacked:,} bytes, and might fill the memory. "
                "Remove its giant values or, if you trust it, save it without compression."
            )
        # A dictionary holds a value once, and every row may repeat it.
        repeated = (
            c.total_uncompressed_size - MAX_RATIO * c.total_compressed_size for c in columns if c.has_dictionary_page
        )
        heaviest = max(heaviest, unpacked // max(group.num_rows, 1), *repeated)
    return heaviest


def _python_rows(batch: pa.RecordBatch) -> list[Row | BadRow]:
    try:
        # Python's own types hold neither nanoseconds nor every year.
        columns = [column.cast(pa.string()) if _is_moment(column.type) else column for column in batch.columns]
        return list(pa.record_batch(columns, batch.schema.names).to_pylist())
    except (OverflowError, ValueError) as error:
        if len(batch) == 1:
            return [BadRow(f"a value cannot be read: {error}")]
        return [row for index in range(len(batch)) for row in _python_rows(batch.slice(index, 1))]


def _is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def column_names(path: Path) -> list[str]:
    with _refusing_damage(path):
        return list(pq.read_schema(path).names)
