"""Counts over verdicts, in memory that does not grow with their number."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from batch.verdict_rows import language
from schemas.records import Reason, Route, Verdict

BIN_WIDTH = 0.005


@dataclass(slots=True)
class Counts:
    duplicates: int = 0
    outcomes: Counter[tuple[Route, Reason]] = field(default_factory=Counter)
    bins: Counter[tuple[int, Route]] = field(default_factory=Counter)

    def add(self, verdict: Verdict) -> None:
        self.duplicates += verdict.duplicates
        self.outcomes[verdict.route, verdict.reason] += 1
        if verdict.measurements:
            self.bins[math.floor(verdict.measurements.score / BIN_WIDTH), verdict.route] += 1

    @property
    def pairs(self) -> int:
        """Distinct ones."""
        return self.outcomes.total()

    @property
    def routes(self) -> dict[Route, int]:
        return {route: sum(n for (taken, _), n in self.outcomes.items() if taken is route) for route in Route}

    @property
    def retention(self) -> float | None:
        return self.routes[Route.ACCEPT] / self.pairs if self.pairs else None

    def summary(self) -> dict[str, Any]:
        reasons = Counter[str]()
        for (_, reason), count in self.outcomes.items():
            reasons[reason] += count
        return {
            "submitted": self.pairs + self.duplicates,
            "duplicates": self.duplicates,
            "routes": self.routes,
            "reasons": dict(reasons.most_common()),
            "retention": self.retention,
            "noise_rate": None,
        }


class Tally:
    def __init__(self) -> None:
        self.total = Counts()
        self._languages = defaultdict[str, Counts](Counts)

    def add(self, verdict: Verdict) -> None:
        self.total.add(verdict)
        self._languages[language(verdict)].add(verdict)

    @property
    def languages(self) -> dict[str, Counts]:
        """The commonest first."""
        return dict(sorted(self._languages.items(), key=lambda item: (-item[1].pairs, item[0])))

    def summary(self) -> dict[str, Any]:
        return self.total.summary() | {"languages": {lang: counts.summary() for lang, counts in self.languages.items()}}
