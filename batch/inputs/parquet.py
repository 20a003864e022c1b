"""Parquet, with the image as a path or as bytes."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batch.inputs.rows import ReadOptions, Row, Source, check_rows, row_pair
from schemas.errors import PairsiftError
from schemas.limits import MIB

BATCH_ROWS = 32  # Rows may hold images.


def open_parquet(path: Path, options: ReadOptions) -> Source:
    def rows() -> Iterator[Row]:
        try:
            # With a buffer, pages are read as they are needed, and not a whole row group at once.
            with pq.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                    yield from batch.to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise PairsiftError(f"{path} is not a whole parquet file: {error}") from error

    check_rows(path, itertools.islice(rows(), 4 * BATCH_ROWS), options)
    return Source(
        pq.read_metadata(path).num_rows, lambda: (partial(row_pair, row, path.parent, options) for row in rows())
    )


def column_names(path: Path) -> list[str]:
    try:
        return list(pq.read_schema(path).names)
    except (pa.ArrowException, OSError) as error:
        raise PairsiftError(f"{path} is not a whole parquet file: {error}") from error
