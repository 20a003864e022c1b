"""A topic of one partition that is kept for ever, and followed from its start."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from confluent_kafka import Message

from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.wire.codec import Codec
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader, header_of, offset_of
from pairsift.streams.runtime.loop import Output

log = logging.getLogger(__name__)

# Names the topic that pairsift wrote a record for. It tells a newer release's record from a stray one.
WRITTEN_FOR = "pairsift.written-for"

T = TypeVar("T")


class ControlTopic(Generic[T]):
    def __init__(self, cluster: Cluster, reader: Reader, topic: Topic, codec: Codec[T]) -> None:
        self.name = cluster.name(topic)
        self._cluster, self._reader, self._topic, self._codec = cluster, reader, topic, codec
        self._next_offset = 0

    def follow(self, take: Callable[[Message], None]) -> None:
        """Calls `take` with each record that is new since the last call. With nothing new, it costs one request.

        If `take` refuses a record that pairsift did not write, that stray is skipped, since it can never be removed.
        """
        if self._reader.end(self._topic, 0) <= self._next_offset:
            return
        strays, first = 0, ""
        for message in self._reader.read(self._topic, 0, self._next_offset):
            try:
                take(message)
            except (Unreadable, PairsiftError) as error:
                if self.has_own_header(message):  # To skip it might undo a takedown.
                    where = f"Offset {message.offset()} of {self.name}"
                    raise PairsiftError(f"{where} is from a newer pairsift. Upgrade this one. ({error})") from error
                strays, first = strays + 1, first or f"offset {message.offset()}: {error}"
            self._next_offset = offset_of(message) + 1
        if strays:
            log.warning(
                "Skipping records of %s that pairsift did not write: %d, the first at %s", self.name, strays, first
            )

    def has_own_header(self, message: Message) -> bool:
        """Tells whether the record's header says that pairsift wrote it for this topic."""
        return header_of(message, WRITTEN_FOR) == self._topic.encode()

    def append(self, records: Iterable[T], headers: Mapping[str, bytes] | None = None) -> None:
        headers = {WRITTEN_FOR: self._topic.encode(), **(headers or {})}
        send(self._cluster, (Output(self._topic, 0, None, self._codec.encode(r), headers) for r in records))
