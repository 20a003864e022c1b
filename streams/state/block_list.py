"""A pipeline's blocks. Every router needs them all, since an image may come again under any id."""

import re
from collections.abc import Iterable

from confluent_kafka import Message

from pairsift.models.blocked_pictures import BlockedPictures
from pairsift.schemas.blocks import Match, kind_of
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.records import Block, Reason
from pairsift.schemas.wire.codec import BLOCK
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.reader import Reader, offset_of
from pairsift.streams.state.control_topic import ControlTopic

SEARCHED = re.compile(r"searched:(\d{1,19})")  # The stored pairs were searched for the blocks up to this offset.


class BlockList:
    """A verdict does not show whether a block of a URL or of copies matches it. So the stored pairs are searched once
    for such a block, and what is found gets blocks of its own. `unsearched` has those that still wait for that."""

    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._topic = ControlTopic(cluster, reader, Topic.BLOCKS, BLOCK)
        self.digests: set[str] = set()
        self.pictures = BlockedPictures()
        self.unsearched: dict[str, int] = {}  # Each has its offset.
        self.refresh()

    def refresh(self) -> None:
        self._topic.follow(self._take)

    def add(self, digests: Iterable[str]) -> None:
        if new := sorted(set(digests) - self.digests):
            self._topic.append(map(Block, new))
            self.refresh()

    def mark_searched(self, offset: int) -> None:
        self._topic.append([Block(f"searched:{offset}")])
        self.refresh()

    def _take(self, message: Message) -> None:
        digest = BLOCK.decode(message.value()).digest
        if searched := SEARCHED.fullmatch(digest):
            self.unsearched = {block: at for block, at in self.unsearched.items() if at > int(searched[1])}
        elif (kind := kind_of(digest)) is None:
            raise Unreadable(Reason.BROKEN_RECORD, "it is no kind of block that this release knows")
        elif digest not in self.digests:
            self.digests.add(digest)
            if kind in (Match.URL, Match.COPY):
                self.unsearched[digest] = offset_of(message)
            if kind is Match.COPY:
                self.pictures.add(digest)
