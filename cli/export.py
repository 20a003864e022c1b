"""Topics to an output folder."""

from batch.dataset import DatasetWriter
from batch.out_dir import OutDir
from batch.tally import Tally
from streams.reading import Reader
from streams.snapshot import Snapshot
from streams.topics import Layout


def export(layout: Layout, out: OutDir) -> Tally:
    """The caller has claimed the folder."""
    with Reader(layout.cluster) as reader, out.publishing() as staging:
        snapshot = Snapshot(layout, reader, scratch=staging)
        live = snapshot.policy().file
        if live:
            out.policy_path.write_text(live.toml, encoding="utf-8")
        writer = DatasetWriter(staging, live.policy if live else None)
        snapshot.walk(writer.add_verdict, writer.add_accepted)
        return writer.finish(snapshot.images)
