"""A topic of one partition that is kept for ever, and followed from its start."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from confluent_kafka import Message

from schemas.codec import Codec
from schemas.errors import PairsiftError, Unreadable
from streams.cluster import Cluster, Topic
from streams.loop import Output
from streams.reading import Reader, offset_of
from streams.sending import send

T = TypeVar("T")


class Ledger(Generic[T]):
    def __init__(self, cluster: Cluster, reader: Reader, topic: Topic, codec: Codec[T]) -> None:
        self.name = cluster.name(topic)
        self._cluster, self._reader, self._topic, self._codec = cluster, reader, topic, codec
        self._next_offset = 0

    def news(self) -> Iterator[tuple[T, Message]]:
        """All that has been appended since the last call. With nothing new, it costs one request."""
        if self._reader.end(self._topic, 0) <= self._next_offset:
            return
        for message in self._reader.read(self._topic, 0, self._next_offset):
            try:
                record = self._codec.decode(message.value())
            except Unreadable as error:
                where = f"Offset {message.offset()} of {self.name}"
                raise PairsiftError(f"{where} was not written by pairsift: {error}") from error
            yield record, message
            self._next_offset = offset_of(message) + 1

    def append(self, records: Iterable[T]) -> int:
        """Returns the offset of the last."""
        return send(self._cluster, (Output(self._topic, 0, None, self._codec.encode(r)) for r in records))[1]
