"""Reads the offsets and the members of a role's consumer group, without joining it."""

from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from pairsift.streams.kafka.admin import ATTEMPT_S, Admin
from pairsift.streams.kafka.cluster import SOURCES, TIMEOUT_S, Cluster, Role, Topic


def lag(ends: Sequence[int], positions: Mapping[int, int]) -> int:
    return sum(max(end - positions.get(partition, 0), 0) for partition, end in enumerate(ends))


class Group:
    def __init__(self, cluster: Cluster, role: str, timeout_s: float = TIMEOUT_S, source: Topic | None = None) -> None:
        self._name, self._admin = cluster.name(role), Admin(cluster, timeout_s)
        self._source = source or SOURCES[Role(role)]
        self._topic = cluster.name(self._source)
        # It never joins. The admin client can ask for offsets too, but crashes the process if the coordinator has
        # just moved. Under read_committed the answer would wait for open transactions.
        self._consumer = cluster.consumer(role, {"isolation.level": "read_uncommitted"})

    def positions(self) -> dict[int, int]:
        """Returns each partition's committed offset. A partition that was never read is left out."""
        partitions = [TopicPartition(self._topic, number) for number in self._admin.partitions(self._source)]

        def request(_: AdminClient) -> dict[int, int]:
            answer = self._consumer.committed(partitions, ATTEMPT_S)
            if error := next((entry.error for entry in answer if entry.error), None):
                raise KafkaException(error)
            return {entry.partition: entry.offset for entry in answer if entry.offset >= 0}

        return self._admin.ask(request)

    def behind(self, ends: Sequence[int]) -> int:
        """Returns how many offsets before `ends` the group has yet to handle."""
        return lag(ends, self.positions())

    def has_members(self) -> bool:
        """Tells whether any worker is in the group. A killed one counts until its session times out."""

        def request(client: AdminClient) -> bool:
            answer = client.describe_consumer_groups([self._name], request_timeout=ATTEMPT_S)[self._name]
            try:
                return bool(answer.result().members)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                    return False
                raise

        return self._admin.ask(request)
