"""The policy that a pipeline's routers share, from the `policy` topic."""

import time
import uuid

from schemas.codec import APPLIED_POLICY
from schemas.errors import PairsiftError, Unreadable
from schemas.policy_file import PolicyFile, parse_policy
from schemas.records import AppliedPolicy
from streams.cluster import TIMEOUT_S, Cluster, Topic
from streams.reading import Reader, offset_of

REFRESH_S = 2


class LivePolicy:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._cluster, self._reader = cluster, reader
        self._next_offset = 0
        self._read_at = 0.0
        self.version = 0
        self.file: PolicyFile | None = None
        self._read()

    def refresh(self) -> None:
        if self.file is None or time.monotonic() - self._read_at > REFRESH_S:
            self._read()

    def establish(self, candidate: PolicyFile) -> None:
        """Makes the candidate version 1 if there is none. It never replaces a live policy."""
        if self.file is None:
            producer = self._cluster.producer(f"policy-{uuid.uuid4().hex}")
            producer.begin_transaction()
            record = APPLIED_POLICY.encode(AppliedPolicy(1, candidate.toml))
            producer.produce(self._cluster.name(Topic.POLICY), key="1", value=record, partition=0)
            producer.commit_transaction(TIMEOUT_S)
            self._read()

    def _read(self) -> None:
        topic = self._cluster.name(Topic.POLICY)
        for message in self._reader.read(Topic.POLICY, 0, self._next_offset):
            try:
                applied = APPLIED_POLICY.decode(message.value())
            except Unreadable as error:
                raise PairsiftError(f"Offset {message.offset()} of {topic} is no policy: {error}") from error
            if applied.version == self.version + 1:  # Of two that claim a version, the first has it.
                self.file = parse_policy(applied.toml, f"{topic} version {applied.version}")
                self.version = applied.version
            self._next_offset = offset_of(message) + 1
        self._read_at = time.monotonic()
