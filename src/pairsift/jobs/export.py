"""Writes the present state of a pipeline's topics to an output folder, as a dataset."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from pairsift.batch.writers.block_file import format_blocks, stored_blocks
from pairsift.batch.writers.dataset import DatasetWriter
from pairsift.batch.writers.increment import EarlierExport, Position
from pairsift.batch.writers.out_dir import BLOCKS, POLICY, RUN, SUMMARY, OutDir, Owner
from pairsift.batch.writers.publishing import publishing
from pairsift.jobs.pipeline import Pipeline, bind_folder
from pairsift.models.storage.store import ImageStore
from pairsift.schemas.blocks import Match, of_kind
from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.backlog import backlog
from pairsift.streams.ops.references import ReferenceFiller
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.snapshot import Snapshot


def export_to(pipeline: Pipeline, path: Path, after: Path | None, store: ImageStore | None = None) -> DatasetWriter:
    """Claims `path` and exports to it. With `after`, it writes only what has changed since that earlier export."""
    topic_set, out = pipeline.topic_set, OutDir(path)
    if after and (path / SUMMARY).exists():  # Nobody knows whether a trainer has read that export yet.
        raise PairsiftError(f"{path} already holds an export. With --after, each export needs a new --out.")
    if pipeline.folder and after and pipeline.folder.path.resolve() in (after.resolve(), after.resolve().parent):
        raise PairsiftError(
            f"{after} is written anew by export and block, so it may no longer be what was handed on. "
            "Name the trainer's copy with --after, or an export to another folder."
        )
    if pipeline.folder and path.resolve() == pipeline.folder.path.resolve() and not after:
        return export(topic_set, pipeline.folder, store=store)
    owner = Owner("export --after" if after else "export", topic_set.cluster_id, topic_set.cluster.prefix)
    with ExitStack() as stack:
        earlier = stack.enter_context(closing(EarlierExport(after))) if after else None
        if earlier and not _is_same_pipeline(topic_set, earlier.position):
            raise PairsiftError(f"{after} is an export of another pipeline, so this one cannot go on from it.")
        stack.enter_context(out.claim(owner))
        bind_folder(out, owner, topic_set)
        return export(topic_set, out, earlier, store)


def export(
    topic_set: TopicSet, out: OutDir, earlier: EarlierExport | None = None, store: ImageStore | None = None
) -> DatasetWriter:
    """Exports to a folder that the caller has already claimed."""
    with Reader(topic_set.cluster) as reader:
        blocks = BlockList(topic_set.cluster, reader)
        if forgotten := stored_blocks(out) - blocks.digests:
            raise PairsiftError(
                f"The pipeline has forgotten {len(forgotten):,} of the blocks that it had when {out.path} was written. "
                f"Put them back with `pairsift block --blocks {out.work / BLOCKS}`, and export again."
            )
        while True:
            try:
                return _write(topic_set, reader, out, earlier, store)
            except _RepairedIntoBlocked as found:
                blocks.add(found.originals)


class _RepairedIntoBlocked(Exception):
    """Names the damaged images whose repair gives exactly the bytes of a blocked image. They must be blocked too."""

    def __init__(self, originals: set[str]) -> None:
        self.originals = originals


def _write(
    topic_set: TopicSet, reader: Reader, out: OutDir, earlier: EarlierExport | None, store: ImageStore | None
) -> DatasetWriter:
    with publishing(out) as draft:
        waiting = backlog(topic_set.cluster, reader)
        snapshot = Snapshot(topic_set, reader, earlier.position.offsets if earlier else None)
        position = Position(topic_set.cluster_id, topic_set.cluster.prefix, snapshot.offsets(), topic_set.identity)
        live = snapshot.policy().file
        writer = DatasetWriter(draft, live.policy if live else None, earlier, waiting)
        references = ReferenceFiller(store or ImageStore(), writer.add_accepted)
        snapshot.walk(writer.add_verdict, references.add, writer.wants)
        if gone := references.finish():
            (listing := out.work / "gone.txt").write_text("".join(f"{id_}\n" for id_ in gone))
            raise PairsiftError(
                f"The images of {len(gone):,} accepted pairs have left their store, or have changed. Their ids are in "
                f"{listing}. Restore them, or leave the pairs out for good with `pairsift block`."
            )
        blocks = snapshot.blocks()
        if originals := {original for repaired, original in writer.repairs if repaired in blocks}:
            raise _RepairedIntoBlocked(originals)
        writer.finish(partial(snapshot.images, store=store), position)
        if live:
            (draft.work / POLICY).write_text(live.toml, encoding="utf-8")
        if not ((owner := out.owner()) and owner.command == RUN):  # A sketch tells something about its picture.
            blocks -= of_kind(Match.COPY, blocks)
        (draft.work / BLOCKS).write_text(format_blocks(blocks))  # The blocks must outlive the topics.
        return writer


def _is_same_pipeline(topic_set: TopicSet, position: Position) -> bool:
    has_same_names = (position.cluster, position.topic_prefix) == (topic_set.cluster_id, topic_set.cluster.prefix)
    return has_same_names and position.pipeline in (None, topic_set.identity)
