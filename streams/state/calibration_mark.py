"""How far automatic calibration has come. It is kept as a note on the committed offset of a consumer group."""

from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from pydantic import TypeAdapter, ValidationError

from pairsift.streams.kafka.admin import ATTEMPT_S, Admin
from pairsift.streams.kafka.cluster import Cluster, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.state.live_policy import LivePolicy

GROUP = "calibrate"


@dataclass(frozen=True, slots=True)
class Mark:
    """A *position* is the sum of the ends of `embeddings`. With no mark, the feed is fitted and replayed once more."""

    version: int = 0  # The policy version that the last fit gave, or left in place.
    fitted_at: int = 0  # The position of the last fit.
    pairs: int = 0  # The number of pairs that it saw.
    is_mature: bool = False  # Whether the pipeline had more pairs by then than one fit looks at.
    pictures: dict[str, int] = field(default_factory=dict)  # The most that any fit saw, by language.
    replay_since: int | None = None  # A replay is owed to the pairs that came at this time or later.
    idle_at: int = 0  # The last position at which the feed was idle, and nothing was left to do.


MARK = TypeAdapter(Mark)


class CalibrationProgress:
    """Reads and writes a pipeline's mark. Kafka forgets one that is not written for `offsets.retention.minutes`."""

    def __init__(self, cluster: Cluster) -> None:
        self._topic, self._admin = cluster.name(Topic.POLICY), Admin(cluster)
        self._consumer, self._reader = cluster.consumer(GROUP), Reader(cluster)
        self._live, self._routers = LivePolicy(cluster, self._reader), Group(cluster, Role.ROUTE)

    def close(self) -> None:
        self._consumer.close()
        self._reader.close()

    def read(self) -> Mark:
        def request(_: AdminClient) -> str:
            (found,) = self._consumer.committed([TopicPartition(self._topic, 0)], ATTEMPT_S)
            if found.error:
                raise KafkaException(found.error)
            return found.metadata or "{}"

        with suppress(ValidationError):
            return MARK.validate_json(self._admin.ask(request))
        return Mark()

    def write(self, mark: Mark) -> None:
        # The offset is the topic's end only so that tools which watch consumer groups show no lag.
        at = TopicPartition(self._topic, 0, self._reader.end(Topic.POLICY, 0), MARK.dump_json(mark).decode())
        self._admin.ask(lambda _: self._consumer.commit(offsets=[at], asynchronous=False))

    def is_done(self) -> bool:
        """Says whether calibration has dealt with every routed pair, or is not automatic at all."""
        self._live.refresh()
        if not self._live.is_automatic or not (position := sum(self._reader.ends(Topic.EMBEDDINGS))):
            return True
        mark = self.read()
        return mark.version == self._live.version and mark.replay_since is None and mark.idle_at >= position

    def is_under_way(self) -> bool:
        """Says whether a running router has yet to finish calibrating a young pipeline, or to replay after a fit."""
        if self.is_done():
            return False
        mark = self.read()
        return (not mark.is_mature or mark.replay_since is not None) and self._routers.has_members()

    def is_provisional(self) -> bool:
        """Says whether many routes may be about to change, since the first fit or a replay is still to come."""
        mark = self.read()
        return (mark.replay_since is not None or not mark.fitted_at) and self.is_under_way()
