"""Writes accepted pairs as WebDataset tars: ID.jpg (or the image's true suffix), ID.txt and ID.json."""

import hashlib
import io
import json
import math
import tarfile
from pathlib import Path
from typing import Any

from pairsift.batch.readers.tables.jsonl import parse_object
from pairsift.batch.writers.verdict_rows import verdict_row
from pairsift.models.image.repair import loadable
from pairsift.schemas.records import Routed

SHARD_PAIRS = 10_000
SHARD_BYTES = 1 << 30


def shard_name(number: int) -> str:
    return f"{number:05d}.tar"


class ShardWriter:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._tar: tarfile.TarFile | None = None
        self._shards = self._pairs = 0
        self.repairs: set[tuple[str, str]] = set()  # Each entry holds the hashes of a repaired image and its original.

    def add(self, routed: Routed) -> None:
        pair, verdict = routed.pair, routed.verdict
        assert pair.image and verdict.measurements
        if self._tar is None:
            self._tar = tarfile.TarFile(self._folder / shard_name(self._shards), "w")
        sidecar = verdict_row(verdict) | {
            "url": pair.url,
            "image_uri": pair.image_uri,
            "crawled_lang": pair.lang,
            "metadata": _json(pair.metadata),
        }
        if (image := loadable(pair.image)) is not pair.image:
            self.repairs.add((hashlib.sha256(image).hexdigest(), verdict.measurements.image.sha256))
        members = {
            verdict.measurements.image.format: image,
            "txt": verdict.text.encode(),
            "json": json.dumps(sidecar, ensure_ascii=False).encode(),
        }
        for suffix, data in members.items():
            header = tarfile.TarInfo(f"{verdict.id}.{suffix}")
            header.size = len(data)
            self._tar.addfile(header, io.BytesIO(data))
        self._pairs += 1
        if self._pairs == SHARD_PAIRS or self._tar.offset >= SHARD_BYTES:
            self.close()

    def close(self) -> None:
        if self._tar is not None:
            self._tar.close()
            self._tar, self._shards, self._pairs = None, self._shards + 1, 0


def _json(metadata: str | None) -> Any:
    """Returns the crawler's metadata as an object, or unchanged if it is not a JSON object."""
    try:
        return metadata and parse_object(metadata, max_fields=math.inf)
    except ValueError:
        return metadata
