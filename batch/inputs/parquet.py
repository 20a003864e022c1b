"""Parquet, with the image as a path or as bytes."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batch.inputs.rows import ReadOptions, Row, Source, bad_row, check_rows, row_pair
from schemas.errors import PairsiftError
from schemas.limits import MIB
from schemas.records import Pair

BATCH_ROWS = 32  # Rows may hold images.


def open_parquet(path: Path, options: ReadOptions) -> Source:
    def rows() -> Iterator[Row | str]:
        try:
            # With a buffer, pages are read as they are needed, and not a whole row group at once.
            with pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                    yield from _python_rows(batch)
        except (pa.ArrowException, OSError) as error:
            raise PairsiftError(f"{path} is not a whole parquet file: {error}") from error

    def pair(number: int, row: Row | str) -> Pair:
        return (
            bad_row(f"{path.name} row {number}", row, b"")
            if isinstance(row, str)
            else row_pair(row, path.parent, options)
        )

    check_rows(path, (row for row in itertools.islice(rows(), 4 * BATCH_ROWS) if not isinstance(row, str)), options)
    return Source(pq.read_metadata(path).num_rows, lambda: (partial(pair, *row) for row in enumerate(rows(), start=1)))


def _python_rows(batch: pa.RecordBatch) -> list[Row | str]:
    """Each row, or what is wrong with it."""
    try:
        # Python's own types hold neither nanoseconds nor every year.
        columns = [column.cast(pa.string()) if _is_moment(column.type) else column for column in batch.columns]
        return list(pa.record_batch(columns, batch.schema.names).to_pylist())
    except (OverflowError, ValueError) as error:
        if len(batch) == 1:
            return [f"a value cannot be read: {error}"]
        return [row for index in range(len(batch)) for row in _python_rows(batch.slice(index, 1))]


def _is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def column_names(path: Path) -> list[str]:
    try:
        return list(pq.read_schema(path).names)
    except (pa.ArrowException, OSError) as error:
        raise PairsiftError(f"{path} is not a whole parquet file: {error}") from error
