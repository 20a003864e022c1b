"""Reads a pipeline's policy versions, and publishes the next one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pairsift.jobs.pipeline import open_pipeline
from pairsift.jobs.wiring import cluster_of
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile, load_policy
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.settings import ClusterSettings, TopicSettings
from pairsift.streams.kafka.identity import require_same_topics
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.policy_check import why_nothing_passes
from pairsift.streams.state.live_policy import LivePolicy, Version


def read_policy(version: int | None, run: Path | None, kafka: ClusterSettings) -> tuple[Version, Mapping[str, bytes]]:
    """Returns one version, by default the live one, and its assets."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline, Reader(pipeline.topic_set.cluster) as reader:
        live = LivePolicy(pipeline.topic_set.cluster, reader)
        found = live.get(version)
        return found, live.with_assets(found.file).assets if found.policy else {}


def read_policies(run: Path | None, kafka: ClusterSettings) -> LivePolicy:
    """Returns every version so far. The result is disconnected, so it cannot be refreshed or applied to."""
    with open_pipeline(run, cluster_of(kafka)) as pipeline, Reader(pipeline.topic_set.cluster) as reader:
        return LivePolicy(pipeline.topic_set.cluster, reader)


class PolicyChange:
    """A candidate for the next version of the policy, which the caller can show before it applies it."""

    def __init__(
        self,
        topic_set: TopicSet,
        reader: Reader,
        source: PolicyFile | int | None,
        rules: RuleSet | None = None,
        *,
        automatic: bool,
    ) -> None:
        self._topic_set, self._reader, self._live = topic_set, reader, LivePolicy(topic_set.cluster, reader)
        file = source if isinstance(source, PolicyFile) else self._live.get(source).file
        self.candidate = prepare(self._live.with_assets(file), rules)
        self.was_automatic = self._live.is_automatic
        self.automatic = automatic or (source is None and self.was_automatic)  # New rules leave calibration as it is.
        signals = SignalSet(self.candidate)
        signals.check()  # A mistyped name or option would stop every score worker.
        self._require_own_banks()
        self.old_version = self._live.version  # A new pipeline has 0.
        self.old = self._live.readable_policy(self.old_version)
        is_same = self.candidate.policy == self.old
        self.is_empty = is_same and self.automatic == self.was_automatic and not self._has_lost_assets()
        known = next((version.policy for version in reversed(self._live.versions) if version.policy), None)
        self.changes_model = known is not None and known.fingerprint != self.candidate.policy.fingerprint
        self.why_nothing_passes = None if is_same else why_nothing_passes(signals, topic_set, reader)

    def _require_own_banks(self) -> None:
        """Another model's bank would give meaningless margins, or stop every router if its width differs."""
        policy = self.candidate.policy
        for version in self._live.versions:
            old = version.policy
            if old and old.fingerprint != policy.fingerprint and {*old.banks.values()} & {*policy.banks.values()}:
                raise PairsiftError(
                    f"{self.candidate.name} has a bank of version {version.number}, which is for another model. Start "
                    "from the new model's shipped policy or from `pairsift calibrate`, and copy your rules into that."
                )

    def _has_lost_assets(self) -> bool:
        return bool(self._live.with_assets(self._live.get().file).missing_assets)

    def apply(self, *, change_model: bool = False, confirm: Callable[[], bool] = lambda: False) -> int:
        """Publishes the candidate, and returns its version. `confirm` is asked only if it would pass no pair."""
        if self.changes_model and not change_model:
            raise PairsiftError(
                f"{self.candidate.name} is for another model than the live policy, so the score workers would stop "
                "and the stored scores no longer apply. If that is meant, pass --change-model."
            )
        if self.why_nothing_passes and not confirm():
            raise PairsiftError("A policy that passes nothing was not applied. If it is meant, pass --yes.")
        require_same_topics(self._topic_set.cluster, self._topic_set.topic_ids, self._reader)
        return self._live.apply(self.candidate, automatic=self.automatic)


@contextmanager
def open_policy_change(
    source: str | int | None,
    run: Path | None,
    kafka: TopicSettings,
    *,
    rules: RuleSet | None = None,
    create: bool = False,
    automatic: bool = False,
) -> Iterator[PolicyChange]:
    """`source` is a policy's file or shipped name, the number of an earlier version, or None for the live one.

    With `create`, a policy from a file or a name may start a new pipeline. With `automatic`, pairsift goes on to
    fit its banks and bands to the feed.
    """
    loaded = load_policy(source) if isinstance(source, str) else source
    may_create = create and isinstance(source, str)
    with (
        open_pipeline(run, cluster_of(kafka), create=may_create, partitions=kafka.partitions) as pipeline,
        Reader(pipeline.topic_set.cluster) as reader,
    ):
        yield PolicyChange(pipeline.topic_set, reader, loaded, rules, automatic=automatic)
