"""Cuts samples into shards, which are WebDataset tars or parquet files, and reads and trims such shards."""

import json
import math
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pairsift.batch.writers.options import Format
from pairsift.batch.writers.row_groups import RowWriter, row_groups, rows_of
from pairsift.batch.writers.samples import FIELDS, Sample
from pairsift.schemas.limits import MIB

SHARD_PAIRS = 10_000
SHARD_BYTES = 1 << 30
# open_clip gives each GPU four loader workers, and each worker needs a shard and a batch of its own.
FEW_WORKERS, MANY_WORKERS, WORKER_PAIRS = 8, 32, 256
IMAGE_GROUP_ROWS = 100  # The Hugging Face Hub advises this for images.
TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_REST_CHECKSUM = sum(b" " * 8 + _HEADER[156:])  # The checksum's own field counts as spaces.
SIZES = "sizes.json"  # open_clip reads each shard's number of samples from this file beside them.
SUFFIXES = {Format.WEBDATASET: ".tar", Format.PARQUET: ".parquet"}

# `datasets` decodes the column as images because of this note, and takes the other columns' types as they are.
PARQUET_SCHEMA = pa.schema(
    [pa.field("image", pa.struct({"bytes": pa.binary(), "path": pa.string()})), *FIELDS],
    {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})},
)


def shard_name(number: int, format_: Format = Format.WEBDATASET) -> str:
    return f"{number:05d}{SUFFIXES[format_]}"


def shard_sizes(pairs: int, total_bytes: int, shard_size: int) -> list[int]:
    """Returns each shard's number of samples. They are even, so that a loader's workers all get the same share."""
    count = max(math.ceil(pairs / (shard_size or SHARD_PAIRS)), math.ceil(total_bytes / SHARD_BYTES))
    if not shard_size:
        workers = MANY_WORKERS if pairs >= MANY_WORKERS * WORKER_PAIRS else FEW_WORKERS
        count = math.ceil(count / workers) * workers
    count = min(count, pairs)
    return [pairs // count + (number < pairs % count) for number in range(count)]


class TarShard:
    """Holds each sample as ID.jpg (or the image's true suffix), ID.txt and ID.json."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=MIB)

    def add(self, sample: Sample) -> None:
        members = {
            sample.image.suffix: sample.image.data,
            "txt": sample.fields["text"].encode(),
            "json": json.dumps(sample.fields, ensure_ascii=False).encode(),
        }
        for suffix, data in members.items():
            padding = bytes(-len(data) % tarfile.BLOCKSIZE)
            self._file.writelines((_tar_header(f"{sample.id}.{suffix}", len(data)), data, padding))

    def close(self) -> None:
        with self._file:
            self._file.write(TAR_END)


def _tar_header(name: str, size: int) -> bytes:
    """Fills in a header that tarfile has made. Having it make each one would take a quarter of an export's time."""
    start = b"%b%b%011o\0%b" % (name.encode().ljust(100, b"\0"), _HEADER[100:124], size, _HEADER[136:148])
    return b"%b%06o\0 %b" % (start, sum(start) + _REST_CHECKSUM, _HEADER[156:])


class ParquetShard:
    def __init__(self, path: Path) -> None:
        self._rows = RowWriter(path, PARQUET_SCHEMA, IMAGE_GROUP_ROWS)

    def add(self, sample: Sample) -> None:
        image = {"bytes": sample.image.data, "path": f"{sample.id}.{sample.image.suffix}"}
        self._rows.add(sample.fields | {"image": image}, len(sample.image.data) + len(sample.fields["metadata"]))

    def close(self) -> None:
        self._rows.close()


def new_shard(path: Path) -> TarShard | ParquetShard:
    return TarShard(path) if _is_tar(path) else ParquetShard(path)


def shards_in(folder: Path) -> list[Path]:
    return sorted(path for suffix in SUFFIXES.values() for path in folder.glob(f"[!.]*{suffix}"))


def ids_in(shard: Path) -> set[str]:
    if not _is_tar(shard):
        return {id_ for (id_,) in rows_of(shard, ["id"])}
    with tarfile.open(shard) as tar:
        return set(map(_id_of, tar))


def has_end(shard: Path) -> bool:
    """Says whether the file has been written to its end. tarfile would read a cut one without an error."""
    if not _is_tar(shard):
        return bool(pq.read_metadata(shard))
    with shard.open("rb") as file:
        file.seek(max(shard.stat().st_size - len(TAR_END), 0))
        return file.read() == TAR_END


def images_in(shard: Path, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
    if not _is_tar(shard):
        yield from ((id_, image["bytes"]) for id_, image in rows_of(shard, ["id", "image"]) if id_ in ids)
        return
    with tarfile.open(shard) as tar:
        for member in tar:
            is_wanted = _id_of(member) in ids and not member.name.endswith((".txt", ".json"))
            if is_wanted and (file := tar.extractfile(member)):
                yield _id_of(member), file.read()


def copy_without(source: Path, target: Path, ids: Collection[str]) -> None:
    """Copies a shard, or any parquet file with an `id` column, and leaves out these ids."""
    if _is_tar(source):
        with tarfile.open(source) as old, tarfile.open(target, "w") as new:
            for member in old:
                if _id_of(member) not in ids:
                    new.addfile(member, old.extractfile(member))
        return
    with pq.ParquetWriter(target, pq.read_schema(source), compression="zstd") as file:
        for group in row_groups(source):
            if kept := group.filter([id_ not in ids for id_ in group["id"].to_pylist()]):
                file.write_table(kept)


def _is_tar(path: Path) -> bool:
    return path.suffix == SUFFIXES[Format.WEBDATASET]


def _id_of(member: tarfile.TarInfo) -> str:
    return member.name.partition(".")[0]
