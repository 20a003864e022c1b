"""Finds the records of a few pairs in the output topics. A move needs them, since the routers keep no images."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from pairsift.models.dedup.finder import Move
from pairsift.schemas.records import Pair
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.reader import Reader, key_of, time_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.stages.departures import SKEW_MS
from pairsift.streams.state.outputs import decode_routed

NEAR_MS = 1_000  # A pair's record is written with its verdict, so it is nearly always this close in time.


def find_records(topic_set: TopicSet, reader: Reader, moves: list[Move]) -> Iterator[tuple[Move, Pair]]:
    """Yields each move with its pair, unless that has expired or has moved on."""
    places = defaultdict[tuple[Topic, int], dict[str, Move]](dict)
    for move in moves:
        places[OUTPUT_TOPICS[move.route], topic_set.partition_for(move.id)][move.id] = move
    for (topic, partition), wanted in places.items():
        spans: list[tuple[int, float]] = []
        for at in sorted(move.routed_at for move in wanted.values()):
            start = spans.pop()[0] if spans and at - NEAR_MS <= spans[-1][1] else at - NEAR_MS
            spans.append((start, at + NEAR_MS))
        for span in spans:
            yield from _search(reader, topic, partition, wanted, *span)
        # Compaction may have left only a later copy of the verdict, and the brokers' clocks may differ.
        if wanted:
            start = min(move.arrived_at for move in wanted.values()) - SKEW_MS
            yield from _search(reader, topic, partition, wanted, start, spans[-1][1] + SKEW_MS)
        if wanted:
            yield from _search(reader, topic, partition, wanted, 0, float("inf"))


def _search(
    reader: Reader, topic: Topic, partition: int, wanted: dict[str, Move], start_ms: int, end_ms: float
) -> Iterator[tuple[Move, Pair]]:
    """Reads the records between two times, and takes those that it finds out of `wanted`."""
    with closing(reader.read(topic, partition, reader.offset_at(topic, partition, start_ms))) as records:
        while wanted and (record := next(records, None)) is not None and time_of(record) <= end_ms:
            if (move := wanted.get(key_of(record))) and record.value() is not None:
                routed = decode_routed(record)
                if routed.verdict.revision >= move.revision:
                    del wanted[move.id]
                    yield move, routed.pair
