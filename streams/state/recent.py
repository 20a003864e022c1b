"""Reads the pairs that a pipeline has routed last, with their embeddings."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from pairsift.schemas.records import Verdict
from pairsift.schemas.wire.codec import VECTORS
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader, key_of, offset_of, time_of
from pairsift.streams.stages.departures import SKEW_MS
from pairsift.streams.state.cache import decode_state
from pairsift.streams.state.embeddings import CAPTION_SUFFIX


@dataclass(frozen=True, slots=True)
class Window:
    verdicts: list[Verdict]  # The oldest comes first. A verdict's route may be out of date.
    is_whole: bool  # Whether it has every pair that has embeddings.


def read_window(reader: Reader, ends: list[int], offsets: int) -> Window:
    """Reads about this many offsets of `embeddings` before `ends`. A replay writes nothing there, unlike in `state`."""
    share = -(-offsets // len(ends))
    found = [row for n, end in enumerate(ends) for row in _read(reader, n, range(max(end - share, 0), end))]
    found.sort(key=lambda row: row[0])
    return Window([verdict for _, verdict in found], is_whole=max(ends) <= share)


def _read(reader: Reader, partition: int, span: range) -> Iterator[tuple[int, Verdict]]:
    wanted: dict[str, tuple[int, bytes]] = {}
    with closing(reader.read(Topic.EMBEDDINGS, partition, span.start)) as records:
        for record in records if span else ():
            if offset_of(record) >= span.stop:
                break
            wanted.pop(key := key_of(record), None)
            if (value := record.value()) and not key.endswith(CAPTION_SUFFIX):
                wanted[key] = time_of(record), value
    if not wanted:
        return
    # A verdict is written together with its embeddings, and compaction can only move it to a later offset.
    start = reader.offset_at(Topic.STATE, partition, min(at for at, _ in wanted.values()) - SKEW_MS)
    with closing(reader.read(Topic.STATE, partition, start)) as records:
        while wanted and (stored := next(records, None)) is not None:
            if (key := key_of(stored)) in wanted and stored.value():
                verdict, (at, value) = decode_state(stored.value(), partition), wanted[key]
                m, vectors = verdict.measurements, VECTORS.decode(value)
                if m and m.fingerprint == vectors.fingerprint:
                    del wanted[key]
                    yield at, replace(verdict, measurements=replace(m, vectors=vectors))
