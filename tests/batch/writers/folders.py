"""Writes exports of made-up pairs, with no broker."""

import json
from contextlib import ExitStack, closing

from pairsift.batch.writers.dataset import DatasetWriter
from pairsift.batch.writers.increment import EarlierExport, Position
from pairsift.batch.writers.options import ExportOptions
from pairsift.batch.writers.out_dir import OutDir
from pairsift.batch.writers.publishing import publishing
from pairsift.schemas.records import Routed
from pairsift.schemas.routing.decide import verdict_on
from tests.support import B32, encoded, photo

JPEG = encoded(photo(), "JPEG")


def publish(folder, proposals, after=None, policy=B32, **options):
    """Returns the summary."""
    with ExitStack() as stack:
        earlier = after and stack.enter_context(closing(EarlierExport(after)))
        draft = stack.enter_context(publishing(OutDir(folder)))
        writer = stack.enter_context(closing(DatasetWriter(draft, policy, ExportOptions(**options), earlier)))
        for proposed in proposals:
            writer.add_verdict(verdict := verdict_on(proposed, B32.policy, 1))
            writer.add_origin(routed := Routed(proposed.pair, verdict))
            if verdict.route == "accept" and writer.wants(verdict):
                writer.add_accepted(routed)
        writer.finish(lambda route, ids: [(id_, JPEG) for id_ in sorted(ids)[:1]], Position("cluster", "prefix.", {}))
    return json.loads((folder / "summary.json").read_text())
