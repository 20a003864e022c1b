"""Counts verdicts for the report and summary.json, in memory that does not grow with their number."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from pairsift.batch.reports.distribution import Distribution
from pairsift.models.noise.counts import VerdictCounts, crawled_route
from pairsift.models.noise.estimate import Noise, blind_spots, estimate
from pairsift.models.signals.funnel import Funnel, Step, crawled_failures
from pairsift.models.signals.reading import current_banded, signal_keys, was_taken
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import value_of
from pairsift.schemas.records import Measurements, Route, Verdict
from pairsift.schemas.routing.needs import Needs
from pairsift.schemas.words import quote_if_reserved

BIN_WIDTH = 0.005
MAX_SOURCES = 1000
ALL, OTHER = "all", "(other)"


@dataclass(slots=True)
class Counts(VerdictCounts):
    """The report's figures for the whole feed, one language or one source."""

    duplicates: int = 0
    recaptioned: Counter[Route] = field(default_factory=Counter)
    bins: Counter[tuple[int, Route]] = field(default_factory=Counter)  # By banded value and crawled route.

    def add(self, verdict: Verdict, policy: Policy | None) -> None:
        self.duplicates += verdict.duplicates
        if verdict.recaptioned:
            self.recaptioned[verdict.route] += 1
        m = self.count(verdict, verdict.lang, policy)
        if m and policy and (value := current_banded(m, policy)) is not None:
            self.bins[math.floor(value / BIN_WIDTH), crawled_route(verdict)] += 1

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
        self._funnel, self._needs = Funnel(), Needs(policy) if policy else None
        self.banded = policy.banded_name if policy else None
        # The histograms by language have the signal that the bands apply to.
        self.signals = {
            key: Distribution[Route]() for key in (signal_keys(policy) if policy else ()) if key != self.banded
        }
        self.outdated = 0  # These pairs lack something that the policy needs, until a replay gives it to them.

    def add(self, verdict: Verdict) -> None:
        self._funnel.add(crawled_failures(verdict, self._policy), accepted=verdict.route is Route.ACCEPT)
        if self._needs and verdict.measurements and not verdict.is_blocked:
            self._add_signals(verdict.measurements, crawled_route(verdict), self._needs)
        if verdict.route is Route.ACCEPT and verdict.judged:
            self._accepted_languages[verdict.judged.lang] += 1
        groups = [self.total, self._languages[verdict.lang]]
        if source := quote_if_reserved(verdict.source or "", OTHER):
            groups.append(
                self._sources[source if source in self._sources or len(self._sources) < MAX_SOURCES else OTHER]
            )
        for counts in groups:
            counts.add(verdict, self._policy)

    def _add_signals(self, m: Measurements, route: Route, needs: Needs) -> None:
        if not needs.policy.holds_for(m):
            self.outdated += 1
            return
        unmet = needs.unmet(m)
        self.outdated += bool(unmet) or needs.lacks_fields(m)
        for key, values in self.signals.items():
            if key not in unmet and was_taken(m, key):
                values.add(value_of(m, key), route)

    @property
    def funnel(self) -> list[Step]:
        """Has a step for each of the policy's own rules, and for each built-in rule that some pair has failed."""
        own = self._policy.rules if self._policy else {}
        return [step for step in self._funnel.steps(self._policy) if step.failed or step.rule in own]

    @property
    def warnings(self) -> list[str]:
        """Says in words what a reader must know before trusting the counts."""
        found = [
            f"No pair has a value for the {'field' if rule.field else 'signal'} {rule.field or rule.signal!r} "
            f"of the rule {name}.{' Check its spelling.' if rule.field else ''}"
            for name, rule in (self._policy.rules if self._policy else {}).items()
            if (values := self.signals.get(rule.key)) and values.missing and not values.with_value
        ]
        if self.outdated:
            found.append(
                f"{self.outdated:,} of {self.total.pairs:,} pairs lack signals that the live policy needs, so they "
                "have the route that an earlier policy gave them. `pairsift replay` brings them up to date."
            )
        return found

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
        totals |= {
            "bands_on": self.banded,
            "funnel": [asdict(step) for step in self.funnel],
            "outdated": self.outdated,
            "warnings": self.warnings,
        }
        return totals | {
            title: {name: counts.summary(self.noise(counts)) for name, counts in groups.items()}
            for title, groups in (("languages", self.languages), ("sources", self.sources))
        }


def _commonest_first(groups: dict[str, Counts]) -> dict[str, Counts]:
    return dict(sorted(groups.items(), key=lambda item: (-item[1].pairs, item[0])))
