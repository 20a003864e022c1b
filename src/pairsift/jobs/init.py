"""Prepares a pipeline on a cluster: its topics, its blocks and its first policy."""

import logging
from collections.abc import Collection
from pathlib import Path

from pairsift.batch.writers.block_file import read_blocks
from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import record_blocks, take_down
from pairsift.jobs.wiring import cluster_of, model_choice
from pairsift.schemas.policy.rule_sets import with_rules
from pairsift.settings import ModelSettings, TopicSettings
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.stages.requested_policy import RequestedPolicy, adopt
from pairsift.streams.state.live_policy import LivePolicy

log = logging.getLogger(__name__)


def init_pipeline(
    scoring: ModelSettings, kafka: TopicSettings, block_file: Path | None = None, recreate: Collection[Topic] = ()
) -> None:
    """Creates what is missing, and never replaces a live policy. `recreate` names topics whose loss is accepted."""
    choice = model_choice(scoring)
    digests = read_blocks(block_file) if block_file else set()
    topic_set = ensure_topics(cluster_of(kafka), kafka.partitions, any_prefix=True, recreate=recreate)
    pipeline = Pipeline(topic_set)
    if digests:  # The blocks come first, because workers can start as soon as the policy records the new topics.
        record_blocks(pipeline, digests)
    with Reader(topic_set.cluster) as reader:
        named, before = choice.named_policy and choice.policy(), LivePolicy(topic_set.cluster, reader).policy
        wanted = named if named and before in (None, named.policy) else None
        live = adopt(topic_set, reader, RequestedPolicy(wanted, choice.fingerprint, choice.name))
    if digests:
        takedown = take_down(pipeline, digests, pipeline.state_dir(), lambda *_: None)
        log.info("Stored pairs taken down: %d", len(takedown.taken))
    if choice.named_policy and choice.named_policy.policy != live.policy:
        log.warning("%s differs from the live policy, which stays. See `pairsift policy apply`.", scoring.policy)
    elif choice.rules and live.file and with_rules(live.file, choice.rules).policy != live.policy:
        log.warning("The live policy has other rules, and stays. See `pairsift policy apply --rules %s`.", choice.rules)
    log.info("%s* has %d partitions, and policy version %d", kafka.topic_prefix, topic_set.partitions, live.version)
