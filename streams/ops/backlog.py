"""Counts the submitted pairs that the workers have yet to handle."""

from pairsift.streams.kafka.cluster import SOURCES, Cluster, Role
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader

# A longer backlog is not read, since it holds images. Its offsets are counted, some of which are commit markers.
COUNTED_OFFSETS = 2_000


def backlog(cluster: Cluster, reader: Reader) -> int:
    """Counts what waits for the score workers and the routers. A pair that moves on meanwhile may count twice."""
    records = 0
    for role in (Role.SCORE, Role.ROUTE):
        topic, positions = SOURCES[role], Group(cluster, role).positions()
        bounds = {partition: reader.bounds(topic, partition) for partition in reader.partitions(topic)}
        spans = {number: range(max(first, positions.get(number, 0)), end) for number, (first, end) in bounds.items()}
        if (offsets := sum(map(len, spans.values()))) > COUNTED_OFFSETS:
            records += offsets
        else:
            records += sum(1 for number, span in spans.items() if span for _ in reader.read(topic, number, span.start))
    return records
