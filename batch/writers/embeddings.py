"""Writes the embeddings of one shard's pairs."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.writers.row_groups import RowWriter
from pairsift.models.signals.vectors import STORED
from pairsift.schemas.records import Vectors

GROUP_ROWS = 2_000
MODEL_KEY = b"pairsift.fingerprint"  # It is in the file's metadata.


def embeddings_name(shard: str) -> str:
    return f"{Path(shard).stem}.parquet"


def model_of(path: Path) -> bytes | None:
    """Returns the fingerprint of a file's model, or None if no export has written such a file. Other tools may have."""
    return (pq.read_schema(path).metadata or {}).get(MODEL_KEY) if path.exists() else None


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
            self._rows = RowWriter(self._path, pa.schema(types, {MODEL_KEY: vectors.fingerprint}), GROUP_ROWS)
        self._rows.add(row)

    def close(self) -> None:
        if self._rows:
            self._rows.close()
