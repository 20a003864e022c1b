"""Lays out the report's histograms: one for each language's band, and one for each other signal of the policy."""

import math
from collections import Counter
from dataclasses import dataclass

from pairsift.batch.reports.distribution import Distribution, round_ticks
from pairsift.batch.reports.tally import BIN_WIDTH, Counts
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Route

BINS_PER_TICK = 5

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Bar:
    route: Route
    start: float
    base: int
    count: int


@dataclass(frozen=True, slots=True)
class Histogram:
    ticks: list[float]
    bin_width: float
    bars: list[Bar]
    passing: Span | None  # The values that the band or the rules let through.

    @property
    def peak(self) -> int:
        return max(bar.base + bar.count for bar in self.bars)


def band_histograms(languages: dict[str, Counts], policy: Policy) -> dict[str, Histogram]:
    """The histograms share one axis, so that languages can be compared by eye."""
    bins = {lang: counts.bins for lang, counts in languages.items() if counts.bins}
    if not bins:
        return {}
    bands = {lang: (band.low, band.high) for lang in bins for band in [policy.band_for(lang)]}
    values = [(index + end) * BIN_WIDTH for own in bins.values() for index, _ in own for end in (0, 1)]
    values += [edge for band in bands.values() for edge in band if abs(edge) < 1]
    ticks = round_ticks(min(values), max(values), most=10)
    return {
        lang: Histogram(ticks, BIN_WIDTH, _bars(own, BIN_WIDTH), None if lang in policy.unreadable else bands[lang])
        for lang, own in bins.items()
    }


def signal_histogram(key: str, values: Distribution[Route], policy: Policy) -> Histogram | None:
    """Outliers count in the bar at their end."""
    if not values.numbers:
        return None
    rules = [rule for rule in policy.rules.values() if rule.key == key]
    lows, highs = [r.min for r in rules if r.min is not None], [r.max for r in rules if r.max is not None]
    ticks = values.ticks(lows + highs)
    width, last = (ticks[1] - ticks[0]) / BINS_PER_TICK, (len(ticks) - 1) * BINS_PER_TICK - 1
    bins = Counter[tuple[int, Route]]()
    for (value, route), count in values.numbers.items():
        bins[math.floor(min(max((value - ticks[0]) / width + 1e-9, 0), last)), route] += count
    passing = (max(lows, default=-math.inf), min(highs, default=math.inf)) if lows or highs else None
    return Histogram(ticks, width, _bars(bins, width, ticks[0]), passing)


def _bars(bins: Counter[tuple[int, Route]], width: float, origin: float = 0) -> list[Bar]:
    bars, heights = [], Counter[int]()
    for (index, route), count in sorted(bins.items()):
        bars.append(Bar(route, origin + index * width, heights[index], count))
        heights[index] += count
    return bars
