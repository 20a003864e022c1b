"""A role's consumer group, seen from outside."""

from collections.abc import Sequence

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from streams.cluster import TIMEOUT_S, Cluster


def positions(admin: AdminClient, group: str, timeout_s: float) -> dict[int, int]:
    """By partition: all before this offset has been handled. A partition that was never read is missing."""
    request = [ConsumerGroupTopicPartitions(group)]
    answer = admin.list_consumer_group_offsets(request, request_timeout=timeout_s)[group].result()
    return {entry.partition: entry.offset for entry in answer.topic_partitions if entry.offset >= 0}


class Group:
    def __init__(self, cluster: Cluster, role: str) -> None:
        self._admin, self._name = cluster.admin(), cluster.name(role)

    def positions(self) -> dict[int, int]:
        return positions(self._admin, self._name, TIMEOUT_S)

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
