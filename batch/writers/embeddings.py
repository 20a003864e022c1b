"""Writes the embeddings of one shard's pairs."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.writers.row_groups import RowWriter
from pairsift.models.signals.vectors import STORED
from pairsift.schemas.records import Vectors

GROUP_ROWS = 2_000
MARK = {b"pairsift": b"embeddings"}


def embeddings_name(shard: str) -> str:
    return f"{Path(shard).stem}.parquet"


def is_embeddings_file(path: Path) -> bool:
    """Tells an export's file from one that another tool has written under the same name."""
    return path.exists() and pq.read_schema(path).metadata == MARK


class EmbeddingsFile:
    """The file is created with its first row, which shows how wide the vectors are."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: RowWriter | None = None

    def add(self, id_: str, vectors: Vectors) -> None:
        image, text = (np.frombuffer(vector, STORED) for vector in (vectors.image, vectors.text))
        row = {"id": id_, "image_embedding": image, "text_embedding": text}
        if self._rows is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            types = dict.fromkeys(row, pa.list_(pa.float16(), len(image))) | {"id": pa.string()}
            self._rows = RowWriter(self._path, pa.schema(types, MARK), GROUP_ROWS)
        self._rows.add(row)

    def close(self) -> None:
        if self._rows:
            self._rows.close()
