"""Topics to an output folder."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from batch.block_file import format_blocks
from batch.dataset import DatasetWriter
from batch.increment import EarlierExport, Position
from batch.out_dir import BLOCKS, POLICY, SUMMARY, OutDir, Owner
from batch.publishing import publishing
from cli.pipeline import Pipeline, bind_folder
from models.store import ImageStore
from schemas.errors import PairsiftError
from streams.backlog import backlog
from streams.reading import Reader
from streams.references import ReferenceFiller
from streams.snapshot import Snapshot
from streams.topics import Layout


def export_to(pipeline: Pipeline, path: Path, after: Path | None, store: ImageStore | None = None) -> DatasetWriter:
    layout, out = pipeline.layout, OutDir(path)
    if after and (path / SUMMARY).exists():  # A trainer may have taken it in already, or not yet.
        raise PairsiftError(f"{path} already holds an export. With --after, each export needs a new --out.")
    if pipeline.folder and after and pipeline.folder.path.resolve() in (after.resolve(), after.resolve().parent):
        raise PairsiftError(
            f"{after} is written anew by export and block, so it may no longer be what was handed on. "
            "Name the trainer's copy with --after, or an export to another folder."
        )
    if pipeline.folder and path.resolve() == pipeline.folder.path.resolve() and not after:
        return export(layout, pipeline.folder, store=store)
    owner = Owner("export --after" if after else "export", layout.cluster_id, layout.cluster.prefix)
    with ExitStack() as stack:
        earlier = stack.enter_context(closing(EarlierExport(after))) if after else None
        if earlier and not _is_of(layout, earlier.position):
            raise PairsiftError(f"{after} is an export of another pipeline, so this one cannot go on from it.")
        stack.enter_context(out.claim(owner))
        bind_folder(out, owner, layout)
        return export(layout, out, earlier, store)


def export(
    layout: Layout, out: OutDir, earlier: EarlierExport | None = None, store: ImageStore | None = None
) -> DatasetWriter:
    """The caller has claimed the folder."""
    with Reader(layout.cluster) as reader, publishing(out) as draft:
        waiting = backlog(layout.cluster, reader)
        snapshot = Snapshot(layout, reader, earlier.position.offsets if earlier else None)
        position = Position(layout.cluster_id, layout.cluster.prefix, snapshot.offsets(), layout.identity)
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
        writer.finish(partial(snapshot.images, store=store), position)
        if live:
            (draft.work / POLICY).write_text(live.toml, encoding="utf-8")
        (draft.work / BLOCKS).write_text(format_blocks(snapshot.blocks()))  # They must outlive the topics.
        return writer


def _is_of(layout: Layout, position: Position) -> bool:
    has_same_names = (position.cluster, position.topic_prefix) == (layout.cluster_id, layout.cluster.prefix)
    return has_same_names and position.pipeline in (None, layout.identity)
