"""Every worker reports the lag of every role, so that a role whose workers are all dead still shows.

The same figures tell each of the worker's own loops whether it has a backlog.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from pairsift.streams.kafka.admin import Admin
from pairsift.streams.kafka.cluster import SOURCES, Cluster, Role, Topic
from pairsift.streams.kafka.groups import Group, lag
from pairsift.streams.monitoring import metrics
from pairsift.streams.monitoring.health import Health

log = logging.getLogger(__name__)

EVERY_S, TIMEOUT_S = 5, 10


@contextmanager
def watch_lag(cluster: Cluster, health: Health) -> Iterator[None]:
    admin, done = Admin(cluster, TIMEOUT_S), threading.Event()
    groups = {role: Group(cluster, role, TIMEOUT_S) for role in SOURCES}

    def measure(role: Role) -> None:
        heartbeat = health.loops.get(role)
        if role in groups:
            ends, positions = admin.ends(SOURCES[role]), groups[role].positions()
            (metrics.BACKLOG if role is Role.RECAPTION else metrics.LAG.labels(role)).set(lag(ends, positions))
        elif heartbeat:  # The stats worker commits no offsets, so only it knows how far it is.
            ends, positions = admin.ends(Topic.VERDICTS), dict(heartbeat.positions)
        else:
            return
        health.broker.beat()
        if heartbeat:
            heartbeat.note_backlog(ends, positions)

    def watch() -> None:
        while not done.is_set():
            for role in Role:
                try:
                    measure(role)
                except KafkaException as error:
                    log.warning("The lag of %s is unknown: %s", role, error.args[0].str())
            done.wait(EVERY_S)

    health.broker.beat()
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join(1)
