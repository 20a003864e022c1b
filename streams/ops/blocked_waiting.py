"""Gives a verdict to the blocked pairs that an interrupted run has yet to score, so that their images can be erased."""

from collections.abc import Iterator, Set

from pairsift.schemas.records import Fault, Proposal, Reason
from pairsift.schemas.routing.transitions import Rules
from pairsift.schemas.wire.codec import PROPOSAL, id_of, raw_pair
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import PARTITIONS_HEADER, TopicSet
from pairsift.streams.runtime.loop import Output
from pairsift.streams.stages.resend import note_on
from pairsift.streams.state.snapshot import Snapshot


def propose_waiting(topic_set: TopicSet, reader: Reader, blocks: Set[str]) -> int:
    """Sends those pairs straight to the router, and returns the end of `raw`. A run's `raw` has one partition."""
    rules, end = Rules(None, 0, blocks), reader.end(Topic.RAW, 0)
    start = Group(topic_set.cluster, Role.SCORE).positions().get(0, 0)

    def outputs() -> Iterator[Output]:
        # A killed takedown may have sent some already, and they must not count as having come twice.
        verdicts = Snapshot(topic_set, reader).stored_verdicts()
        sent = {verdict.id for verdict in verdicts if verdict.is_blocked and not verdict.measurements}
        for record in reader.read(Topic.RAW, 0, start):
            pair, note = raw_pair(record.value()), note_on(record)
            if rules.takedown_of_pair(pair) and not note.counted and (id_ := id_of(pair)) not in sent:
                proposal = Proposal(id_, pair, fault=Fault(Reason.BLOCKED, ""), arrived_at=note.arrived_at)
                headers = {PARTITIONS_HEADER: str(topic_set.partitions)}
                yield Output(Topic.SCORED, topic_set.partition_for(id_), id_, PROPOSAL.encode(proposal), headers)

    if start < end:
        send(topic_set.cluster, outputs())
    return end
