"""Which policy a router uses: the live one, or on a new pipeline the one that it was started with."""

import logging
from dataclasses import dataclass

from pairsift.models.signals.prepare import as_written, prepare
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.policy.file import PolicyFile, default_policy
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.identity import require_same_topics
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)

SCORED_BY = "the model that scored the waiting pairs"


@dataclass(frozen=True, slots=True)
class RequestedPolicy:
    """The policy or model that the user named. With neither, a new pipeline gets its scoring model's default."""

    file: PolicyFile | None = None
    fingerprint: str | None = None
    model: str = ""
    rules: RuleSet = RuleSet.MATCH  # What is added to the model's shipped bands.

    def shipped(self, fingerprint: str, model: str) -> PolicyFile:
        return prepare(default_policy(fingerprint, model), self.rules)


def adopt(topic_set: TopicSet, reader: Reader, requested: RequestedPolicy) -> LivePolicy:
    """Publishes the requested policy on a new pipeline. On any other, refuses one that it has never had."""
    require_same_topics(topic_set.cluster, topic_set.topic_ids, reader)  # A model may have taken minutes to load.
    live = LivePolicy(topic_set.cluster, reader)
    if live.file is None and (candidate := _candidate(requested)):
        if waiting := _waiting_fingerprint(topic_set, reader):
            candidate.require(waiting, SCORED_BY)
        live.establish(candidate)
    live.seal()
    if requested.fingerprint:
        live.require(requested.fingerprint, requested.model)
    if live.file and requested.file and live.file.policy != requested.file.policy:
        # A worker's command line outlives the policy that it first brought.
        if as_written(requested.file.policy) not in (v.policy and as_written(v.policy) for v in live.versions):
            raise PairsiftError(
                f"This pipeline runs under {live.file.name}, which differs from {requested.file.name}, and a worker "
                "never replaces the live policy. Leave out --policy, or run "
                f"`pairsift policy apply {requested.file.name}` first."
            )
        log.info("%s is an earlier version of the policy. Going by %s.", requested.file.name, live.file.name)
    return live


def _candidate(requested: RequestedPolicy) -> PolicyFile | None:
    return requested.file or (
        requested.shipped(requested.fingerprint, requested.model) if requested.fingerprint else None
    )


def _waiting_fingerprint(topic_set: TopicSet, reader: Reader) -> str | None:
    for partition in range(topic_set.partitions):
        if (first := reader.first(Topic.SCORED, partition)) is not None:
            try:
                if measured := PROPOSAL.decode(first.value()).measurements:
                    return measured.fingerprint
            except Unreadable:
                continue  # It will go to `dead`.
    return None
