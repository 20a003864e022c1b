"""Feeds a pipeline's verdicts and embeddings to the copy finder, and sends its moves to the routers."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Message

from pairsift.models.dedup.database import Database
from pairsift.models.dedup.finder import STEP, CopyFinder, Move
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Proposal, Route
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.streams.dedup.records import find_records
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader, key_of, offset_of, partition_of, time_of
from pairsift.streams.kafka.topics import PARTITIONS_HEADER, TopicSet
from pairsift.streams.runtime.loop import Output
from pairsift.streams.state.cache import decode_state
from pairsift.streams.state.embeddings import CAPTION_SUFFIX, decode_vectors


class Follower:
    """Its positions in the topics are stored with what it has read, so it can be killed at any point."""

    def __init__(self, topic_set: TopicSet, reader: Reader, db: Database, policy: Policy) -> None:
        self._topic_set, self._reader, self._db, self._finder = topic_set, reader, db, CopyFinder(db, policy)
        with db.transaction():
            self._finder.ask_again()  # A router whose policy had no dedup has ignored them.

    def catch_up(self, between_steps: Callable[[], None] = lambda: None) -> int:
        """Proposes all the moves that the topics now call for, and returns their number.

        `between_steps` may raise, and the next call goes on from there.
        """
        # In this order, since a verdict's vectors are then sure to be there.
        for topic, see in ((Topic.STATE, self._see_verdicts), (Topic.EMBEDDINGS, self._see_vectors)):
            for partition, end in enumerate(self._reader.ends(topic)):
                while self._read(topic, partition, end, see):
                    between_steps()
        sent = 0
        while True:
            with self._db.transaction():  # If it fails after the moves are sent, they are only sent again.
                if not self._finder.regroup():
                    if (moves := self._finder.moves()) is None:
                        return sent
                    sent += send(self._topic_set.cluster, self._proposals(moves)) if moves else 0
            between_steps()

    def _read(self, topic: Topic, partition: int, end: int, see: Callable[[list[Message]], None]) -> bool:
        """Reads some records, and tells whether there may be more before `end`."""
        source = f"{topic}/{partition}"
        with self._db.transaction():
            [(start,)] = self._db.run("SELECT position FROM positions WHERE source = ?", source) or [(0,)]
            if start >= end:
                return False
            with closing(self._reader.read(topic, partition, start)) as messages:
                records = list(itertools.islice(messages, 5 * STEP))
            see(records)
            position = offset_of(records[-1]) + 1 if records else start
            if len(records) < 5 * STEP:
                position = max(position, end)  # Commit markers take offsets too.
            upsert = "INSERT INTO positions VALUES (?, ?) ON CONFLICT (source) DO UPDATE SET position = ?"
            self._db.run(upsert, source, position, position)
        return position < end

    def _see_verdicts(self, records: list[Message]) -> None:
        self._finder.see_verdicts((decode_state(r.value(), partition_of(r)), time_of(r)) for r in records if r.value())

    def _see_vectors(self, records: list[Message]) -> None:
        crawled = ((key, r.value()) for r in records if not (key := key_of(r)).endswith(CAPTION_SUFFIX))
        self._finder.see_vectors([(key, decode_vectors(key, value)) for key, value in crawled])

    def _proposals(self, moves: list[Move]) -> Iterator[Output]:
        headers = {PARTITIONS_HEADER: str(self._topic_set.partitions)}
        missing = {move.id for move in moves if move.route is Route.DROP}
        for move, pair in find_records(self._topic_set, self._reader, moves):
            missing.discard(move.id)
            proposal = PROPOSAL.encode(Proposal(move.id, pair, revision=move.revision, mark=move.mark))
            yield Output(Topic.SCORED, self._topic_set.partition_for(move.id), move.id, proposal, headers)
        self._finder.give_up(missing)  # Each has expired, or else has a newer verdict, which brings it back.
