"""One pipeline on one Kafka cluster: its names, and clients with the settings that it relies on."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata

from schemas.errors import PairsiftError
from schemas.limits import BATCH_BYTES, MESSAGE_BYTES
from schemas.records import Route

DEFAULT_PREFIX = "pairsift."
CONNECT_TIMEOUT_S = 8
TIMEOUT_S = 60  # For one request. Longer than a transaction, which a request may have to wait out.
TRANSACTION_TIMEOUT_S = 30  # The open transaction of a crashed worker holds up every reader for this long.


class Topic(StrEnum):
    RAW = "raw"
    SCORED = "scored"
    ACCEPTED = "accepted"
    RECAPTION = "recaption"
    DROPPED = "dropped"
    DEAD = "dead"
    STATE = "state"
    VERDICTS = "verdicts"
    POLICY = "policy"
    BLOCKS = "blocks"


class Role(StrEnum):
    """Each names a consumer group."""

    SCORE = "score"
    ROUTE = "route"
    RECAPTION = "recaption"


PLACES = {
    Route.ACCEPT: Topic.ACCEPTED,
    Route.RECAPTION: Topic.RECAPTION,
    Route.DROP: Topic.DROPPED,
    Route.DEAD: Topic.DEAD,
}


@dataclass(frozen=True, slots=True)
class Cluster:
    bootstrap_servers: str
    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", self.prefix):
            raise PairsiftError(f"The topic prefix {self.prefix!r} may hold only letters, digits, '.', '_' and '-'.")

    def name(self, suffix: str) -> str:
        """Of a topic, a consumer group or a transactional id."""
        return f"{self.prefix}{suffix}"

    def admin(self) -> AdminClient:
        """Connected. A request that is made before that may sit out a retry of several seconds."""
        return self._connect()[0]

    def describe(self) -> ClusterMetadata:
        return self._connect()[1]

    def _connect(self) -> tuple[AdminClient, ClusterMetadata]:
        admin = AdminClient(self._config({}))
        with suppress(KafkaException):  # A process that was frozen meanwhile has not really waited, so it asks twice.
            return admin, admin.list_topics(timeout=CONNECT_TIMEOUT_S)
        try:
            return admin, admin.list_topics(timeout=CONNECT_TIMEOUT_S)
        except KafkaException as error:
            raise PairsiftError(
                f"No Kafka broker answers at {self.bootstrap_servers}. "
                "Start one with `pairsift broker`, or name yours with --bootstrap-servers."
            ) from error

    def consumer(self, group: str, settings: dict[str, Any] | None = None) -> Consumer:
        defaults = {
            "group.id": self.name(group),
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",  # Any other value skips expired records in silence.
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,  # The default of a second starves a consumer of large messages.
        }
        return Consumer(self._config(defaults | (settings or {})))

    def producer(self, transactional_id: str) -> Producer:
        """A producer that has fenced any earlier one of this id, and settled its last transaction."""
        settings = {
            "transactional.id": self.name(transactional_id),
            "transaction.timeout.ms": TRANSACTION_TIMEOUT_S * 1000,
            "message.max.bytes": MESSAGE_BYTES,
            "retry.backoff.ms": 10,  # Each transaction waits for the markers of the one before.
        }
        producer = Producer(self._config(settings))
        producer.init_transactions(TIMEOUT_S)
        return producer

    def plain_producer(self) -> Producer:
        settings = {
            "enable.idempotence": True,
            "message.max.bytes": MESSAGE_BYTES,
            "message.timeout.ms": TIMEOUT_S * 1000,
            "queue.buffering.max.kbytes": BATCH_BYTES // 1024,  # A gigabyte by default.
            "sticky.partitioning.linger.ms": 0,  # Spreads even a short burst over all score workers.
        }
        return Producer(self._config(settings))

    def _config(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.bootstrap_servers,
            "client.id": "pairsift",
            "logger": logging.getLogger("librdkafka"),
            "socket.nagle.disable": True,
            **settings,
        }
