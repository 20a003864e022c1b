"""Which policy a router uses: the live one, or on a new pipeline the one that it was started with."""

import logging
from dataclasses import dataclass

from schemas.codec import PROPOSAL
from schemas.errors import PairsiftError, Unreadable
from schemas.policy_file import PolicyFile, default_policy
from streams.cluster import Topic
from streams.identity import require_same_topics
from streams.live_policy import LivePolicy
from streams.reading import Reader
from streams.topics import Layout

log = logging.getLogger(f"pairsift.{__name__}")

SCORED_BY = "the model that scored the waiting pairs"


@dataclass(frozen=True, slots=True)
class PolicyWish:
    """What the user named. With neither, a new pipeline gets the default of whichever model scores it."""

    file: PolicyFile | None = None
    fingerprint: str | None = None
    model: str = ""


def adopt(layout: Layout, reader: Reader, wish: PolicyWish) -> LivePolicy:
    require_same_topics(layout.cluster, layout.topic_ids, reader)  # A model may have taken minutes to load.
    live = LivePolicy(layout.cluster, reader)
    if live.file is None and (candidate := _candidate(wish)):
        if waiting := _waiting_fingerprint(layout, reader):
            candidate.require(waiting, SCORED_BY)
        live.establish(candidate)
    live.seal()
    if wish.fingerprint:
        live.require(wish.fingerprint, wish.model)
    if live.file and wish.file and live.file.policy != wish.file.policy:
        # A worker's command line outlives the policy that it first brought.
        if all(version.file.policy != wish.file.policy for version in live.versions):
            raise PairsiftError(
                f"This pipeline runs under {live.file.name}, which differs from {wish.file.name}, and a worker never "
                f"replaces the live policy. Leave out --policy, or run `pairsift policy apply {wish.file.name}` first."
            )
        log.info("%s is an earlier version of the policy. Going by %s.", wish.file.name, live.file.name)
    return live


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
