"""The blocked ids and image hashes. Every router needs them all, since an image may come again under any id."""

from collections.abc import Iterable

from confluent_kafka import Message

from pairsift.schemas.errors import Unreadable
from pairsift.schemas.records import DIGEST, Block, Reason
from pairsift.schemas.wire.codec import BLOCK
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.state.control_topic import ControlTopic


class BlockList:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._topic = ControlTopic(cluster, reader, Topic.BLOCKS, BLOCK)
        self.digests: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        self._topic.follow(self._take)

    def add(self, digests: Iterable[str]) -> None:
        if new := sorted(set(digests) - self.digests):
            self._topic.append(map(Block, new))
            self.refresh()

    def _take(self, message: Message) -> None:
        block = BLOCK.decode(message.value())
        if not DIGEST.fullmatch(block.digest):
            raise Unreadable(Reason.BROKEN_RECORD, "the digest is neither an id nor a SHA-256")
        self.digests.add(block.digest)
