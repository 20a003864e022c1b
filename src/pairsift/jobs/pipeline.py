"""Opens the pipeline that a job works on, which is on a cluster or in the folder of a run."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pairsift.batch.writers.out_dir import BLOCKS, EMBEDDED, IDENTITY, RUN, STATE, VERDICTS, OutDir, Owner
from pairsift.jobs.erasure import erase, has_unfinished_takedown
from pairsift.schemas.errors import PairsiftError
from pairsift.streams.embedded.broker import embedded_broker
from pairsift.streams.embedded.jars import cache_dir
from pairsift.streams.kafka.cluster import DEFAULT_PREFIX, Cluster, Topic
from pairsift.streams.kafka.identity import TopicsLost
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet, ensure_topics

log = logging.getLogger(__name__)

CLOCK_SKEW_S = 5  # The clocks of this machine and of a broker may differ by this much.


@dataclass(frozen=True, slots=True)
class Pipeline:
    topic_set: TopicSet
    folder: OutDir | None = None  # Only a run has one. It is claimed, so no other command works on it.
    watch: Callable[[], None] = lambda: None  # Raises if the folder's own broker has stopped.

    @property
    def worker_name(self) -> str | None:
        return RUN if self.folder else None

    def state_dir(self, named: Path | None = None) -> Path:
        return self.folder.work / STATE if self.folder else named or cache_dir() / "state"


@contextmanager
def open_pipeline(
    run: Path | None, cluster: Cluster, *, create: bool = False, partitions: int | None = None
) -> Iterator[Pipeline]:
    """Opens the topics of the run in the folder `run`, or else those on `cluster`, which `create` lets it make."""
    if run is None:
        yield Pipeline(ensure_topics(cluster, partitions, create=create))
        return
    folder = OutDir(run)
    if not (owner := folder.owner()):
        raise PairsiftError(f"{run} is not the --out of a run, or has lost its {folder.work.name} folder.")
    if owner.command != RUN:
        raise PairsiftError(f"{run} is an export. Leave out --run, and name its cluster with --bootstrap-servers.")
    if owner.cluster != EMBEDDED and cluster.describe().cluster_id != owner.cluster:
        raise PairsiftError(f"{run} was not run on {cluster.bootstrap_servers}. Pass its --bootstrap-servers.")
    with open_run(folder, owner, None if owner.cluster == EMBEDDED else cluster) as pipeline:
        yield pipeline


@contextmanager
def open_run(folder: OutDir, owner: Owner, shared: Cluster | None) -> Iterator[Pipeline]:
    """Claims a run's folder, and opens its topics, which are on a shared cluster or else in the folder.

    Only a new folder gets new topics, since empty ones would have forgotten the blocks and the policy.
    """
    with folder.claim(owner):
        with _open_topics(folder, owner, shared) as pipeline:
            if has_unfinished_takedown(folder):
                from pairsift.jobs.takedown import finish_takedown

                finish_takedown(pipeline)
            yield pipeline
        erase(folder)


@contextmanager
def _open_topics(folder: OutDir, owner: Owner, shared: Cluster | None) -> Iterator[Pipeline]:
    with ExitStack() as stack:
        is_new = folder.owner() is None
        if shared:
            cluster, broker = replace(shared, prefix=owner.topic_prefix or _own_prefix(folder)), None
        elif is_new or (folder.kafka / "topics").exists():
            log.info("Starting Kafka")
            broker = stack.enter_context(embedded_broker(folder.kafka, private=True))
            cluster = broker.cluster(owner.topic_prefix or DEFAULT_PREFIX)
        else:
            raise _orphaned_error(folder, f"The topics of this run, {folder.kafka}, have been deleted.")
        try:
            topic_set = ensure_topics(cluster, 1, create=is_new, any_prefix=True)
        except TopicsLost as error:
            raise _orphaned_error(folder, f"This run's topics are not all there: {error.problem}") from error
        if shared and is_new:
            _require_unused(cluster)
            log.info("This run's topics start with %s", cluster.prefix)
        bind_folder(folder, owner, topic_set)
        yield Pipeline(topic_set, folder, broker.check) if broker else Pipeline(topic_set, folder)


def bind_folder(folder: OutDir, owner: Owner, topic_set: TopicSet) -> None:
    """Ties a claimed folder to this pipeline for good. Refuses one written from earlier topics of the same names."""
    if (before := folder.owner()) and folder.stored(IDENTITY) is None:
        _migrate(folder, before, topic_set)
    if folder.remember(IDENTITY, topic_set.identity) != topic_set.identity:
        raise _replaced_error(folder, topic_set)
    folder.bind(owner)


def _migrate(folder: OutDir, owner: Owner, topic_set: TopicSet) -> None:
    """Works out what a folder of format version 1 does not record: its pipeline, its files and its original path."""
    from pairsift.batch.writers.increment import EarlierExport
    from pairsift.batch.writers.publishing import list_version_1_files
    from pairsift.streams.state.snapshot import Snapshot

    with Reader(topic_set.cluster) as reader:
        snapshot = Snapshot(topic_set, reader)
        if (folder.path / VERDICTS).exists():
            with closing(EarlierExport(folder.path)) as earlier:
                if sum(map(earlier.has_predecessor_of, snapshot.verdicts())) != earlier.lasting:
                    raise _replaced_error(folder, topic_set)
        versions = snapshot.policy().versions
    list_version_1_files(folder)
    folder.store(IDENTITY, topic_set.identity)
    # A run takes its folder before it publishes its first policy, so a folder that is younger than that is a copy.
    if owner.shares_topics and versions and folder.bound_at > versions[0].applied_at / 1000 + CLOCK_SKEW_S:
        folder.treat_as_copy(owner)


def _replaced_error(folder: OutDir, topic_set: TopicSet) -> PairsiftError:
    problem = (
        f"The topics {topic_set.cluster.prefix}* have been deleted and made again since {folder.path} was written."
    )
    return _orphaned_error(folder, problem)


def _orphaned_error(folder: OutDir, problem: str) -> PairsiftError:
    blocks = f" Its takedowns are in {folder.work / BLOCKS}: pass that to --blocks." if folder.stored(BLOCKS) else ""
    return PairsiftError(
        f"{problem} The folder's files stay as they are: writing them again could lose pairs, or bring blocked ones "
        f"back. Choose another --out.{blocks}"
    )


def _own_prefix(folder: OutDir) -> str:
    """On a shared cluster a run gets topics of its own, so that it mixes with no other run and no crawler."""
    return f"{DEFAULT_PREFIX}run-{folder.remember('run', uuid.uuid4().hex[:8])}."


def _require_unused(cluster: Cluster) -> None:
    with Reader(cluster) as reader:
        if any(any(reader.ends(topic)) for topic in Topic):
            raise PairsiftError(f"The topics {cluster.prefix}* are in use. Give this run another --topic-prefix.")
