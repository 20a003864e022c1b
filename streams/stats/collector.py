"""Exposes the windows as Prometheus metrics. Each is a count or a sum, so the stats workers' values add up."""

import itertools
import time
from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeHistogramMetricFamily, GaugeMetricFamily

from pairsift.models.noise.counts import VerdictCounts
from pairsift.models.noise.estimate import Evidence, blind_spots
from pairsift.schemas.policy.model import Policy
from pairsift.streams.stats.windows import SCORE_EDGES, Table, Windows


class WindowCollector:
    def __init__(self, windows: Windows, policy: Callable[[], Policy | None]) -> None:
        self._windows, self._policy = windows, policy

    def collect(self) -> Iterator[Metric]:
        languages, sources = self._windows.tables(time.time())
        blind = {window: self._blind(table) for window, table in languages.items()}
        yield from _families("language", "lang", languages, blind)
        yield from _families("source", "source", sources, blind)

    def _blind(self, languages: Table) -> set[str]:
        whole, policy = VerdictCounts(), self._policy()
        for counts in languages.values():
            whole.merge_counts(counts)
        return set(blind_spots(whole.evidence, policy)) if policy else set()


def _families(title: str, label: str, tables: dict[str, Table], blind: dict[str, set[str]]) -> list[Metric]:
    def gauge(name: str, help_: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"pairsift_{title}_{name}", help_, labels=["window", label, *more])

    pairs = gauge("pairs", "New pairs in the window, by their first verdict.", "route", "reason")
    assessed = gauge("assessed_pairs", "Those whose noise can be estimated.")
    noisy = gauge("noisy_pairs", "The estimate of how many of the assessed pairs are noise.")
    scores = GaugeHistogramMetricFamily(f"pairsift_{title}_score", "Their scores.", labels=["window", label])
    for window, table in tables.items():
        for name, counts in table.items():
            for outcome, count in counts.outcomes.items():
                pairs.add_metric([window, name, *outcome], count)
            readable = Evidence.total(
                evidence for lang, evidence in counts.evidence.items() if lang not in blind[window]
            )
            assessed.add_metric([window, name], readable.pairs if readable.has_decoys else readable.junk)
            noisy.add_metric([window, name], readable.noisy if readable.has_decoys else readable.junk)
            cumulative = itertools.accumulate(counts.scores[index] for index in range(len(SCORE_EDGES) + 1))
            edges = [*map(str, SCORE_EDGES), "+Inf"]
            scores.add_metric([window, name], list(zip(edges, cumulative, strict=True)), counts.score_sum)
    return [pairs, assessed, noisy, scores]
