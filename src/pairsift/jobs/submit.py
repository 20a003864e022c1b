"""Sends pairs to a pipeline on a cluster."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from pairsift.jobs.wiring import read_options
from pairsift.schemas.records import Pair, Reason
from pairsift.settings import ReadSettings
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.submit import submit
from pairsift.streams.state.live_policy import LivePolicy


@dataclass(frozen=True, slots=True)
class Submission:
    pairs: int
    faults: Counter[Reason]  # Counts the pairs that could not be read. They are sent too, and end up in `dead`.


def submit_pairs(cluster: Cluster, pairs: Iterable[Pair], partitions: int | None = None) -> Submission:
    """Creates the topics of a new pipeline, sends the pairs to `raw`, and returns once the brokers have them all.

    Each pair is sent as `pairs` yields it, so the caller follows the progress, or stops early, in that iterator.
    """
    return Submission(*submit(ensure_topics(cluster, partitions).cluster, pairs))


def has_policy(cluster: Cluster) -> bool:
    """A pipeline without a policy has never had a router, which often means that the topic prefix is mistyped."""
    with Reader(cluster) as reader:
        return bool(LivePolicy(cluster, reader).versions)


def read_pairs(inputs: Sequence[Path] | BinaryIO, settings: ReadSettings) -> tuple[Iterator[Pair], int | None]:
    """Returns the pairs of files or of a JSON Lines stream, and their number, which is unknown for a stream.

    An image that is given by reference stays a reference, for the score workers to read.
    """
    from pairsift.batch.readers.discover import open_inputs
    from pairsift.batch.readers.tables.jsonl import stream_jsonl

    options = replace(read_options(settings), keeps_references=True)
    if isinstance(inputs, Sequence):
        source = open_inputs(inputs, options)
        return source.pairs(), source.count
    return stream_jsonl(io.TextIOWrapper(inputs, settings.encoding, "surrogateescape"), options), None
