"""The replay of one partition. It only proposes: the router decides again, and ignores what is stale."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from schemas.codec import PROPOSAL
from schemas.decide import Decision
from schemas.records import Pair, Proposal, Reason, Resent, Route, Routed, Verdict
from streams.cluster import PLACES, Role, Topic
from streams.groups import Group
from streams.loop import Output
from streams.places import decode_placed, has_expired
from streams.reading import Reader, key_of
from streams.replay.plan import Case, Findings, Plan
from streams.resending import note_on, resend, worth_scoring
from streams.sending import send
from streams.state import StateCache
from streams.topics import PARTITIONS_HEADER, Layout

REPORT_EVERY = 500


class Progress(NamedTuple):
    checked: int = 0
    found: int = 0
    fetched: int = 0


class Errand(NamedTuple):
    """A pair to fetch from its place."""

    revision: int
    lang: str
    to: Route | None  # None: to be scored again.


class PartitionReplay:
    def __init__(
        self, layout: Layout, reader: Reader, partition: int, plan: Plan, report: Callable[[Progress], None]
    ) -> None:
        self._layout, self._reader, self._partition, self._plan, self._report = layout, reader, partition, plan, report
        self._findings = Findings()
        self._errands: dict[Route, dict[str, Errand]] = {route: {} for route in Route}
        self._takedowns: list[Proposal] = []
        self._checked = self._found = self._fetched = 0

    def run(self) -> Findings:
        with closing(StateCache(None, self._partition)) as state:
            state.catch_up(self._reader)
            for verdict in state:
                self._checked += 1
                self._check(verdict)
                if self._checked % REPORT_EVERY == 0:
                    self._tell()
            self._tell()
            if self._plan.dry_run:
                self._foresee()
            elif self._found or self._takedowns:
                send(self._layout.cluster, self._outputs())
                self._look_again(state)
        return self._findings

    def _check(self, verdict: Verdict) -> None:
        plan, findings = self._plan, self._findings
        findings.saw(verdict.arrived_at)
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
                self._add_errand(verdict, None)
            return
        findings.moved[verdict.lang, verdict.route, decision.route] += 1
        if decision.reason is not Reason.BLOCKED:
            self._add_errand(verdict, decision.route)
        elif not plan.dry_run:  # It needs no image, so it reaches a pair that has expired too.
            pair = Pair(text=verdict.crawled_text, key=verdict.key, source=verdict.source)
            self._takedowns.append(Proposal(verdict.id, pair, revision=verdict.revision))

    def _add_errand(self, verdict: Verdict, to: Route | None) -> None:
        self._errands[verdict.route][verdict.id] = Errand(verdict.revision, sys.intern(verdict.lang), to)
        self._found += 1

    def _foresee(self) -> None:
        for route, errands in self._errands.items():
            self._findings.cases[_resent_case(route)] += sum(errand.to is None for errand in errands.values())
            if errands and has_expired(self._reader, route, self._partition):
                self._findings.cases[Case.AT_RISK] += len(errands)

    def _outputs(self) -> Iterator[Output]:
        yield from map(self._propose, self._takedowns)
        raw_partition = self._partition % len(self._reader.partitions(Topic.RAW))
        if self._plan.rescore or self._plan.retry_dead:
            self._skip_under_way(raw_partition)
        for routed, errand in self._fetch():
            verdict = routed.verdict
            if errand.to:
                yield self._propose(Proposal(verdict.id, routed.pair, revision=verdict.revision))
            elif pair := worth_scoring(routed.pair):
                self._findings.cases[_resent_case(verdict.route)] += 1
                yield resend(verdict.id, pair, Resent(True, verdict.arrived_at, verdict.caption), raw_partition)
            else:
                self._findings.cases[Case.HOPELESS] += 1

    def _propose(self, proposal: Proposal) -> Output:
        headers = {PARTITIONS_HEADER: str(self._layout.partitions)}
        return Output(Topic.SCORED, self._partition, proposal.id, PROPOSAL.encode(proposal), headers)

    def _skip_under_way(self, raw_partition: int) -> None:
        """So that a second run does not have the model score a backlog twice."""
        start = Group(self._layout.cluster, Role.SCORE).positions().get(raw_partition, 0)
        for record in self._reader.read(Topic.RAW, raw_partition, start):
            id_ = key_of(record)
            for errands in self._errands.values():
                if id_ in errands and errands[id_].to is None and note_on(record).counted:
                    del errands[id_]
                    self._findings.cases[Case.UNDER_WAY] += 1
                    self._fetched += 1

    def _fetch(self) -> Iterator[tuple[Routed, Errand]]:
        for route, errands in self._errands.items():
            with closing(self._reader.read(PLACES[route], self._partition)) as records:
                for number, record in enumerate(records if errands else ()):
                    errand = errands.get(key_of(record))
                    if errand and record.value() is not None:
                        routed = decode_placed(record)
                        if routed.verdict.revision == errand.revision:
                            del errands[routed.verdict.id]
                            self._fetched += 1
                            yield routed, errand
                    if number % REPORT_EVERY == 0 or not errands:
                        self._tell()
                    if not errands:
                        break

    def _look_again(self, state: StateCache) -> None:
        """At the pairs that were not in their places. One may have moved meanwhile, under the live policy."""
        state.catch_up(self._reader)
        for route, errands in self._errands.items():
            case = Case.EXPIRED if errands and has_expired(self._reader, route, self._partition) else Case.MISSING
            for id_, errand in errands.items():
                if (verdict := state.get(id_)) and verdict.revision == errand.revision:
                    self._findings.cases[case] += 1
                if errand.to:
                    self._findings.moved[errand.lang, route, errand.to] -= 1
                    self._findings.stayed[errand.lang, route] += 1
        self._fetched = self._found
        self._tell()

    def _tell(self) -> None:
        self._report(Progress(self._checked, self._found, self._fetched))


def _resent_case(route: Route) -> Case:
    return Case.RETRIED if route is Route.DEAD else Case.RESCORED
