"""Topics to an output folder."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from batch.dataset import DatasetWriter
from batch.increment import EarlierExport, Position
from batch.out_dir import SUMMARY, OutDir, Owner
from cli.pipeline import Pipeline
from models.store import ImageStore
from schemas.errors import PairsiftError
from schemas.records import Routed
from streams.reading import Reader
from streams.references import with_images
from streams.snapshot import Snapshot
from streams.topics import Layout

REFERENCES = 256  # Fetched together.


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
        if earlier and (earlier.position.cluster, earlier.position.topic_prefix) != (owner.cluster, owner.topic_prefix):
            raise PairsiftError(f"{after} is an export of another pipeline, so this one cannot go on from it.")
        stack.enter_context(out.claim(owner))
        out.bind(owner)
        return export(layout, out, earlier, store)


def export(
    layout: Layout, out: OutDir, earlier: EarlierExport | None = None, store: ImageStore | None = None
) -> DatasetWriter:
    """The caller has claimed the folder."""
    with Reader(layout.cluster) as reader, out.publishing() as staging:
        snapshot = Snapshot(layout, reader, earlier.position.offsets if earlier else None)
        position = Position(layout.cluster_id, layout.cluster.prefix, snapshot.offsets())
        live = snapshot.policy().file
        writer = DatasetWriter(staging, live.policy if live else None, earlier)
        store, references = store or ImageStore(), list[Routed]()

        def add_references() -> None:
            for routed, pair in zip(references, with_images(store, references), strict=True):
                if pair is None:
                    raise PairsiftError(
                        f"{routed.pair.image_uri!r} is gone, or is no longer the image that was accepted. "
                        f"Restore it, or leave its pair out with `pairsift block {routed.verdict.id}`."
                    )
                writer.add_accepted(Routed(pair, routed.verdict))
            references.clear()

        def add(routed: Routed) -> None:
            (writer.add_accepted if routed.pair.image else references.append)(routed)
            if len(references) == REFERENCES:
                add_references()

        snapshot.walk(writer.add_verdict, add, writer.wants)
        add_references()
        writer.finish(partial(snapshot.images, store=store), position)
        if live:
            out.policy_path.write_text(live.toml, encoding="utf-8")
        return writer
