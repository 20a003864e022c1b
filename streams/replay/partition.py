"""Replays one partition. It only proposes moves: the router decides again, and ignores what is stale."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from typing import NamedTuple

from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.chunks import chunked
from pairsift.schemas.records import Pair, Proposal, Reason, Resent, Route, Routed, SignalUpdate, Verdict
from pairsift.schemas.routing.decide import Decision
from pairsift.schemas.wire.codec import PROPOSAL, SIGNAL_UPDATE
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader, key_of
from pairsift.streams.kafka.topics import PARTITIONS_HEADER, TopicSet
from pairsift.streams.replay.plan import Case, Findings, Move, Plan
from pairsift.streams.replay.refresh import Refresher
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
    why_scored: Case | None


class PartitionReplay:
    def __init__(
        self, topic_set: TopicSet, reader: Reader, partition: int, plan: Plan, report: Callable[[Progress], None]
    ) -> None:
        self._topic_set, self._reader, self._partition = topic_set, reader, partition
        self._plan, self._report = plan, report
        self._findings = Findings()
        self._pending: dict[Route, dict[str, PendingMove]] = {route: {} for route in Route}
        self._absent: dict[Route, Case] = {}
        self._takedowns: list[Proposal] = []
        self._checked = self._found = self._fetched = 0

    def run(self) -> Findings:
        with closing(StateCache(None, self._partition)) as state:
            state.catch_up(self._reader)
            with closing(self._scan(state)) as updates:
                if self._plan.dry_run:
                    deque(updates, maxlen=0)
                    self._predict_cases()
                    return self._findings
                if (first := next(updates, None)) or self._found or self._takedowns:
                    # A pair's new signals must reach the router before the proposal to move it.
                    send(self._topic_set.cluster, itertools.chain([first] if first else [], updates, self._outputs()))
                    self._count_unfetched(state)
        return self._findings

    def _scan(self, state: StateCache) -> Generator[Output, None, None]:
        """Notes which pairs must move or be scored again, and yields the updates of those with new signals."""
        plan = self._plan
        refresher = None
        if plan.file:
            signals, since = SignalSet(plan.file), plan.selection.since
            refresher = Refresher(self._reader, self._partition, signals, since, wants_embeddings=plan.rescore)
        with closing(refresher) if refresher else nullcontext():
            for chunk in chunked(state, REPORT_EVERY):
                self._checked += len(chunk)
                scored = []
                for verdict in filter(self._is_selected, chunk):
                    if refresher and self._may_need_signals(verdict):
                        scored.append(verdict)
                    else:
                        self._check(verdict, plan.rules.review(verdict))
                if refresher:
                    for old, new in zip(scored, refresher.refresh(scored), strict=True):
                        yield from self._check_refreshed(old, new, needs_scoring=refresher.needs_scoring(new))
                self._report_progress()

    def _is_selected(self, verdict: Verdict) -> bool:
        self._findings.note_arrival(verdict.arrived_at)
        if (selected := self._plan.selection.holds(verdict)) and self._plan.selection.digests:
            self._findings.named |= self._plan.selection.named(verdict)
        return selected

    def _may_need_signals(self, verdict: Verdict) -> bool:
        rules, caption = self._plan.rules, verdict.caption
        return (
            verdict.measurements is not None
            and rules.has_model_of(verdict.measurements)
            and (caption is None or rules.has_model_of(caption.measurements))
            and not (verdict.is_blocked or rules.takedown(verdict))
        )

    def _check_refreshed(self, old: Verdict, new: Verdict, *, needs_scoring: bool) -> Iterator[Output]:
        if needs_scoring or (decision := self._plan.rules.review(new)) is None:
            self._findings.stayed[old.lang, old.route] += 1
            if needs_scoring:
                self._add_pending(old, None, Case.FOR_SIGNALS)
            else:  # A rule needs a field of the pair, and the pair is not in its output topic.
                self._findings.cases[self._absent_case(old.route)] += 1
            return
        has_new_signals = (new.signals, new.caption_signals) != (old.signals, old.caption_signals)
        if has_new_signals or (decision.failed != old.failed and not decision.moves(old)):
            self._findings.cases[Case.UPDATED] += 1
            if not self._plan.dry_run:
                assert new.signals
                update = SignalUpdate(old.id, old.revision, new.signals, new.caption_signals)
                yield self._to_router(old.id, SIGNAL_UPDATE.encode(update))
        self._check(old, decision)

    def _check(self, verdict: Verdict, decision: Decision | None) -> None:
        """`decision` is None for a pair that another model has scored."""
        plan, findings = self._plan, self._findings
        if decision is None or not decision.moves(verdict):
            findings.stayed[verdict.lang, verdict.route] += 1
            if decision is None and not plan.rescore:
                findings.cases[Case.OTHER_MODEL] += 1
            elif decision is None:
                self._add_pending(verdict, None, Case.RESCORED)
            elif plan.retry_dead and verdict.route is Route.DEAD:
                self._add_pending(verdict, None, Case.RETRIED)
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

    def _add_pending(self, verdict: Verdict, to: Route | None, why_scored: Case | None = None) -> None:
        move = PendingMove(verdict.revision, sys.intern(verdict.lang), to, why_scored)
        self._pending[verdict.route][verdict.id] = move
        self._found += 1

    def _predict_cases(self) -> None:
        for route, moves in self._pending.items():
            self._findings.cases.update(move.why_scored for move in moves.values() if move.why_scored)
            if moves and has_expired(self._reader, route, self._partition):
                self._findings.cases[Case.AT_RISK] += len(moves)

    def _outputs(self) -> Iterator[Output]:
        yield from map(self._propose, self._takedowns)
        raw_partition = self._partition % len(self._reader.partitions(Topic.RAW))
        if any(move.why_scored for moves in self._pending.values() for move in moves.values()):
            self._skip_under_way(raw_partition)
        for routed, move in self._fetch():
            verdict = routed.verdict
            if not move.why_scored:
                yield self._propose(Proposal(verdict.id, routed.pair, revision=verdict.revision))
            elif pair := worth_scoring(routed.pair):
                self._findings.cases[move.why_scored] += 1
                note = Resent(counted=True, arrived_at=verdict.arrived_at, caption=verdict.caption)
                yield resend(verdict.id, pair, note, raw_partition)
            else:
                self._findings.cases[Case.HOPELESS] += 1

    def _propose(self, proposal: Proposal) -> Output:
        return self._to_router(proposal.id, PROPOSAL.encode(proposal))

    def _to_router(self, id_: str, value: bytes) -> Output:
        return Output(Topic.SCORED, self._partition, id_, value, {PARTITIONS_HEADER: str(self._topic_set.partitions)})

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
        if any(self._pending.values()):
            state.catch_up(self._reader)
        for route, moves in self._pending.items():
            for id_, move in moves.items():
                if (verdict := state.get(id_)) and verdict.revision == move.revision:
                    self._findings.cases[self._absent_case(route)] += 1
                if move.to:
                    self._findings.moved[move.lang, route, move.to] -= 1
                    self._findings.stayed[move.lang, route] += 1
        self._fetched = self._found
        self._report_progress()

    def _absent_case(self, route: Route) -> Case:
        if route not in self._absent:
            self._absent[route] = Case.EXPIRED if has_expired(self._reader, route, self._partition) else Case.MISSING
        return self._absent[route]

    def _report_progress(self) -> None:
        self._report(Progress(self._checked, self._found, self._fetched))
