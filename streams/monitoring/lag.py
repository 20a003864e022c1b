"""Every worker reports the lag of every role, so that a role whose workers are all dead still shows."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from streams.cluster import Cluster, Role, Topic
from streams.groups import Group
from streams.monitoring import metrics
from streams.monitoring.health import Pulse

log = logging.getLogger(f"pairsift.{__name__}")

EVERY_S, TIMEOUT_S = 5, 10
SOURCES = {Role.SCORE: Topic.RAW, Role.ROUTE: Topic.SCORED, Role.RECAPTION: Topic.RECAPTION}


@contextmanager
def watching_lag(cluster: Cluster, answered: Pulse) -> Iterator[None]:
    admin, done = cluster.admin(), threading.Event()
    groups = {role: Group(cluster, role, TIMEOUT_S) for role in SOURCES}

    def lag(role: Role) -> int:
        name = cluster.name(SOURCES[role])
        partitions = admin.list_topics(name, TIMEOUT_S).topics[name].partitions
        request = {TopicPartition(name, partition): OffsetSpec.latest() for partition in sorted(partitions)}
        ends = admin.list_offsets(request, request_timeout=TIMEOUT_S) if request else {}
        return groups[role].behind([int(ends[at].result().offset) for at in request])

    def watch() -> None:
        while not done.is_set():
            for role in SOURCES:
                try:
                    behind = lag(role)
                    (metrics.BACKLOG if role is Role.RECAPTION else metrics.LAG.labels(role)).set(behind)
                    answered.beat()
                except KafkaException as error:
                    log.warning("The lag of %s is unknown: %s", role, error.args[0].str())
            done.wait(EVERY_S)

    answered.beat()
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join(1)
