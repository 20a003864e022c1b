"""The dedup stage: follows `state` and `embeddings`, and proposes on `scored` which pairs are copies of others."""

import logging
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Message

from pairsift.models.dedup.database import Database
from pairsift.models.dedup.embedded import EmbeddedDatabase
from pairsift.schemas.policy.model import Policy
from pairsift.streams.dedup.follower import Follower
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.runtime.loop import BatchResult, NotReady, Stage
from pairsift.streams.state.cache import is_damage
from pairsift.streams.state.folder import StateFolder
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

SLICE_S = 5  # Between slices the loop polls, so a long rebuild does not cost the stage its place in the group.
LAYOUT = 1  # Raise it when the tables or the codes change, and every database is made anew.


class DedupStage(Stage):
    """A copy may be in any partition, so one worker takes them all, and the others stand by.

    A batch only wakes it. It commits the batch's offsets once it has proposed all that follows from those verdicts.
    """

    role = Role.DEDUP
    source = Topic.STATE
    batch_size = 20_000
    is_sole = True

    def __init__(self, topic_set: TopicSet, state_dir: Path | None, database_url: str | None = None) -> None:
        """With neither a folder nor a database, what it knows is kept in a temporary file."""
        self._topic_set, self._url, self._reader = topic_set, database_url, Reader(topic_set.cluster)
        self._live = LivePolicy(topic_set.cluster, self._reader)
        name = f"{topic_set.cluster_id}-{topic_set.cluster.name(self.role)}"
        self._folder = StateFolder(state_dir / name) if state_dir and not database_url else None
        self._db: Database | None = None
        self._follower: Follower | None = None
        self._setup, self._version = "", 0

    def start(self, records: list[Message]) -> Callable[[], BatchResult]:
        return self._catch_up

    def idle(self) -> None:
        """A new policy may call for moves, though no verdict has changed. A worker that stands by frees its memory."""
        if self.heartbeat.partitions:
            self._catch_up()
        else:
            self._close_database()

    def close(self) -> None:
        self._close_database()
        self._reader.close()
        if self._folder:
            self._folder.release()

    def _catch_up(self) -> BatchResult:
        def end_slice_if_due() -> None:
            if time.monotonic() > deadline:
                raise NotReady

        self._live.refresh()
        policy = self._live.policy
        try:
            if policy and policy.dedup:
                follower, deadline = self._follower_for(policy), time.monotonic() + SLICE_S
                follower.catch_up(end_slice_if_due)
        except sqlite3.DatabaseError as error:
            if not (is_damage(error) and isinstance(self._db, EmbeddedDatabase)):
                raise
            log.warning("Rebuilding dedup's database from Kafka: %s", error)
            self._db.discard()
            self._db = None
            raise NotReady from error
        return BatchResult([])

    def _follower_for(self, policy: Policy) -> Follower:
        setup = f"{LAYOUT} {self._topic_set.identity} {policy.fingerprint} {policy.dedup}"
        if self._db is None or setup != self._setup:
            self._close_database()
            self._db, self._setup, self._follower = self._open(setup), setup, None
        if self._follower is None or self._version != self._live.version:
            self._follower = Follower(self._topic_set, self._reader, self._db, policy)
            self._version = self._live.version
        return self._follower

    def _open(self, setup: str) -> Database:
        if not self._url:
            return EmbeddedDatabase(self._folder.path() if self._folder else None, setup)
        from pairsift.models.dedup.postgres import PostgresDatabase

        return PostgresDatabase(self._url, self._topic_set.identity, setup)

    def _close_database(self) -> None:
        if self._db:
            self._db.close()
        self._db = None
