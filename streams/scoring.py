"""The score worker: `raw` to proposals on `scored`. It keeps no state, so it can come and go."""

from collections.abc import Callable

from confluent_kafka import Message, murmur2

from models.measure import Measurer
from schemas.codec import PAIR, PROPOSAL, salvage
from schemas.errors import Unreadable
from schemas.limits import RAW_BYTES, sendable
from schemas.records import Pair
from streams.cluster import Topic
from streams.live_policy import LivePolicy
from streams.loop import Outcome, Output, Stage
from streams.reading import Reader
from streams.topics import Layout


class ScoreStage(Stage):
    role = "score"
    source = Topic.RAW
    looks_ahead = True

    def __init__(self, layout: Layout, measurer: Measurer, batch_size: int | None = None) -> None:
        self._layout, self._measurer = layout, measurer
        self.batch_size = batch_size or measurer.scorer.batch_size
        self._reader = Reader(layout.cluster)
        self._live = LivePolicy(layout.cluster, self._reader)
        self._check_model()

    def start(self, records: list[Message]) -> Callable[[], Outcome]:
        self._check_model()
        finish = self._measurer.start([_pair(record.value()) for record in records])
        return lambda: Outcome(
            [
                Output(Topic.SCORED, murmur2(p.id.encode(), self._layout.partitions), p.id, PROPOSAL.encode(p))
                for p in finish()
            ]
        )

    def close(self) -> None:
        self._reader.close()

    def _check_model(self) -> None:
        self._live.refresh()
        if self._live.file:
            self._live.file.require(self._measurer.scorer.fingerprint, self._measurer.scorer.name)


def _pair(value: bytes | None) -> Pair:
    try:
        pair = PAIR.decode(value)
    except Unreadable as error:
        return salvage(value, error.fault)
    # Compression, or a higher limit on `raw`, lets in records that no other topic could hold.
    return pair if len(value or b"") <= RAW_BYTES else sendable(pair)
