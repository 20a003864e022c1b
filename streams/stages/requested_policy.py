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
    """The policy or model that the user named.

    With no `file`, a new pipeline starts on `default`, or else on its model's shipped policy, and is automatic.
    """

    file: PolicyFile | None = None
    fingerprint: str | None = None
    model: str = ""
    default: PolicyFile | None = None
    rules: RuleSet = RuleSet.MATCH  # What is added to the model's shipped bands.

    def shipped(self, fingerprint: str, model: str) -> PolicyFile:
        return prepare(default_policy(fingerprint, model), self.rules)


def adopt(topic_set: TopicSet, reader: Reader, requested: RequestedPolicy) -> LivePolicy:
    """Publishes the requested policy on a new pipeline. On any other, refuses one that it has never had.

    To name a policy that the pipeline has had only as an automatic version ends its automatic calibration.
    """
    require_same_topics(topic_set.cluster, topic_set.topic_ids, reader)  # A model may have taken minutes to load.
    live = LivePolicy(topic_set.cluster, reader)
    if live.file is None and (candidate := _candidate(requested)):
        if waiting := _waiting_fingerprint(topic_set, reader):
            candidate.require(waiting, SCORED_BY)
        if requested.file:
            live.try_apply(candidate)
        else:
            live.establish(candidate)
    live.seal()
    if requested.fingerprint:
        live.require(requested.fingerprint, requested.model)
    if requested.file:
        _reconcile(live, requested.file)
    return live


def _reconcile(live: LivePolicy, named: PolicyFile) -> None:
    written = as_written(named.policy)
    same = [version for version in live.versions if version.policy and as_written(version.policy) == written]
    if not same:
        raise PairsiftError(
            f"This pipeline runs under {live.get().file.name}, which differs from {named.name}, and a worker never "
            f"replaces the live policy. Leave out --policy, or run `pairsift policy apply {named.name}` first."
        )
    # A worker's command line outlives the policy that it first brought, so it must not undo `apply --automatic`.
    if live.is_automatic and all(version.automatic for version in same) and live.try_apply(named):
        log.warning("%s is now the live policy, which ends automatic calibration. See `pairsift replay`.", named.name)
    elif live.policy != named.policy:
        log.info("%s is an earlier version of the policy. Going by %s.", named.name, live.get().name)


def _candidate(requested: RequestedPolicy) -> PolicyFile | None:
    if file := requested.file or requested.default:
        return file
    return requested.shipped(requested.fingerprint, requested.model) if requested.fingerprint else None


def _waiting_fingerprint(topic_set: TopicSet, reader: Reader) -> str | None:
    for partition in range(topic_set.partitions):
        if (first := reader.first(Topic.SCORED, partition)) is not None:
            try:
                if measured := PROPOSAL.decode(first.value()).measurements:
                    return measured.fingerprint
            except Unreadable:
                continue  # It will go to `dead`.
    return None
