"""Detects a policy that would accept no pair at all, which is usually a mistake."""

from collections.abc import Iterator
from contextlib import closing

from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Band, Policy
from pairsift.schemas.records import Route, Verdict
from pairsift.schemas.routing.transitions import Rules
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.state.cache import decode_state
from pairsift.streams.state.embeddings import StoredEmbeddings

SAMPLE_OFFSETS = 5_000
ENOUGH_PAIRS = 20  # Fewer may all be junk.
# Hardly any pair scores above this share of a shipped band, whose `high` is 4.5 deviations over the good pairs' median.
OUT_OF_REACH = 0.75


def why_nothing_passes(signals: SignalSet, topic_set: TopicSet, reader: Reader) -> str | None:
    """Judges by the latest stored pairs, or if they are too few, by the model's shipped policy."""
    policy = signals.file.policy
    rules = Rules(policy, 0)
    latest = [verdict for verdict in _latest(signals, topic_set, reader) if rules.review(verdict)]
    sample = [verdict for verdict in latest if verdict.measurements and not verdict.is_blocked]
    if any(decision.route is Route.ACCEPT for decision in filter(None, map(rules.review, sample))):
        return None
    if len(sample) >= ENOUGH_PAIRS or any(verdict.route is Route.ACCEPT for verdict in sample):
        values = [policy.banded(verdict.measurements) or 0 for verdict in sample if verdict.measurements]
        have = "have margins of" if policy.banks else "score"
        return (
            f"it accepts none of the {len(sample):,} latest pairs, which {have} {min(values):.3f} to {max(values):.3f}"
        )
    shipped = shipped_for(policy.fingerprint)
    usual = shipped.policy.default if shipped and not policy.banks else None
    top = usual.low + OUT_OF_REACH * (usual.high - usual.low) if usual else 1
    if all(band.low == band.high or band.low > top or band.high < 0 for band in _bands(policy)):
        hint = f", whose shipped band is {usual.low:g} to {usual.high:g}" if usual else ""
        return f"none of its bands covers the scores that pairs get from this model{hint}"
    return None


def _latest(signals: SignalSet, topic_set: TopicSet, reader: Reader) -> Iterator[Verdict]:
    """Yields the latest verdicts, with the signals that can be derived from the latest embeddings."""
    count = SAMPLE_OFFSETS // topic_set.partitions
    for partition, (end, vectors_end) in enumerate(
        zip(*map(reader.ends, (Topic.STATE, Topic.EMBEDDINGS)), strict=True)
    ):
        values = {record.key(): record.value() for record in reader.read(Topic.STATE, partition, end - count)}.values()
        verdicts = [decode_state(value, partition) for value in values if value is not None]
        with closing(StoredEmbeddings(reader, partition, vectors_end - count)) as embeddings:
            yield from signals.derive_in(embeddings.attach(verdicts) if signals.file.assets else verdicts)


def _bands(policy: Policy) -> list[Band]:
    nested = [band for language in policy.languages.values() for band in language.domains.values()]
    return [policy.default, *policy.languages.values(), *policy.domains.values(), *nested]
