"""The policy that a pipeline's routers share, and its earlier versions, from the `policy` topic."""

from dataclasses import dataclass

from confluent_kafka import Message

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile, parse_policy
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import AppliedPolicy
from pairsift.schemas.wire.codec import APPLIED_POLICY
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.identity import present_ids, recorded_ids, seal
from pairsift.streams.kafka.reader import Reader, time_of
from pairsift.streams.state.control_topic import ControlTopic


@dataclass(frozen=True, slots=True)
class Version:
    number: int
    file: PolicyFile
    applied_at: int


class LivePolicy:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._reader, self._topic = reader, ControlTopic(cluster, reader, Topic.POLICY, APPLIED_POLICY)
        self.versions: list[Version] = []
        self.refresh()

    @property
    def version(self) -> int:
        return len(self.versions)

    @property
    def file(self) -> PolicyFile | None:
        return self.versions[-1].file if self.versions else None

    @property
    def policy(self) -> Policy | None:
        return self.file.policy if self.file else None

    def get(self, number: int | None = None) -> Version:
        """The live version, or an earlier one."""
        if not self.versions:
            raise PairsiftError("This pipeline has no policy yet. Start a router, or run `pairsift policy apply FILE`.")
        if number is not None and not 1 <= number <= self.version:
            raise PairsiftError(f"There is no version {number}: the latest is {self.version}.")
        return self.versions[(number or self.version) - 1]

    def refresh(self) -> None:
        self._topic.follow(self._take)

    def seal(self) -> None:
        """Records which topics the pipeline has, unless that is recorded already, by repeating the live version."""
        if self.file and recorded_ids(self._reader) != present_ids(self._reader):
            self._append(self.version, self.file)

    def require(self, fingerprint: str, model: str) -> None:
        """Stops a worker whose model is not, or no longer, the live policy's."""
        self.refresh()
        if self.file:
            self.file.require(fingerprint, model)

    def establish(self, candidate: PolicyFile) -> None:
        """Makes the candidate version 1 if there is none. It never replaces a live policy."""
        if not self.versions:
            self._claim(candidate)

    def apply(self, candidate: PolicyFile) -> None:
        """Makes the candidate the version after the one that was last read, unless another has got there first."""
        number = self.version + 1
        if not self._claim(candidate):
            raise PairsiftError(
                f"Another apply has just published version {number}, so {candidate.name} was not applied. "
                "See `pairsift policy show`, and apply again if you still want to."
            )

    def _claim(self, candidate: PolicyFile) -> bool:
        number = self.version + 1
        self._append(number, candidate)
        self.refresh()
        return self.get(number).file.toml == candidate.toml

    def _append(self, number: int, file: PolicyFile) -> None:
        self._topic.append([AppliedPolicy(number, file.toml)], seal(present_ids(self._reader)))

    def _take(self, applied: AppliedPolicy, message: Message) -> None:
        if applied.version == self.version + 1:  # Of two that claim a version, the first has it.
            file = parse_policy(applied.toml, f"{self._topic.name} version {applied.version}")
            self.versions.append(Version(applied.version, file, time_of(message)))
