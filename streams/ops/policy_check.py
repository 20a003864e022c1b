"""Detects a policy that would accept no pair at all, which is usually a mistake."""

from collections.abc import Iterator

from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Band, Policy
from pairsift.schemas.records import Route, Verdict
from pairsift.schemas.routing.transitions import Rules
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.state.cache import decode_state

SAMPLE_OFFSETS = 5_000
ENOUGH_PAIRS = 20  # Fewer may all be junk.
# Hardly any pair scores above this share of a shipped band, whose `high` is 4.5 deviations over the good pairs' median.
OUT_OF_REACH = 0.75


def why_nothing_passes(policy: Policy, topic_set: TopicSet, reader: Reader) -> str | None:
    """Judges by the latest stored pairs, or if they are too few, by the model's shipped policy."""
    rules = Rules(policy, 0)
    sample = [v for v in _latest(topic_set, reader) if v.measurements and policy.holds_for(v.measurements)]
    if any(decision.route is Route.ACCEPT for decision in filter(None, map(rules.review, sample))):
        return None
    if len(sample) >= ENOUGH_PAIRS or any(verdict.route is Route.ACCEPT for verdict in sample):
        scores = [verdict.measurements.score for verdict in sample if verdict.measurements]
        return (
            f"it accepts none of the {len(sample):,} latest pairs, which score {min(scores):.3f} to {max(scores):.3f}"
        )
    shipped = shipped_for(policy.fingerprint)
    usual = shipped.policy.default if shipped else None
    top = usual.low + OUT_OF_REACH * (usual.high - usual.low) if usual else 1
    if all(band.low == band.high or band.low > top or band.high < 0 for band in _bands(policy)):
        hint = f", whose shipped band is {usual.low:g} to {usual.high:g}" if usual else ""
        return f"none of its bands covers the scores that pairs get from this model{hint}"
    return None


def _latest(topic_set: TopicSet, reader: Reader) -> Iterator[Verdict]:
    for partition, end in enumerate(reader.ends(Topic.STATE)):
        records = reader.read(Topic.STATE, partition, end - SAMPLE_OFFSETS // topic_set.partitions)
        values = {record.key(): record.value() for record in records}.values()
        yield from (decode_state(value, partition) for value in values if value is not None)


def _bands(policy: Policy) -> list[Band]:
    nested = [band for language in policy.languages.values() for band in language.domains.values()]
    return [policy.default, *policy.languages.values(), *policy.domains.values(), *nested]
