"""Which policy a router uses: the live one, or on a new pipeline the one that it was started with."""

from dataclasses import dataclass

from schemas.codec import PROPOSAL
from schemas.errors import PairsiftError, Unreadable
from schemas.policy import Policy
from schemas.policy_file import PolicyFile, default_policy
from schemas.records import Proposal
from streams.cluster import Topic
from streams.live_policy import LivePolicy
from streams.reading import Reader
from streams.topics import Layout

SCORED_BY = "the model that scored the waiting pairs"


@dataclass(frozen=True, slots=True)
class PolicyWish:
    """What the user named. With neither, a new pipeline gets the default of whichever model scores it."""

    file: PolicyFile | None = None
    fingerprint: str | None = None
    model: str = ""


class RouterPolicy:
    def __init__(self, layout: Layout, reader: Reader, wish: PolicyWish) -> None:
        self._live = live = LivePolicy(layout.cluster, reader)
        if live.file is None and (candidate := _candidate(wish)):
            if waiting := _waiting_fingerprint(layout, reader):
                candidate.require(waiting, SCORED_BY)
            live.establish(candidate)
        if live.file and wish.fingerprint:
            live.file.require(wish.fingerprint, wish.model)
        if live.file and wish.file and live.file.policy != wish.file.policy:
            raise PairsiftError(
                f"This pipeline runs under {live.file.name}, which differs from {wish.file.name}, and a worker never "
                "replaces the live policy. Leave out --policy, or start a new pipeline under another --topic-prefix."
            )

    @property
    def policy(self) -> Policy | None:
        return self._live.file.policy if self._live.file else None

    @property
    def version(self) -> int:
        return self._live.version

    def settle(self, fingerprints: list[str]) -> None:
        """Fixes the policy for a batch with scores from these models."""
        self._live.refresh()
        if self._live.file is None and fingerprints:
            self._live.establish(default_policy(fingerprints[0], SCORED_BY))

    def can_judge(self, proposal: Proposal) -> bool:
        measured = proposal.measurements
        return measured is None or (self.policy is not None and measured.fingerprint == self.policy.fingerprint)


def _candidate(wish: PolicyWish) -> PolicyFile | None:
    return wish.file or (default_policy(wish.fingerprint, wish.model) if wish.fingerprint else None)


def _waiting_fingerprint(layout: Layout, reader: Reader) -> str | None:
    for partition in range(layout.partitions):
        if (first := reader.first(Topic.SCORED, partition)) is not None:
            try:
                if measured := PROPOSAL.decode(first.value()).measurements:
                    return measured.fingerprint
            except Unreadable:
                continue  # It will go to `dead`.
    return None
