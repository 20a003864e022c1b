"""The present state of a pipeline, read while its workers may be running."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from pathlib import Path

from confluent_kafka import Message

from schemas.codec import ROUTED
from schemas.errors import PairsiftError, Unreadable
from schemas.records import Route, Routed, Verdict
from streams.cluster import PLACES, Topic
from streams.live_policy import LivePolicy
from streams.reading import Reader
from streams.state import StateCache
from streams.topics import Layout


class Snapshot:
    """Topics are not read at one instant. So `state` is read first, and a pair counts only at its revision there."""

    def __init__(self, layout: Layout, reader: Reader, scratch: Path | None = None) -> None:
        self._layout, self._reader, self._scratch = layout, reader, scratch

    def walk(self, on_verdict: Callable[[Verdict], None], on_accepted: Callable[[Routed], None]) -> None:
        """Every id's latest verdict, and every accepted pair, once."""
        for partition, cache in self._caches():
            wanted = 0
            for verdict in cache:
                on_verdict(verdict)
                wanted += verdict.route is Route.ACCEPT
            for routed in map(self._decode, self._records(Route.ACCEPT, partition)):
                current = cache.get(routed.verdict.id)
                if current and current.revision == routed.verdict.revision:
                    on_accepted(Routed(routed.pair, current))
                    wanted -= 1
            if wanted:
                raise PairsiftError(
                    f"Partition {partition} of {self._layout.cluster.name(Topic.ACCEPTED)} differs from `state` by "
                    f"{abs(wanted):,} pairs. If pairs were being moved, try again; otherwise records have been deleted."
                )

    def verdicts(self) -> Iterator[Verdict]:
        for _, cache in self._caches():
            yield from cache

    def images(self, route: Route, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """The images of some pairs in one place."""
        wanted = {id_.encode() for id_ in ids}
        for partition in range(self._layout.partitions):
            for record in self._records(route, partition) if wanted else ():
                if (key := record.key()) in wanted:
                    wanted.remove(key)
                    routed = self._decode(record)
                    yield routed.verdict.id, routed.pair.image or b""
                    if not wanted:
                        return

    def policy(self) -> LivePolicy:
        return LivePolicy(self._layout.cluster, self._reader)

    def _caches(self) -> Iterator[tuple[int, StateCache]]:
        for partition in range(self._layout.partitions):
            with (
                tempfile.TemporaryDirectory(dir=self._scratch) as folder,
                closing(StateCache(Path(folder, "state.sqlite"), partition)) as cache,
            ):
                cache.catch_up(self._reader)
                yield partition, cache

    def _records(self, route: Route, partition: int) -> Iterator[Message]:
        return (record for record in self._reader.read(PLACES[route], partition) if record.value() is not None)

    def _decode(self, record: Message) -> Routed:
        try:
            return ROUTED.decode(record.value())
        except Unreadable as error:
            where = f"{record.topic()} [{record.partition()}] offset {record.offset()}"
            raise PairsiftError(f"{where} was not written by a router: {error}") from error
