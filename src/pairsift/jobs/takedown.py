"""Takes pairs down: records their blocks, and moves the stored pairs that match out of their output topics."""

import itertools
import logging
from collections.abc import Iterator, Set
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pairsift.batch.writers.block_file import format_blocks, stored_blocks
from pairsift.batch.writers.out_dir import BLOCKS, OutDir
from pairsift.jobs.complaint import Complaint, resolve
from pairsift.jobs.erasure import Erasure, has_unfinished_takedown, note_takedown
from pairsift.jobs.pipeline import Pipeline, open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.blocks import Match, kind_of, of_kind, picture_of, source_block
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.schemas.records import Route
from pairsift.settings import ClusterSettings, ModelSettings, StateSettings
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.identity import TopicsLost, require_same_topics
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet, retention_ms
from pairsift.streams.ops.block_search import Implied, settle, stored_vectors
from pairsift.streams.ops.blocked_assets import clean_assets
from pairsift.streams.ops.blocked_waiting import propose_waiting
from pairsift.streams.ops.dead_records import dead_with_ids, dead_with_images, later_ids
from pairsift.streams.replay.plan import Selection
from pairsift.streams.replay.routers import Routers
from pairsift.streams.replay.run import Request, replay
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.snapshot import Snapshot

log = logging.getLogger(__name__)


class Taken(NamedTuple):
    """A pair that a takedown drops, with the route that it had."""

    match: Match
    route: Route
    id: str
    key: str | None
    text: str


@dataclass(slots=True)
class Takedown:
    cluster: Cluster
    folder: OutDir | None  # Only a run has one.
    taken: list[Taken] = field(default_factory=list)
    blocked_before: int = 0
    unmatched: list[tuple[Match | None, str]] = field(default_factory=list)  # What was named, and no stored pair has.
    without_copies: list[str] = field(default_factory=list)  # The images that only their exact bytes will match.
    unembedded: int = 0  # The stored pairs that could not be searched for copies.
    new_version: int | None = None  # The version of the policy whose assets lack the pictures, if one was needed.
    retention_ms: dict[Topic, int] = field(default_factory=dict)  # Of the topics that keep every image. -1 is for ever.


def block_pairs(
    complaint: Complaint,
    scoring: ModelSettings,
    work: StateSettings,
    run: Path | None,
    kafka: ClusterSettings,
    on_progress: OnProgress,
    *,
    dry_run: bool = False,
) -> Takedown:
    """Blocks pairs for good, and erases them from a run's folder. A dry run only finds the pairs."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline:
        resolved = resolve(pipeline, complaint, scoring)
        if dry_run:
            with Reader(pipeline.topic_set.cluster) as reader:
                takedown = _survey(pipeline, reader, resolved.named.keys(), resolved.implied)[0]
        else:
            state_dir = pipeline.state_dir(work.state_dir)
            takedown = take_down(pipeline, resolved.named.keys(), state_dir, on_progress, resolved.implied)
            _export(pipeline)
    unmatched = [(kind, resolved.named[block]) for kind, block in takedown.unmatched]
    return replace(takedown, unmatched=unmatched, without_copies=resolved.without_copies)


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
        dead = dead_with_ids(topic_set, reader, of_kind(Match.ID, digests))
        blocks = BlockList(topic_set.cluster, reader)
        blocks.add(digests | later_ids(dead))
        require_same_topics(topic_set.cluster, topic_set.topic_ids, reader)
        LivePolicy(topic_set.cluster, reader).seal()
    if pipeline.folder:
        pipeline.folder.store(BLOCKS, format_blocks(blocks.digests | stored_blocks(pipeline.folder)))


def take_down(
    pipeline: Pipeline, digests: Set[str], state_dir: Path, on_progress: OnProgress, implied: Implied | None = None
) -> Takedown:
    """Records the blocks, and returns once every stored pair that matches, dead ones too, has been dropped.

    In a run's folder they are erased when the folder is closed. Export before that, since its files hold them too.
    """
    topic_set, folder, implied = pipeline.topic_set, pipeline.folder, implied or {}
    if folder:
        note_takedown(folder)
    record_blocks(pipeline, digests | implied.keys())
    with Reader(topic_set.cluster) as reader:
        # The search comes after this: once every router knows the blocks, no new pair can slip past them.
        with Routers(topic_set, reader, state_dir, pipeline.worker_name) as routers:
            routers.wait(partial(on_progress, "Waiting for routers"))
        blocks, live = BlockList(topic_set.cluster, reader), LivePolicy(topic_set.cluster, reader)
        implied = settle(reader, blocks, digests) | implied
        takedown, moving = _survey(pipeline, reader, digests, implied)
        record_blocks(pipeline, moving)
        ids, version = {taken.id for taken in takedown.taken}, live.version
        if folder:
            ids |= _blocked_ids(topic_set, reader)
        partitions = {topic_set.partition_for(id_) for id_ in ids}
        stored = itertools.chain.from_iterable(stored_vectors(reader, partition, ids) for partition in partitions)
        assets = clean_assets(reader, live, blocks.pictures, (vectors for _, vectors in stored))
        if live.version != version:
            takedown.new_version = live.version
        raw_end = propose_waiting(topic_set, reader, blocks.digests) if folder and folder.kafka.exists() else 0
        if folder and assets:  # A copy can take a pair's place only with a margin from the new bank.
            moving |= {v.id for v in Snapshot(topic_set, reader).stored_verdicts() if v.duplicate_of}
        replay(topic_set, Request(Selection(digests=digests | moving)), state_dir, pipeline.worker_name, on_progress)
        if folder:
            ids = _blocked_ids(topic_set, reader)
            note_takedown(folder, Erasure(prefix=topic_set.cluster.prefix, ids=ids, assets=assets, raw_end=raw_end))
    takedown.retention_ms = retention_ms(topic_set.cluster, (Topic.RAW, Topic.SCORED))
    return takedown


def take_down_again(pipeline: Pipeline, on_progress: OnProgress) -> None:
    """Applies all the blocks of a run, so that the pairs which came since they were recorded are erased too."""
    with Reader(pipeline.topic_set.cluster) as reader:
        digests = BlockList(pipeline.topic_set.cluster, reader).digests
    if digests:
        take_down(pipeline, digests, pipeline.state_dir(), on_progress)
    elif pipeline.folder and has_unfinished_takedown(pipeline.folder):  # It was killed before it had recorded any.
        note_takedown(pipeline.folder, Erasure(prefix=pipeline.topic_set.cluster.prefix))


def finish_takedown(pipeline: Pipeline) -> None:
    """Does what a killed takedown had left to do in a run's folder. A failure does not hold up the command at hand."""
    assert pipeline.folder
    log.info("Finishing a takedown that was interrupted")
    try:
        take_down_again(pipeline, lambda *_: None)
        _export(pipeline)
    except PairsiftError as error:
        note_takedown(pipeline.folder)
        log.warning("The blocked pairs have not been erased from %s yet: %s", pipeline.folder.path, error)


def _export(pipeline: Pipeline) -> None:
    if pipeline.folder:  # A run's shards and its report hold the pairs too.
        from pairsift.jobs.export import export

        export(pipeline.topic_set, pipeline.folder)


def _blocked_ids(topic_set: TopicSet, reader: Reader) -> set[str]:
    return {verdict.id for verdict in Snapshot(topic_set, reader).stored_verdicts() if verdict.is_blocked}


def _survey(pipeline: Pipeline, reader: Reader, named: Set[str], implied: Implied) -> tuple[Takedown, set[str]]:
    """Finds the stored pairs that the blocks match. Also returns the blocks that their verdicts show."""
    topic_set = pipeline.topic_set
    causes = implied | {block: block for block in named}
    dead = dead_with_images(topic_set, reader, of_kind(Match.IMAGE, causes))
    causes |= {id_: causes[digest] for id_, digest in dead.items() if id_ not in named}
    takedown, moving, matched = Takedown(topic_set.cluster, pipeline.folder), set[str](), set[str]()
    models = {picture_of(block)[1] for block in of_kind(Match.COPY, causes)}
    for verdict in Snapshot(topic_set, reader).stored_verdicts():
        own = (verdict.id, verdict.image_sha256, verdict.source and source_block(verdict.source))
        if not (blocks := [block for block in own if block and block in causes]):
            m = verdict.measurements
            if models and m and not verdict.is_blocked:
                takedown.unembedded += not (m.signals.embedded and m.fingerprint in models)
            continue
        moving.update(blocks)
        matched.update(cause for block in blocks for cause in _chain(block, causes))
        if verdict.is_blocked:
            takedown.blocked_before += 1
        else:
            match = kind_of(causes[blocks[0]])
            assert match
            takedown.taken.append(Taken(match, verdict.route, verdict.id, verdict.key, verdict.crawled_text))
    unmatched = ((kind_of(block), block) for block in sorted(named - matched))
    takedown.unmatched = [(kind, block) for kind, block in unmatched if kind is not Match.COPY]
    return takedown, moving


def _chain(block: str, causes: Implied) -> Iterator[str]:
    """Yields a block, the one that led to it, and so on."""
    yield block
    if causes.get(block, block) != block:
        yield from _chain(causes[block], causes)
