"""The present state of a pipeline, read while its workers may be running."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from confluent_kafka import Message

from pairsift.models.storage.store import ImageStore
from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route, Routed, Verdict
from pairsift.schemas.routing.transitions import Rules
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.block_search import search
from pairsift.streams.state.block_list import BlockList
from pairsift.streams.state.cache import StateCache
from pairsift.streams.state.embeddings import StoredEmbeddings
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.outputs import decode_routed

ATTACHED_AT_ONCE = 256

Offsets = Mapping[Route, Sequence[int]]  # An offset for each partition of each output topic.


class Snapshot:
    """Topics are not read at one instant. So `state` is read first, and a pair counts only at its revision there."""

    def __init__(self, topic_set: TopicSet, reader: Reader, start: Offsets | None = None) -> None:
        """With `start`, the output topics are read from those offsets on."""
        self._topic_set, self._reader, self._start = topic_set, reader, start

    def offsets(self) -> Offsets:
        """Returns the output topics' ends. Whatever a later `walk` does not see stands at these offsets or after."""
        ends = {route: self._reader.ends(topic) for route, topic in OUTPUT_TOPICS.items()}
        for route, topic in OUTPUT_TOPICS.items():
            for partition, end in enumerate(ends[route]):
                if end:  # Waits out an open transaction, which may have written the pair but not yet its state.
                    list(self._reader.read(topic, partition, end - 1))
        return ends

    def walk(
        self,
        on_verdict: Callable[[Verdict], None],
        on_accepted: Callable[[Routed], None],
        is_wanted: Callable[[Verdict], bool] = lambda _: True,
        on_pair: Callable[[Routed], None] | None = None,
        *,
        with_vectors: bool = False,
    ) -> None:
        """Calls `on_verdict` once with each id's latest verdict, and `on_accepted` with each wanted accepted pair.

        `on_pair` gets the stored pairs of every route, for which all four output topics have to be read.
        `with_vectors` adds the stored embeddings to the verdicts that `on_accepted` gets.
        """
        unless_blocked = partial(_unless_blocked, Rules(None, 0, self.blocks()))
        for partition, cache in self._caches():
            wanted = 0
            for verdict in map(unless_blocked, cache):
                on_verdict(verdict)
                wanted += verdict.route is Route.ACCEPT and is_wanted(verdict)
            with self._embeddings(partition) if with_vectors else nullcontext() as embeddings:
                for routed in self._current(partition, cache, OUTPUT_TOPICS if on_pair else [Route.ACCEPT]):
                    verdict = routed.verdict
                    if on_pair:
                        on_pair(routed)
                    if unless_blocked(verdict).route is Route.ACCEPT and is_wanted(verdict):
                        on_accepted(Routed(routed.pair, embeddings.attach([verdict])[0]) if embeddings else routed)
                        wanted -= 1
            if wanted:
                raise PairsiftError(
                    f"Partition {partition} of {self._topic_set.cluster.name(Topic.ACCEPTED)} differs from `state` by "
                    f"{abs(wanted):,} pairs. Try again, and if it stays so, run `pairsift audit`."
                )

    def verdicts(self, *, with_vectors: bool = False) -> Iterator[Verdict]:
        rules = Rules(None, 0, self.blocks())
        for partition, cache in self._caches():
            with closing(StoredEmbeddings(self._reader, partition)) as stored:
                for batch in chunked((_unless_blocked(rules, verdict) for verdict in cache), ATTACHED_AT_ONCE):
                    yield from stored.attach(batch) if with_vectors else batch

    def stored_verdicts(self) -> Iterator[Verdict]:
        """Yields the verdicts as the routers wrote them, even if a block has been recorded since."""
        for _, cache in self._caches():
            yield from cache

    def images(
        self, route: Route, ids: Collection[str], store: ImageStore | None = None
    ) -> Iterator[tuple[str, bytes]]:
        """Yields the ids and images of some pairs in one output topic. An image that cannot be fetched is empty."""
        for partition in range(self._topic_set.partitions):
            wanted = {id_.encode() for id_ in ids if self._topic_set.partition_for(id_) == partition}
            with closing(self._records(route, partition)) as records:
                while wanted and (record := next(records, None)) is not None:
                    if (key := record.key()) in wanted:
                        wanted.remove(key)
                        routed = decode_routed(record)
                        yield routed.verdict.id, (store.fill(routed.pair) if store else routed.pair).image or b""

    def policy(self) -> LivePolicy:
        return LivePolicy(self._topic_set.cluster, self._reader)

    def blocks(self) -> set[str]:
        """Returns the blocks, with all that a takedown which is under way or was killed has yet to add to them."""
        blocks = BlockList(self._topic_set.cluster, self._reader)
        return blocks.digests | search(self._reader, blocks.unsearched).keys()

    def _caches(self) -> Iterator[tuple[int, StateCache]]:
        for partition in range(self._topic_set.partitions):
            with closing(StateCache(None, partition)) as cache:
                cache.catch_up(self._reader)
                yield partition, cache

    def _current(self, partition: int, cache: StateCache, routes: Iterable[Route]) -> Iterator[Routed]:
        """Yields the stored pairs that have not moved since, each with its latest verdict."""
        for route in routes:
            for record in self._records(route, partition):
                routed = decode_routed(record)
                if cache.is_latest_in(routed.verdict.id, record.value() or b""):
                    yield routed
                elif (verdict := cache.get(routed.verdict.id)) and verdict.revision == routed.verdict.revision:
                    yield Routed(routed.pair, verdict)

    @contextmanager
    def _embeddings(self, partition: int) -> Iterator[StoredEmbeddings]:
        """They get a reader of their own, because they are read in the middle of an output topic."""
        with Reader(self._topic_set.cluster) as reader, closing(StoredEmbeddings(reader, partition)) as embeddings:
            yield embeddings

    def _records(self, route: Route, partition: int) -> Generator[Message, None, None]:
        start = self._start[route][partition] if self._start else 0
        with closing(self._reader.read(OUTPUT_TOPICS[route], partition, start)) as records:
            yield from (record for record in records if record.value() is not None)


def _unless_blocked(rules: Rules, verdict: Verdict) -> Verdict:
    """Applies the block list, since a takedown holds once it is recorded, even if its command was killed."""
    if takedown := rules.takedown(verdict):
        return replace(verdict, route=takedown.route, reason=takedown.reason, detail=takedown.detail)
    return verdict
