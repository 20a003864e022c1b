"""The pipeline that a command works on: on a cluster, or in the folder of a run."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from batch.out_dir import OutDir
from schemas.errors import PairsiftError
from streams.cluster import DEFAULT_PREFIX, Cluster
from streams.embedded.broker import embedded_broker
from streams.embedded.jars import cache_dir
from streams.topics import Layout, ensure_topics

log = logging.getLogger(f"pairsift.{__name__}")

EMBEDDED = "embedded"
RUN = "run"  # The command that owns a run's folder, and the name of its workers.


@dataclass(frozen=True, slots=True)
class Pipeline:
    layout: Layout
    folder: OutDir | None = None  # Of a run. It is claimed, so the run has ended.

    @property
    def worker_name(self) -> str | None:
        return RUN if self.folder else None

    def state_dir(self, named: Path | None = None) -> Path:
        return self.folder.work / "state" if self.folder else named or cache_dir() / "state"


@contextmanager
def open_pipeline(
    run: Path | None, cluster: Cluster, *, create: bool = False, partitions: int | None = None
) -> Iterator[Pipeline]:
    if run is None:
        yield Pipeline(ensure_topics(cluster, partitions, create=create))
        return
    folder = OutDir(run)
    if not (owner := folder.owner()):
        raise PairsiftError(f"{run} is not the --out of a run, or has lost its {folder.work.name} folder.")
    if owner.command != RUN:
        raise PairsiftError(f"{run} is an export. Leave out --run, and name its cluster with --bootstrap-servers.")
    with ExitStack() as stack:
        stack.enter_context(folder.claim(owner))
        if owner.cluster == EMBEDDED:
            if not folder.kafka.exists():
                raise PairsiftError(f"The topics of this run, {folder.kafka}, have been deleted.")
            log.info("Starting Kafka")
            cluster = Cluster(
                stack.enter_context(embedded_broker(folder.kafka)).address, owner.topic_prefix or DEFAULT_PREFIX
            )
        else:
            cluster = replace(cluster, prefix=owner.topic_prefix or own_prefix(folder))
            if cluster.describe().cluster_id != owner.cluster:
                raise PairsiftError(f"{run} was not run on {cluster.bootstrap_servers}. Pass its --bootstrap-servers.")
        yield Pipeline(ensure_topics(cluster, create=False), folder)


def own_prefix(folder: OutDir) -> str:
    """On a shared cluster a run gets topics of its own, so that it mixes with no other run and no crawler."""
    return f"{DEFAULT_PREFIX}run-{folder.remember('run', uuid.uuid4().hex[:8])}."
