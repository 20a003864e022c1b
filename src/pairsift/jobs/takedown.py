"""Takes pairs down: records their blocks, and moves the stored pairs that match out of their output topics."""

import hashlib
import logging
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pairsift.batch.writers.block_file import format_blocks, stored_blocks
from pairsift.batch.writers.out_dir import BLOCKS, VERDICTS, OutDir
from pairsift.jobs.pipeline import Pipeline, open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.schemas.records import DIGEST
from pairsift.settings import ClusterSettings, StateSettings
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.identity import TopicsLost, require_same_topics
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet, retention_ms
from pairsift.streams.ops.dead_records import dead_with_ids, dead_with_images, later_ids
from pairsift.streams.ops.history import ID, find
from pairsift.streams.replay.plan import Findings, Selection
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Takedown:
    findings: Findings
    unmatched: list[str]  # No stored pair has these ids and image hashes.
    retention_ms: dict[Topic, int]  # It covers the topics that keep a copy of every image. -1 means for ever.
    cluster: Cluster
    folder: OutDir | None  # Only a run has one.


def block_pairs(
    digests: Set[str],
    images: Sequence[str],
    work: StateSettings,
    run: Path | None,
    kafka: ClusterSettings,
    on_progress: OnProgress,
) -> Takedown:
    """Blocks pairs for good. `digests` are pair ids and image hashes, and `images` are as for `image_hash`."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        named = digests | {image_hash(pipeline.topic_set, name) for name in images}
        originals = _originals(pipeline, images, named)
        takedown = take_down(pipeline, named | originals.keys(), pipeline.state_dir(work.state_dir), on_progress)
        if pipeline.folder:  # A run's shards and its report hold the pairs too.
            from pairsift.jobs.export import export

            export(pipeline.topic_set, pipeline.folder)
    return replace(takedown, unmatched=sorted(set(takedown.unmatched) - set(originals.values())))


def _originals(pipeline: Pipeline, images: Sequence[str], digests: Set[str]) -> dict[str, str]:
    """A complaint may come with a file that an export converted. This maps the crawled file's hash to that file's."""
    from pairsift.batch.writers.verdict_table import originals_of
    from pairsift.jobs.converted_files import converted_from

    originals = originals_of(pipeline.folder.path / VERDICTS, digests) if pipeline.folder else {}
    for name in images:
        if Path(name).is_file() and (crawled := converted_from(pipeline.topic_set, Path(name))):
            log.info("An export made %s from the image %s, which is blocked too", name, crawled)
            originals[crawled] = image_hash(pipeline.topic_set, name)
    return originals


def image_hash(topic_set: TopicSet, name: str) -> str:
    """Returns an image's SHA-256. `name` is the image's file, that hash, or the id of a pair that has the image."""
    if Path(name).is_file():
        with Path(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = name.strip().lower()
    if ID.fullmatch(digest):
        with Reader(topic_set.cluster) as reader:
            verdict = next(
                (history.latest for history in find(topic_set, reader, digest) if history.id == digest), None
            )
            if verdict and verdict.image_sha256:
                return verdict.image_sha256
            for routed in list(dead_with_ids(topic_set, reader, {digest})):
                if routed.pair.image:
                    return hashlib.sha256(routed.pair.image).hexdigest()
    elif DIGEST.fullmatch(digest):
        return digest
    raise PairsiftError(f"--image {name} is not a file, a SHA-256 or the id of a pair with one. Nothing was blocked.")


def list_blocks(run: Path | None, cluster: Cluster) -> set[str]:
    """Returns the blocks even if the pipeline has lost its pairs, since that is when they must go to a new one."""
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(open_pipeline(run, cluster)).topic_set.cluster
        except TopicsLost as error:
            if not error.lost or {Topic.BLOCKS, Topic.POLICY} & set(error.lost):
                raise
        return BlockList(cluster, stack.enter_context(Reader(cluster))).digests


def record_blocks(pipeline: Pipeline, digests: Set[str]) -> None:
    """Stores blocks without moving any pair. From then on no router accepts these pairs, and no export has them."""
    topic_set = pipeline.topic_set
    with Reader(topic_set.cluster) as reader:
        dead = dead_with_ids(topic_set, reader, {digest for digest in digests if ID.fullmatch(digest)})
        blocks = BlockList(topic_set.cluster, reader)
        blocks.add(digests | later_ids(dead))
        require_same_topics(topic_set.cluster, topic_set.topic_ids, reader)
        LivePolicy(topic_set.cluster, reader).seal()
    if pipeline.folder:
        pipeline.folder.store(BLOCKS, format_blocks(blocks.digests | stored_blocks(pipeline.folder)))


def take_down(pipeline: Pipeline, digests: Set[str], state_dir: Path, on_progress: OnProgress) -> Takedown:
    """Records the blocks, and returns once every stored pair that matches, dead ones too, has been dropped."""
    topic_set = pipeline.topic_set

    def block(named: Set[str]) -> Findings:
        record_blocks(pipeline, named)
        return replay(
            topic_set, Request(Selection(digests=named)), state_dir, pipeline.worker_name, on_progress
        ).findings

    findings = block(digests)
    # Dead records are searched last: once every router knows the blocks, no new one can have a blocked image.
    with Reader(topic_set.cluster) as reader:
        dead = dead_with_images(topic_set, reader, {digest for digest in digests if not ID.fullmatch(digest)})
    if dead:
        findings.add(block(set(dead)))
    unmatched = sorted(digests - findings.named - set(dead.values()))
    retention = retention_ms(topic_set.cluster, (Topic.RAW, Topic.SCORED))
    return Takedown(findings, unmatched, retention, topic_set.cluster, pipeline.folder)
