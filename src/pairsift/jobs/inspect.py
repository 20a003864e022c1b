"""Checks on a pipeline's pairs without changing anything: on all of them, or on one."""

from collections.abc import Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.settings import ClusterSettings
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.audit import Audit, audit
from pairsift.streams.ops.history import History, find
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.live_policy import LivePolicy


@dataclass(frozen=True, slots=True)
class Explanation:
    histories: list[History]  # Several pairs can share a crawler's key or an image's URI.
    policies: LivePolicy
    blocks: Set[str]


def audit_pipeline(run: Path | None, kafka: ClusterSettings, on_progress: OnProgress) -> Audit:
    """Checks that each pair is in exactly one output topic, or still waits. Workers may be running."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        return audit(pipeline.topic_set, partial(on_progress, "Auditing"))


def explain_pair(name: str, run: Path | None, kafka: ClusterSettings) -> Explanation:
    """`name` is a pair's id, the crawler's key, or an image's URI."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline, Reader(cluster := pipeline.topic_set.cluster) as reader:
        if not (histories := find(pipeline.topic_set, reader, name)):
            raise PairsiftError(f"No pair has the id or the key {name!r}.")
        return Explanation(histories, LivePolicy(cluster, reader), BlockList(cluster, reader).digests)
