"""One pipeline on one Kafka cluster: its names, and clients with the settings that it relies on."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import BATCH_BYTES, MESSAGE_BYTES
from pairsift.schemas.records import Route
from pairsift.streams.kafka.connection import Connection

DEFAULT_PREFIX = "pairsift."
# The timeout of each try. A wrong password shows early, and a process that was frozen during one try gets another.
CONNECT_TRIES_S = (1, 2, 5, 8)
TIMEOUT_S = 60  # The timeout of one request. It is longer than a transaction, which a request may have to wait out.
TRANSACTION_TIMEOUT_S = 30  # The open transaction of a crashed worker holds up every reader for this long.

Client = TypeVar("Client")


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
    EMBEDDINGS = "embeddings"
    ASSETS = "assets"


class Role(StrEnum):
    """The kinds of worker. Each is also the name of a consumer group."""

    SCORE = "score"
    ROUTE = "route"
    RECAPTION = "recaption"
    DEDUP = "dedup"
    STATS = "stats"


SOURCES = {Role.SCORE: Topic.RAW, Role.ROUTE: Topic.SCORED, Role.RECAPTION: Topic.RECAPTION, Role.DEDUP: Topic.STATE}
OUTPUT_TOPICS = {
    Route.ACCEPT: Topic.ACCEPTED,
    Route.RECAPTION: Topic.RECAPTION,
    Route.DROP: Topic.DROPPED,
    Route.DEAD: Topic.DEAD,
}


@dataclass(frozen=True, slots=True)
class Cluster:
    bootstrap_servers: str
    prefix: str = DEFAULT_PREFIX
    connection: Connection = field(default_factory=Connection)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", self.prefix):
            raise PairsiftError(f"The topic prefix {self.prefix!r} may hold only letters, digits, '.', '_' and '-'.")

    def name(self, suffix: str) -> str:
        """Returns the full name of a topic, a consumer group or a transactional id."""
        return f"{self.prefix}{suffix}"

    @property
    def transaction_timeout_s(self) -> float:
        return int(self.connection.settings.get("transaction.timeout.ms", TRANSACTION_TIMEOUT_S * 1000)) / 1000

    def admin(self) -> AdminClient:
        """Returns a client that has connected. A request made any earlier may wait seconds for a retry."""
        return self.connect()[0]

    def describe(self) -> ClusterMetadata:
        return self.connect()[1]

    def connect(self) -> tuple[AdminClient, ClusterMetadata]:
        errors: list[KafkaError] = []

        def keep_last(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                errors[:] = [error]

        admin = self._client(AdminClient, {"error_cb": keep_last})
        for timeout_s in CONNECT_TRIES_S:
            try:
                return admin, admin.list_topics(timeout=timeout_s)
            except KafkaException:
                admin.poll(0)
            if errors and (refusal := _refusal(errors[0])):
                problem = f"Kafka at {self.bootstrap_servers} {refusal}"
                break
        else:
            problem = (
                f"No Kafka broker answers at {self.bootstrap_servers}. Start one with `pairsift broker`, or name "
                "yours with --bootstrap-servers, and its security.protocol with --kafka."
            )
        raise PairsiftError(self.connection.scrub(problem + (f" The last error: {errors[0].str()}" if errors else "")))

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
        return self._client(Consumer, defaults | (settings or {}))

    def producer(self, transactional_id: str) -> Producer:
        """Returns a transactional producer. It has fenced any earlier one of this id, and ended its transaction."""
        settings = {
            "transactional.id": self.name(transactional_id),
            "transaction.timeout.ms": TRANSACTION_TIMEOUT_S * 1000,
            "message.max.bytes": MESSAGE_BYTES,
            "retry.backoff.ms": 10,  # Each transaction waits for the markers of the one before.
        }
        producer = self._client(Producer, settings)
        producer.init_transactions(TIMEOUT_S)
        return producer

    def plain_producer(self) -> Producer:
        settings = {
            "enable.idempotence": True,
            "message.max.bytes": MESSAGE_BYTES,
            "message.timeout.ms": TIMEOUT_S * 1000,
            "queue.buffering.max.kbytes": BATCH_BYTES // 1024,  # The default is a gigabyte.
            "sticky.partitioning.linger.ms": 0,  # Spreads even a short burst over all score workers.
        }
        return self._client(Producer, settings)

    def _client(self, kind: Callable[[dict[str, Any]], Client], settings: dict[str, Any]) -> Client:
        own = {"client.id": "pairsift", "logger": logging.getLogger("librdkafka"), "socket.nagle.disable": True}
        try:
            return kind({**own, **settings, **self.connection.settings, "bootstrap.servers": self.bootstrap_servers})
        except KafkaException as error:
            raise PairsiftError(f"A Kafka setting is wrong: {self.connection.scrub(error.args[0].str())}") from None


def _refusal(error: KafkaError) -> str | None:
    """Describes an error that no retry will mend. Returns None for any other."""
    if error.code() == KafkaError._AUTHENTICATION:
        return "refuses the login. Check sasl.username, sasl.password and sasl.mechanism."
    if "SSL routines" in error.str():  # Its code may be that of any broken connection.
        return "gives no TLS connection. Check security.protocol and ssl.ca.location."
    return None
