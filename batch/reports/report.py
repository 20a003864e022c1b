"""Renders report.html, one page that needs no other file, no script and no network."""

import math
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pairsift.batch.reports.gallery import Gallery
from pairsift.batch.reports.tally import BIN_WIDTH, Counts, Tally
from pairsift.schemas.policy.model import Band, Policy
from pairsift.schemas.records import Route

PLOTTED_LANGUAGES = 24

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["count"] = "{:,}".format
TEMPLATES.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"


@dataclass(frozen=True, slots=True)
class Bar:
    route: Route
    score: float
    base: int
    count: int


@dataclass(frozen=True, slots=True)
class Histogram:
    lang: str
    band: Band
    bars: list[Bar]
    peak: int


def render_report(tally: Tally, gallery: Gallery, thumbnails: dict[str, str], policy: Policy | None) -> str:
    scored = [(lang, counts) for lang, counts in tally.languages.items() if counts.bins][:PLOTTED_LANGUAGES]
    histograms = [_histogram(lang, counts, policy) for lang, counts in scored] if policy else []
    # All histograms share one axis, so that languages can be compared by eye.
    scores = [bar.score for plot in histograms for bar in plot.bars]
    scores += [edge for plot in histograms for edge in (plot.band.low, plot.band.high) if abs(edge) < 1]
    first, last = math.floor(min(scores, default=0) / 0.05 - 0.2), math.ceil(max(scores, default=0) / 0.05 + 0.2)
    return TEMPLATES.get_template("report.html").render(
        tally=tally,
        gallery=gallery,
        thumbnails=thumbnails,
        policy=policy,
        histograms=histograms,
        ticks=[step * 0.05 for step in range(first, last + 1)],
        bin_width=BIN_WIDTH,
        routes=list(Route),
    )


def _histogram(lang: str, counts: Counts, policy: Policy) -> Histogram:
    bars, heights = [], dict[int, int]()
    for (index, route), count in sorted(counts.bins.items()):
        bars.append(Bar(route, index * BIN_WIDTH, heights.get(index, 0), count))
        heights[index] = heights.get(index, 0) + count
    return Histogram(lang, policy.band_for(lang), bars, max(heights.values()))
