"""What a replay is asked to do, and what it finds."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from pairsift.schemas.blocks import source_block
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import Reason, Route, Verdict
from pairsift.schemas.routing.transitions import Rules

Step = tuple[str, Route, Route]  # The language, the route before, and the route after.


@dataclass(frozen=True, slots=True)
class Selection:
    """The pairs that a replay covers. An empty set selects all.

    A pair's first arrival must be at `since` or later, and before `until`. Both are in milliseconds since 1970.
    """

    since: int | None = None
    until: int | None = None
    langs: Set[str] = frozenset()
    sources: Set[str] = frozenset()
    digests: Set[str] = frozenset()  # Blocks of ids, image hashes and sources.

    def holds(self, verdict: Verdict) -> bool:
        return (
            (self.since is None or verdict.arrived_at >= self.since)
            and (self.until is None or verdict.arrived_at < self.until)
            and (not self.langs or verdict.lang in self.langs)
            and (not self.sources or verdict.source in self.sources)
            and (not self.digests or bool(self.named(verdict)))
        )

    def named(self, verdict: Verdict) -> set[str]:
        own = verdict.id, verdict.image_sha256, verdict.source and source_block(verdict.source)
        return {digest for digest in own if digest and digest in self.digests}


@dataclass(frozen=True, slots=True)
class Plan:
    rules: Rules
    selection: Selection = field(default_factory=Selection)
    dry_run: bool = False
    rescore: bool = False
    retry_dead: bool = False
    list_moves: bool = False
    file: PolicyFile | None = None  # The policy of `rules`, with its assets.


class Case(Enum):
    """What became of a pair, besides staying or moving."""

    OTHER_MODEL = auto()  # Another model scored it, and without --rescore it is left as it is.
    RESCORED = auto()
    FOR_SIGNALS = auto()  # It goes to the score workers for a signal, its embeddings, or a change in its text.
    UPDATED = auto()  # It has new signals from what was stored, whether it moved or not.
    RETRIED = auto()
    UNDER_WAY = auto()  # An earlier replay has sent it to be scored, and it still waits.
    HOPELESS = auto()  # It is dead, and has nothing that a worker could read.
    EXPIRED = auto()
    AT_RISK = auto()  # A dry run found that retention has removed the start of its partition.
    MISSING = auto()  # It is missing from a topic that no retention may touch.


class Move(NamedTuple):
    """One pair that a replay moves, with its route and reason before and after."""

    id: str
    key: str | None
    text: str
    route: Route
    reason: Reason
    new_route: Route
    new_reason: Reason


@dataclass(slots=True)
class Findings:
    stayed: Counter[tuple[str, Route]] = field(default_factory=Counter)
    moved: Counter[Step] = field(default_factory=Counter)  # A new reason or text counts as a move too.
    cases: Counter[Case] = field(default_factory=Counter)
    named: set[str] = field(default_factory=set)  # Those of the selection's digests that some pair has.
    oldest: int | None = None  # The first arrival of any stored pair, selected or not.
    moves: list[Move] = field(default_factory=list)  # It is filled only if the plan has `list_moves`.

    @property
    def pairs(self) -> int:
        return self.stayed.total() + self.moved.total()

    def note_arrival(self, arrived_at: int | None) -> None:
        if arrived_at and (self.oldest is None or arrived_at < self.oldest):
            self.oldest = arrived_at

    def add(self, other: "Findings") -> None:
        self.stayed += other.stayed
        self.moved += other.moved
        self.cases += other.cases
        self.named |= other.named
        self.moves += other.moves
        self.note_arrival(other.oldest)

    def steps(self) -> Counter[Step]:
        """Counts every pair by its language and its routes before and after, whether it moved or not."""
        return self.moved + Counter({(lang, route, route): count for (lang, route), count in self.stayed.items()})
