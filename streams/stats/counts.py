"""The figures that the stats worker keeps for one stretch of time. All of them can be added up."""

import bisect
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pairsift.models.noise.counts import VerdictCounts, crawled_route
from pairsift.models.signals.funnel import Funnel, crawled_failures
from pairsift.models.signals.reading import current_banded, signal_keys, was_taken
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import value_of
from pairsift.schemas.records import Route, Verdict

SCORE_EDGES = tuple(step / 50 for step in range(-5, 24))
MARGIN_EDGES = tuple(step / 50 for step in range(-12, 13))


class Standing(NamedTuple):
    """The route of a pair's crawled text, and the rules that it fails."""

    route: Route
    failures: tuple[str, ...]

    @classmethod
    def of(cls, verdict: Verdict, policy: Policy | None) -> Self:
        return cls(crawled_route(verdict), crawled_failures(verdict, policy))


@dataclass(slots=True)
class Buckets:
    edges: tuple[float, ...]
    counts: Counter[int] = field(default_factory=Counter)  # By the index of the bucket's upper edge.
    sum: float = 0

    def add(self, value: float) -> None:
        self.counts[bisect.bisect_left(self.edges, value)] += 1
        self.sum += value

    def merge(self, other: "Buckets") -> None:
        self.counts.update(other.counts)
        self.sum += other.sum


@dataclass(slots=True)
class WindowCounts(VerdictCounts):
    """The figures for one language or one source. Only `latest` follows a pair's later moves."""

    scores: Buckets = field(default_factory=lambda: Buckets(SCORE_EDGES))
    margins: Buckets = field(default_factory=lambda: Buckets(MARGIN_EDGES))
    latest: Counter[Route] = field(default_factory=Counter)

    def add(self, verdict: Verdict, lang: str, policy: Policy | None) -> None:
        if m := self.count(verdict, lang, policy):
            self.scores.add(m.score)
            if policy and policy.banks and (margin := current_banded(m, policy)) is not None:
                self.margins.add(margin)

    def stand(self, standing: Standing, times: int) -> None:
        self.latest[standing.route] += times

    def merge(self, other: "WindowCounts") -> None:
        self.merge_counts(other)
        self.scores.merge(other.scores)
        self.margins.merge(other.margins)
        self.latest.update(other.latest)


@dataclass(slots=True)
class RuleCounts:
    """The figures for the whole feed, by the names in the policy. Only `funnel` follows a pair's later moves."""

    funnel: Funnel = field(default_factory=Funnel)
    kinds: Counter[tuple[str, str]] = field(default_factory=Counter)  # By signal, and by number, text or missing.
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, verdict: Verdict, policy: Policy | None) -> None:
        if not ((m := verdict.measurements) and policy and policy.holds_for(m)):
            return
        for key in signal_keys(policy):
            if isinstance(value := value_of(m, key), str):
                self.kinds[key, "text"] += 1
            elif value is not None and math.isfinite(value):
                self.kinds[key, "number"] += 1
                self.sums[key] += value
            elif was_taken(m, key):
                self.kinds[key, "missing"] += 1

    def stand(self, standing: Standing, times: int) -> None:
        self.funnel.add(standing.failures, accepted=standing.route is Route.ACCEPT, times=times)

    def merge(self, other: "RuleCounts") -> None:
        self.funnel.merge(other.funnel)
        self.kinds.update(other.kinds)
        for key, total in other.sums.items():
            self.sums[key] += total
