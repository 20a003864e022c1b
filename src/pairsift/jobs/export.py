"""Writes the present state of a pipeline's topics to an output folder, as a dataset."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from pairsift.batch.writers.block_file import format_blocks, stored_blocks
from pairsift.batch.writers.dataset import DatasetWriter
from pairsift.batch.writers.increment import EarlierExport, Position
from pairsift.batch.writers.options import ExportOptions, stored_options
from pairsift.batch.writers.out_dir import (
    BLOCKS,
    FILE_LIST,
    IDENTITY,
    OPTIONS,
    OWNER,
    POLICY,
    RUN,
    SUMMARY,
    VERDICTS,
    WORK_DIR,
    OutDir,
    Owner,
    s3_url,
)
from pairsift.batch.writers.publishing import publishing
from pairsift.batch.writers.s3_folder import S3Folder
from pairsift.batch.writers.verdict_table import originals_of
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

log = logging.getLogger(__name__)

AS_BEFORE = ExportOptions()  # It gives no option, so those that the folder remembers hold.


def export_to(
    pipeline: Pipeline,
    path: Path,
    after: Path | None,
    store: ImageStore | None = None,
    given: ExportOptions = AS_BEFORE,
) -> DatasetWriter:
    """Claims `path` and exports to it. With `after`, it writes only what has changed since that earlier export.

    An option that is not given is that of the folder's last export, or else of `after`, or else of the run.
    """
    topic_set, run = pipeline.topic_set, pipeline.folder
    if run and after and run.path.resolve() in (base := OutDir(after).path.resolve(), base.parent):
        raise PairsiftError(
            f"{after} is written anew by export and block, so it may no longer be what was handed on. "
            "Name the trainer's copy with --after, or an export to another folder."
        )
    if run and OutDir(path).path.resolve() == run.path.resolve() and not after:
        return export(topic_set, run, store=store, given=given)
    owner = Owner("export --after" if after else "export", topic_set.cluster_id, topic_set.cluster.prefix)
    with ExitStack() as stack:
        out = OutDir(stack.enter_context(_on_disk(path)))
        out.url = s3_url(path)
        if after and (out.path / SUMMARY).exists():  # Nobody knows whether a trainer has read that export yet.
            raise PairsiftError(f"{out.path} already holds an export. With --after, each export needs a new --out.")
        earlier = stack.enter_context(closing(EarlierExport(stack.enter_context(_on_disk(after))))) if after else None
        if earlier and not _is_same_pipeline(topic_set, earlier.position):
            raise PairsiftError(f"{after} is an export of another pipeline, so this one cannot go on from it.")
        inherited = earlier.position.options if earlier else stored_options(run) if run else None
        options = given.over(stored_options(out) or inherited)
        if out.url:
            S3Folder(out.url).check(topic_set.identity)
        stack.enter_context(out.claim(owner))
        bind_folder(out, owner, topic_set)
        return export(topic_set, out, earlier, store, options)


def prepare_export(topic_set: TopicSet, out: OutDir, given: ExportOptions) -> None:
    """Stores a run's options before any work is done, and checks that it may write to its folder in S3."""
    out.store(OPTIONS, given.over(stored_options(out)).model_dump_json())
    if out.url:
        S3Folder(out.url).check(topic_set.identity)


def export(
    topic_set: TopicSet,
    out: OutDir,
    earlier: EarlierExport | None = None,
    store: ImageStore | None = None,
    given: ExportOptions = AS_BEFORE,
) -> DatasetWriter:
    """Exports to a folder that the caller has already claimed."""
    options, written = given.over(stored_options(out)), None
    with Reader(topic_set.cluster) as reader:
        blocks = BlockList(topic_set.cluster, reader)
        if forgotten := stored_blocks(out) - blocks.digests:
            raise PairsiftError(
                f"The pipeline has forgotten {len(forgotten):,} of the blocks that it had when {out.path} was written. "
                f"Put them back with `pairsift block --blocks {out.work / BLOCKS}`, and export again."
            )
        # A block may name a file that the last export converted, and that this one will not make again.
        blocks.add(originals_of(earlier.path if earlier else out.path / VERDICTS, blocks.digests))
        while written is None:
            try:
                written = _write(topic_set, reader, out, earlier, store, options)
            except _ExportedAsBlocked as found:
                blocks.add(found.originals)
    if out.url:
        S3Folder(out.url).publish(out)
    if written.without_embeddings:
        log.warning(
            "%s of the exported pairs have no embeddings, since pairsift 0.1.0 or an earlier model scored them. "
            "`pairsift replay --rescore` has them scored again, for the next whole export.",
            f"{written.without_embeddings:,}",
        )
    return written


class _ExportedAsBlocked(Exception):
    """Names the images whose conversion or repair gives the bytes of a blocked image. They must be blocked too."""

    def __init__(self, originals: set[str]) -> None:
        self.originals = originals


def _write(
    topic_set: TopicSet,
    reader: Reader,
    out: OutDir,
    earlier: EarlierExport | None,
    store: ImageStore | None,
    options: ExportOptions,
) -> DatasetWriter:
    # An export of format version 1 has no URLs to carry over, so every record has to be read again.
    start = earlier.position.offsets if earlier and earlier.position.options else None
    with publishing(out) as draft:
        waiting = backlog(topic_set.cluster, reader)
        snapshot = Snapshot(topic_set, reader, start)
        position = Position(topic_set.cluster_id, topic_set.cluster.prefix, snapshot.offsets(), topic_set.identity)
        live = snapshot.policy().file
        with closing(DatasetWriter(draft, live, options, earlier, waiting)) as writer:
            references = ReferenceFiller(store or ImageStore(), writer.add_accepted)
            snapshot.walk(
                writer.add_verdict, references.add, writer.wants, writer.add_origin, with_vectors=options.embeddings
            )
            if gone := references.finish():
                # The folder of an export to S3 is a temporary one, which would take the list with it.
                listing = (Path(tempfile.mkdtemp(prefix="pairsift-")) if out.url else out.work) / "gone.txt"
                listing.write_text("".join(f"{id_}\n" for id_ in gone))
                raise PairsiftError(
                    f"The images of {len(gone):,} accepted pairs have left their store, or have changed. Their ids are "
                    f"in {listing}. Restore them, or leave the pairs out for good with `pairsift block`."
                )
            writer.finish(partial(snapshot.images, store=store), position)
        blocks = snapshot.blocks()
        if originals := originals_of(draft.top / VERDICTS, blocks):
            raise _ExportedAsBlocked(set(originals))
        if live:
            (draft.work / POLICY).write_text(live.toml, encoding="utf-8")
        if not ((owner := out.owner()) and owner.command == RUN):  # A sketch tells something about its picture.
            blocks -= of_kind(Match.COPY, blocks)
        (draft.work / BLOCKS).write_text(format_blocks(blocks))  # The blocks must outlive the topics.
        return writer


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """Yields the path itself, or for one in S3 a temporary folder with all that an export needs to know of it."""
    if not (url := s3_url(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="pairsift-") as folder:
        notes = (f"{WORK_DIR}/{name}" for name in (OWNER, IDENTITY, FILE_LIST, BLOCKS, OPTIONS))
        S3Folder(url.removesuffix(f"/{VERDICTS}")).download([*notes, VERDICTS, SUMMARY], Path(folder))
        try:
            yield Path(folder)
        except PairsiftError as error:
            error.args = (str(error).replace(folder, url),)
            raise


def _is_same_pipeline(topic_set: TopicSet, position: Position) -> bool:
    has_same_names = (position.cluster, position.topic_prefix) == (topic_set.cluster_id, topic_set.cluster.prefix)
    return has_same_names and position.pipeline in (None, topic_set.identity)
