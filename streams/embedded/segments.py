"""Removes records from the log files of an embedded broker that has stopped.

Kafka itself cannot remove one record of `raw`: compaction needs keys, and DeleteRecords takes all before an offset and
leaves the bytes of the last segment on disk. This does to a segment what compaction does. Every batch keeps its offsets
and its producer's numbers, and only loses records. The format is in "Message Format" of Kafka's documentation.
"""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from aiokafka.record.util import calc_crc32c, decode_varint

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import flush_to_disk

# A batch starts with its first offset, its length, the leader's epoch, the format, and a checksum of the rest.
HEAD = struct.Struct(">qiibI")
FACTS = struct.Struct(">h34si")  # The attributes; the last offset, the times and the producer; the number of records.
UNCOUNTED_BYTES = 12  # The length leaves out the first offset and itself.
FORMAT, COMPRESSED, CONTROL = 2, 0b111, 0b100000


class Record(NamedTuple):
    offset: int
    key: str
    value: bytes | None


def erase_records(data: Path, topic: str, is_erased: Callable[[Record], bool]) -> None:
    """Rewrites the segments of the topic that hold such a record. A kill leaves each segment as it was, or finished."""
    for folder in (data / "topics").glob(f"{topic}-*"):
        for leftover in (*folder.glob("*.deleted"), *folder.glob("*.cleaned")):  # Kafka drops these at its next start.
            leftover.unlink()
        for segment in (*folder.glob("*.log"), *folder.glob("*.log.swap")):
            _rewrite(segment, data / "segment.draft", is_erased)


def _rewrite(segment: Path, draft: Path, is_erased: Callable[[Record], bool]) -> None:
    if all(_filtered(batch, is_erased) is batch for batch in _batches(segment)):
        return
    try:
        with draft.open("wb") as file:
            file.writelines(_filtered(batch, is_erased) for batch in _batches(segment))
        flush_to_disk(draft)
        # These hold positions in the file. Kafka builds them again when the first is missing.
        for index in (".index", ".timeindex"):
            segment.with_name(segment.name.replace(".log", index)).unlink(missing_ok=True)
        draft.replace(segment)
    finally:
        draft.unlink(missing_ok=True)


def _batches(segment: Path) -> Iterator[bytes]:
    with segment.open("rb") as file:
        while batch := file.read(HEAD.size):
            _, length, _, version, checksum = HEAD.unpack(batch.ljust(HEAD.size))
            batch += file.read(max(length + UNCOUNTED_BYTES - HEAD.size, 0)) if version == FORMAT else b""
            is_whole = version == FORMAT and calc_crc32c(batch[HEAD.size :]) == checksum
            if not is_whole or FACTS.unpack_from(batch, HEAD.size)[0] & COMPRESSED:
                raise PairsiftError(
                    f"{segment} has a damaged or compressed batch, so its blocked pairs are still there."
                )
            yield batch


def _filtered(batch: bytes, is_erased: Callable[[Record], bool]) -> bytes:
    """Returns the batch itself if it loses no record."""
    first, _, epoch, _, _ = HEAD.unpack_from(batch)
    attributes, unchanged, count = FACTS.unpack_from(batch, HEAD.size)
    if attributes & CONTROL:  # It ends a transaction.
        return batch
    kept = [data for record, data in _records(batch, first) if not is_erased(record)]
    if len(kept) == count:
        return batch
    body = FACTS.pack(attributes, unchanged, len(kept)) + b"".join(kept)
    return HEAD.pack(first, HEAD.size + len(body) - UNCOUNTED_BYTES, epoch, FORMAT, calc_crc32c(body)) + body


def _records(batch: bytes, first_offset: int) -> Iterator[tuple[Record, bytes]]:
    """Yields each record with its bytes: a length, attributes, a time, an offset, a key, a value and headers."""
    buffer, start = bytearray(batch), HEAD.size + FACTS.size
    while start < len(batch):
        length, at = decode_varint(buffer, start)
        end = at + length
        _, at = decode_varint(buffer, at + 1)
        offset, at = decode_varint(buffer, at)
        key_length, at = decode_varint(buffer, at)
        key = batch[at : (at := at + max(key_length, 0))]
        value_length, at = decode_varint(buffer, at)
        value = None if value_length < 0 else batch[at : at + value_length]
        yield Record(first_offset + offset, key.decode(errors="replace"), value), batch[start:end]
        start = end
