"""Counts the submitted pairs that the workers have yet to handle."""

from collections.abc import Iterator

from pairsift.streams.kafka.cluster import SOURCES, Cluster, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader

# A longer backlog is not read, since it holds images. Its offsets are counted, some of which are commit markers.
COUNTED_OFFSETS = 2_000


def backlog(cluster: Cluster, reader: Reader) -> int:
    """Counts what waits for the score workers and the routers. A pair that moves on meanwhile may count twice."""
    records = 0
    for topic, spans in _unhandled(cluster, reader):
        if (offsets := sum(map(len, spans.values()))) > COUNTED_OFFSETS:
            records += offsets
        else:
            records += sum(1 for number, span in spans.items() for _ in reader.read(topic, number, span.start))
    return records


def has_backlog(cluster: Cluster, reader: Reader) -> bool:
    """Says whether anything waits. It stops at the first waiting record, so it is cheap enough to poll."""
    return any(
        reader.first(topic, number, span.start) is not None
        for topic, spans in _unhandled(cluster, reader)
        for number, span in spans.items()
    )


def _unhandled(cluster: Cluster, reader: Reader) -> Iterator[tuple[Topic, dict[int, range]]]:
    """Yields each role's input topic, with the offsets that are left in each partition that has any."""
    for role in (Role.SCORE, Role.ROUTE):
        topic, positions = SOURCES[role], Group(cluster, role).positions()
        bounds = {partition: reader.bounds(topic, partition) for partition in reader.partitions(topic)}
        spans = {number: range(max(first, positions.get(number, 0)), end) for number, (first, end) in bounds.items()}
        yield topic, {number: span for number, span in spans.items() if span}
