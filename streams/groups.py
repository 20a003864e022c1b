"""A role's consumer group, seen from outside."""

from collections.abc import Sequence
from contextlib import suppress

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException

from schemas.errors import PairsiftError
from streams.cluster import TIMEOUT_S, Cluster


class Group:
    def __init__(self, cluster: Cluster, role: str, timeout_s: float = TIMEOUT_S) -> None:
        self._cluster, self._name, self._timeout_s = cluster, cluster.name(role), timeout_s
        self._admin = cluster.admin()

    def positions(self) -> dict[int, int]:
        """By partition: all before this offset has been handled. A partition that was never read is missing."""
        request = [ConsumerGroupTopicPartitions(self._name)]
        try:
            answer = self._admin.list_consumer_group_offsets(request, request_timeout=self._timeout_s)[
                self._name
            ].result()
        except KafkaException:
            with suppress(PairsiftError):  # Once its broker has restarted, this client times out here for ever.
                self._admin = self._cluster.admin()
            raise
        return {entry.partition: entry.offset for entry in answer.topic_partitions if entry.offset >= 0}

    def behind(self, ends: Sequence[int]) -> int:
        """How many offsets before these it has yet to handle."""
        positions = self.positions()
        return sum(max(end - positions.get(partition, 0), 0) for partition, end in enumerate(ends))

    def has_members(self) -> bool:
        """A killed worker counts until its session times out."""
        answer = self._admin.describe_consumer_groups([self._name], request_timeout=TIMEOUT_S)[self._name]
        try:
            return bool(answer.result().members)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                return False
            raise
