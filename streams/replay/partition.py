"""Replays one partition. It only proposes moves: the router decides again, and ignores what is stale."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from pairsift.schemas.records import Pair, Proposal, Reason, Resent, Route, Routed, Verdict
from pairsift.schemas.routing.decide import Decision
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.kafka.topics import PARTITIONS_HEADER, TopicSet
from pairsift.streams.replay.plan import Case, Findings, Move, Plan
from pairsift.streams.runtime.loop import Output
from pairsift.streams.stages.resend import note_on, resend, worth_scoring
from pairsift.streams.state.cache import StateCache
from pairsift.streams.state.outputs import decode_routed, has_expired

REPORT_EVERY = 500


class Progress(NamedTuple):
    checked: int = 0
    found: int = 0
    fetched: int = 0


class PendingMove(NamedTuple):
    """A pair whose record must be fetched from its output topic before it can move."""

    revision: int
    lang: str
    to: Route | None  # None if the pair is to be scored again.


class PartitionReplay:
    def __init__(
        self, topic_set: TopicSet, reader: Reader, partition: int, plan: Plan, report: Callable[[Progress], None]
    ) -> None:
        self._topic_set, self._reader, self._partition = topic_set, reader, partition
        self._plan, self._report = plan, report
        self._findings = Findings()
        self._pending: dict[Route, dict[str, PendingMove]] = {route: {} for route in Route}
        self._takedowns: list[Proposal] = []
        self._checked = self._found = self._fetched = 0

    def run(self) -> Findings:
        with closing(StateCache(None, self._partition)) as state:
            state.catch_up(self._reader)
            for verdict in state:
                self._checked += 1
                self._check(verdict)
                if self._checked % REPORT_EVERY == 0:
                    self._report_progress()
            self._report_progress()
            if self._plan.dry_run:
                self._predict_cases()
            elif self._found or self._takedowns:
                send(self._topic_set.cluster, self._outputs())
                self._count_unfetched(state)
        return self._findings

    def _check(self, verdict: Verdict) -> None:
        plan, findings = self._plan, self._findings
        findings.note_arrival(verdict.arrived_at)
        if not plan.selection.holds(verdict):
            return
        if plan.selection.digests:
            findings.named |= plan.selection.named(verdict)
        decision = plan.rules.review(verdict)
        if decision is None or decision == Decision.of(verdict):
            findings.stayed[verdict.lang, verdict.route] += 1
            if decision is None and not plan.rescore:
                findings.cases[Case.OTHER_MODEL] += 1
            elif decision is None or (plan.retry_dead and verdict.route is Route.DEAD):
                self._add_pending(verdict, None)
            return
        findings.moved[verdict.lang, verdict.route, decision.route] += 1
        if plan.list_moves:
            before = verdict.id, verdict.key, verdict.text, verdict.route, verdict.reason
            findings.moves.append(Move(*before, decision.route, decision.reason))
        if decision.reason is not Reason.BLOCKED:
            self._add_pending(verdict, decision.route)
        elif not plan.dry_run:  # It needs no image, so it reaches a pair that has expired too.
            pair = Pair(text=verdict.crawled_text, key=verdict.key, source=verdict.source)
            self._takedowns.append(Proposal(verdict.id, pair, revision=verdict.revision))

    def _add_pending(self, verdict: Verdict, to: Route | None) -> None:
        self._pending[verdict.route][verdict.id] = PendingMove(verdict.revision, sys.intern(verdict.lang), to)
        self._found += 1

    def _predict_cases(self) -> None:
        for route, moves in self._pending.items():
            self._findings.cases[_resent_case(route)] += sum(move.to is None for move in moves.values())
            if moves and has_expired(self._reader, route, self._partition):
                self._findings.cases[Case.AT_RISK] += len(moves)

    def _outputs(self) -> Iterator[Output]:
        yield from map(self._propose, self._takedowns)
        raw_partition = self._partition % len(self._reader.partitions(Topic.RAW))
        if self._plan.rescore or self._plan.retry_dead:
            self._skip_under_way(raw_partition)
        for routed, move in self._fetch():
            verdict = routed.verdict
            if move.to:
                yield self._propose(Proposal(verdict.id, routed.pair, revision=verdict.revision))
            elif pair := worth_scoring(routed.pair):
                self._findings.cases[_resent_case(verdict.route)] += 1
                note = Resent(counted=True, arrived_at=verdict.arrived_at, caption=verdict.caption)
                yield resend(verdict.id, pair, note, raw_partition)
            else:
                self._findings.cases[Case.HOPELESS] += 1

    def _propose(self, proposal: Proposal) -> Output:
        headers = {PARTITIONS_HEADER: str(self._topic_set.partitions)}
        return Output(Topic.SCORED, self._partition, proposal.id, PROPOSAL.encode(proposal), headers)

    def _skip_under_way(self, raw_partition: int) -> None:
        """Leaves out the pairs that already wait in `raw`, so that a second replay does not have them scored twice."""
        start = Group(self._topic_set.cluster, Role.SCORE).positions().get(raw_partition, 0)
        for record in self._reader.read(Topic.RAW, raw_partition, start):
            id_ = key_of(record)
            for moves in self._pending.values():
                if id_ in moves and moves[id_].to is None and note_on(record).counted:
                    del moves[id_]
                    self._findings.cases[Case.UNDER_WAY] += 1
                    self._fetched += 1

    def _fetch(self) -> Iterator[tuple[Routed, PendingMove]]:
        for route, moves in self._pending.items():
            with closing(self._reader.read(OUTPUT_TOPICS[route], self._partition)) as records:
                for number, record in enumerate(records if moves else ()):
                    move = moves.get(key_of(record))
                    if move and record.value() is not None:
                        routed = decode_routed(record)
                        if routed.verdict.revision == move.revision:
                            del moves[routed.verdict.id]
                            self._fetched += 1
                            yield routed, move
                    if number % REPORT_EVERY == 0 or not moves:
                        self._report_progress()
                    if not moves:
                        break

    def _count_unfetched(self, state: StateCache) -> None:
        """Accounts for the pairs that were not in their output topics. A router may have moved one meanwhile."""
        state.catch_up(self._reader)
        for route, moves in self._pending.items():
            case = Case.EXPIRED if moves and has_expired(self._reader, route, self._partition) else Case.MISSING
            for id_, move in moves.items():
                if (verdict := state.get(id_)) and verdict.revision == move.revision:
                    self._findings.cases[case] += 1
                if move.to:
                    self._findings.moved[move.lang, route, move.to] -= 1
                    self._findings.stayed[move.lang, route] += 1
        self._fetched = self._found
        self._report_progress()

    def _report_progress(self) -> None:
        self._report(Progress(self._checked, self._found, self._fetched))


def _resent_case(route: Route) -> Case:
    return Case.RETRIED if route is Route.DEAD else Case.RESCORED
