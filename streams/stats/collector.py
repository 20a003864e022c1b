"""Exposes the windows as Prometheus metrics. Each is a count or a sum, so the stats workers' values add up."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeHistogramMetricFamily, GaugeMetricFamily

from pairsift.models.noise.counts import VerdictCounts
from pairsift.models.noise.estimate import Evidence, blind_spots
from pairsift.schemas.policy.model import Policy
from pairsift.streams.stats.counts import Buckets, RuleCounts
from pairsift.streams.stats.windows import Table, Windows, safe_label

ALL = "(all pairs)"  # The funnel's first step.


class WindowCollector:
    def __init__(self, windows: Windows, policy: Callable[[], Policy | None]) -> None:
        self._windows, self._policy = windows, policy

    def collect(self) -> Iterator[Metric]:
        languages, sources = self._windows.tables(time.time())
        blind = {window: self._blind(table) for window, table in languages.items()}
        yield from _families("language", "lang", languages, blind)
        yield from _families("source", "source", sources, blind)
        rules = self._windows.rule_counts()
        yield from _funnel_families(rules, self._policy())
        yield from _signal_families(rules)

    def _blind(self, languages: Table) -> set[str]:
        whole, policy = VerdictCounts(), self._policy()
        for counts in languages.values():
            whole.merge_counts(counts)
        return set(blind_spots(whole.evidence, policy)) if policy else set()


def _families(title: str, label: str, tables: dict[str, Table], blind: dict[str, set[str]]) -> list[Metric]:
    def gauge(name: str, help_: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"pairsift_{title}_{name}", help_, labels=["window", label, *more])

    pairs = gauge("pairs", "New pairs in the window, by their first verdict.", "route", "reason")
    latest = gauge("latest_pairs", "The same pairs, by the route that their crawled text has now.", "route")
    assessed = gauge("assessed_pairs", "Those whose noise can be estimated.")
    noisy = gauge("noisy_pairs", "The estimate of how many of the assessed pairs are noise.")
    scores = GaugeHistogramMetricFamily(f"pairsift_{title}_score", "Their scores.", labels=["window", label])
    margins = GaugeHistogramMetricFamily(f"pairsift_{title}_margin", "Their margins.", labels=["window", label])
    for window, table in tables.items():
        for name, counts in table.items():
            for outcome, count in counts.outcomes.items():
                pairs.add_metric([window, name, *outcome], count)
            for route, count in counts.latest.items():
                latest.add_metric([window, name, route], count)
            readable = Evidence.total(
                evidence for lang, evidence in counts.evidence.items() if lang not in blind[window]
            )
            assessed.add_metric([window, name], readable.pairs if readable.has_decoys else readable.junk)
            noisy.add_metric([window, name], readable.noisy if readable.has_decoys else readable.junk)
            scores.add_metric([window, name], _cumulative(counts.scores), counts.scores.sum)
            margins.add_metric([window, name], _cumulative(counts.margins), counts.margins.sum)
    return [pairs, latest, assessed, noisy, scores, margins]


def _cumulative(buckets: Buckets) -> list[tuple[str, float]]:
    edges = [*map(str, buckets.edges), "+Inf"]
    return list(zip(edges, itertools.accumulate(buckets.counts[index] for index in range(len(edges))), strict=True))


def _funnel_families(windows: dict[str, RuleCounts], policy: Policy | None) -> list[Metric]:
    def gauge(name: str, help_: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"pairsift_rule_{name}_pairs", help_, labels=["window", "rule"])

    failed = gauge("failed", "New pairs in the window whose crawled text fails this rule now.")
    removed = gauge("removed", "Those for which it is the first rule that fails.")
    left = gauge("left", "New pairs in the window that pass this rule and all before it.")
    for window, counts in windows.items():
        left.add_metric([window, ALL], counts.funnel.pairs)
        for step in counts.funnel.steps(policy):
            for family, count in ((failed, step.failed), (removed, step.removed), (left, step.left)):
                family.add_metric([window, step.rule], count)
    return [failed, removed, left]


def _signal_families(windows: dict[str, RuleCounts]) -> list[Metric]:
    labels = ["window", "signal"]
    pairs = GaugeMetricFamily(
        "pairsift_signal_pairs", "New pairs in the window, by the kind of a signal's value.", labels=[*labels, "kind"]
    )
    sums = GaugeMetricFamily("pairsift_signal_summed_values", "The sum of the values that are numbers.", labels=labels)
    for window, counts in windows.items():
        kinds, totals = Counter[tuple[str, str]](), defaultdict[str, float](float)
        for (key, kind), count in counts.kinds.items():  # Two fields may have the same safe label.
            kinds[safe_label(key), kind] += count
        for key, total in counts.sums.items():
            totals[safe_label(key)] += total
        for name_and_kind, count in kinds.items():
            pairs.add_metric([window, *name_and_kind], count)
        for name, total in totals.items():
            sums.add_metric([window, name], total)
    return [pairs, sums]
