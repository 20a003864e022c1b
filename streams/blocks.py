"""The takedowns, from the `blocks` topic. Every router needs them all: an image may come again under any id."""

from collections.abc import Iterable

from schemas.codec import BLOCK
from schemas.records import Block
from streams.cluster import Cluster, Topic
from streams.ledger import Ledger
from streams.reading import Reader


class BlockList:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._ledger = Ledger(cluster, reader, Topic.BLOCKS, BLOCK)
        self.digests: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        self.digests.update(block.digest for block, _ in self._ledger.news())

    def add(self, digests: Iterable[str]) -> None:
        self._ledger.append(map(Block, sorted(set(digests) - self.digests)))
        self.refresh()
