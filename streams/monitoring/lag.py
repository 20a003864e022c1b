"""Every worker reports the lag of every role, so that a role whose workers are all dead still shows."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from streams.admin import Admin
from streams.cluster import SOURCES, Cluster, Role
from streams.groups import Group
from streams.monitoring import metrics
from streams.monitoring.health import Pulse

log = logging.getLogger(f"pairsift.{__name__}")

EVERY_S, TIMEOUT_S = 5, 10


@contextmanager
def watching_lag(cluster: Cluster, answered: Pulse) -> Iterator[None]:
    admin, done = Admin(cluster, TIMEOUT_S), threading.Event()
    groups = {role: Group(cluster, role, TIMEOUT_S) for role in SOURCES}

    def watch() -> None:
        while not done.is_set():
            for role, source in SOURCES.items():
                try:
                    behind = groups[role].behind(admin.ends(source))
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
