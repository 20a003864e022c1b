"""Requests for partitions and offsets, which are retried while brokers restart."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from tenacity import Retrying, retry_if_exception

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import TIMEOUT_S, Cluster, Topic

ATTEMPT_S = 5  # A request to a dead leader waits this long, though another has taken over.

T = TypeVar("T")


def _is_retriable(error: BaseException) -> bool:
    return isinstance(error, KafkaException) and "AUTHORIZATION" not in error.args[0].name()


class Admin:
    def __init__(self, cluster: Cluster, timeout_s: float = TIMEOUT_S, client: AdminClient | None = None) -> None:
        self._cluster, self._timeout_s = cluster, timeout_s
        self._client = cluster.admin() if client is None else client  # A client with an empty queue is falsy.

    def ask(self, request: Callable[[AdminClient], T]) -> T:
        """Repeats a request until it succeeds or the timeout has passed, with a new client after each failure.

        librdkafka's admin client does not wait for a leader, and keeps an old leader or coordinator for ever.
        """
        deadline = time.monotonic() + self._timeout_s  # Unlike `stop_after_delay`, this counts the last reconnection.
        retrying = Retrying(
            retry=retry_if_exception(_is_retriable),
            after=lambda _: self._reconnect(),
            stop=lambda _: time.monotonic() > deadline,
            reraise=True,
        )
        return retrying(lambda: request(self._client))

    def _reconnect(self) -> None:
        time.sleep(0.1)
        with suppress(PairsiftError):
            self._client = self._cluster.admin()

    def partitions(self, topic: Topic) -> range:
        name = self._cluster.name(topic)

        def request(client: AdminClient) -> range:
            found = client.list_topics(name, ATTEMPT_S).topics[name]
            if found.error:  # A broker that has just started may not know it yet. It must not pass for empty.
                raise KafkaException(found.error)
            return range(len(found.partitions))

        return self.ask(request)

    def offset(self, topic: Topic, partition: int, spec: OffsetSpec) -> int:
        at = TopicPartition(self._cluster.name(topic), partition)

        def request(client: AdminClient) -> int:
            offset = int(client.list_offsets({at: spec}, request_timeout=ATTEMPT_S)[at].result().offset)
            if offset == OFFSET_INVALID:  # A dying leader answers so, with no error. The partition is not empty.
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return offset

        return self.ask(request)

    def ends(self, topic: Topic) -> list[int]:
        return [self.offset(topic, partition, OffsetSpec.latest()) for partition in self.partitions(topic)]
