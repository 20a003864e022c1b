"""Counts verdicts for the report and summary.json, in memory that does not grow with their number."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from pairsift.models.noise.counts import VerdictCounts
from pairsift.models.noise.estimate import Noise, blind_spots, estimate
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Route, Verdict
from pairsift.schemas.words import quote_if_reserved

BIN_WIDTH = 0.005
MAX_SOURCES = 1000
ALL, OTHER = "all", "(other)"


@dataclass(slots=True)
class Counts(VerdictCounts):
    """The report's figures for the whole feed, one language or one source."""

    duplicates: int = 0
    recaptioned: Counter[Route] = field(default_factory=Counter)
    bins: Counter[tuple[int, Route]] = field(default_factory=Counter)  # The crawled texts, by score and route.

    def add(self, verdict: Verdict, policy: Policy | None) -> None:
        self.duplicates += verdict.duplicates
        crawled_route = verdict.route
        if verdict.recaptioned:
            self.recaptioned[verdict.route] += 1
            crawled_route = Route.RECAPTION
        if m := self.count(verdict, verdict.lang, policy):
            self.bins[math.floor(m.score / BIN_WIDTH), crawled_route] += 1

    @property
    def routes(self) -> dict[Route, int]:
        return {route: sum(n for (taken, _), n in self.outcomes.items() if taken is route) for route in Route}

    @property
    def retention(self) -> float | None:
        return self.routes[Route.ACCEPT] / self.pairs if self.pairs else None

    def summary(self, noise: Noise) -> dict[str, Any]:
        reasons = Counter[str]()
        for (_, reason), count in self.outcomes.items():
            reasons[reason] += count
        return {
            "submitted": self.pairs + self.duplicates,
            "duplicates": self.duplicates,
            "routes": self.routes,
            "reasons": dict(reasons.most_common()),
            "recaptioned": {route: self.recaptioned[route] for route in (Route.ACCEPT, Route.DROP)},
            "retention": self.retention,
            "noise_rate": noise.feed and noise.feed.rate,
            "noise": asdict(noise),
        }


class Tally:
    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy
        self.total = Counts()
        self._languages = defaultdict[str, Counts](Counts)
        self._sources = defaultdict[str, Counts](Counts)
        self._accepted_languages = Counter[str]()

    def add(self, verdict: Verdict) -> None:
        if verdict.route is Route.ACCEPT and verdict.judged:
            self._accepted_languages[verdict.judged.lang] += 1
        groups = [self.total, self._languages[verdict.lang]]
        if source := quote_if_reserved(verdict.source or "", OTHER):
            groups.append(
                self._sources[source if source in self._sources or len(self._sources) < MAX_SOURCES else OTHER]
            )
        for counts in groups:
            counts.add(verdict, self._policy)

    @property
    def languages(self) -> dict[str, Counts]:
        return _commonest_first(self._languages)

    @property
    def exported_languages(self) -> dict[str, int]:
        """Counts the accepted pairs by the language of the text that a trainer gets, which may be a generated one."""
        return dict(sorted(self._accepted_languages.items(), key=lambda item: (-item[1], item[0])))

    def language_rows(self) -> list[tuple[str, Counts]]:
        """Returns the rows of a table: each language, and then the total."""
        return [*((quote_if_reserved(lang, ALL), counts) for lang, counts in self.languages.items()), (ALL, self.total)]

    @property
    def sources(self) -> dict[str, Counts]:
        return _commonest_first(self._sources)

    def noise(self, counts: Counts) -> Noise:
        """Estimates the noise in one group. Whether the model reads a language is judged on the whole feed."""
        return estimate(counts.evidence, blind_spots(self.total.evidence, self._policy) if self._policy else {})

    def summary(self) -> dict[str, Any]:
        totals = self.total.summary(self.noise(self.total)) | {"exported_languages": self.exported_languages}
        return totals | {
            title: {name: counts.summary(self.noise(counts)) for name, counts in groups.items()}
            for title, groups in (("languages", self.languages), ("sources", self.sources))
        }


def _commonest_first(groups: dict[str, Counts]) -> dict[str, Counts]:
    return dict(sorted(groups.items(), key=lambda item: (-item[1].pairs, item[0])))
