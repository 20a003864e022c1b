"""The counts over verdicts that an export's report and the stats worker's metrics have in common."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pairsift.models.noise.estimate import Evidence
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Measurements, Reason, Route, Verdict


def crawled_route(verdict: Verdict) -> Route:
    """Returns the route that a pair took with its crawled text, or would take if it were no copy."""
    return Route.RECAPTION if verdict.recaptioned else verdict.own_route


@dataclass(slots=True)
class VerdictCounts:
    """Counts a group of verdicts by route and reason, and sums each language's evidence for the noise estimate.

    The report and the metrics bin scores differently, so each keeps its own histogram in a subclass.
    """

    outcomes: Counter[tuple[Route, Reason]] = field(default_factory=Counter)
    evidence: defaultdict[str, Evidence] = field(default_factory=lambda: defaultdict(Evidence))

    def count(self, verdict: Verdict, lang: str, policy: Policy | None) -> Measurements | None:
        """Counts a verdict. Returns the measurements of its crawled text if they come from the policy's model."""
        self.outcomes[verdict.route, verdict.reason] += 1
        if not ((m := verdict.measurements) and policy and policy.holds_for(m)):
            return None
        # The evidence is about crawled texts, and one that a generated caption has replaced was not accepted.
        self.evidence[lang].add(m, policy, accepted=crawled_route(verdict) is Route.ACCEPT)
        return m

    def merge_counts(self, other: "VerdictCounts") -> None:
        self.outcomes.update(other.outcomes)
        for lang, evidence in other.evidence.items():
            self.evidence[lang].merge(evidence)

    @property
    def pairs(self) -> int:
        """The number of distinct pairs, which leaves out duplicates."""
        return self.outcomes.total()
