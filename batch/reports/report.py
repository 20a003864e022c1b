"""Renders report.html, one page that needs no other file, no script and no network."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pairsift.batch.reports.gallery import UNSAFE, Gallery
from pairsift.batch.reports.histograms import band_histograms, signal_histogram
from pairsift.batch.reports.tally import Counts, Tally
from pairsift.models.signals.reading import current_banded
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import value_of
from pairsift.schemas.records import Route

HANDFUL = 20  # A language or a source with fewer pairs is folded away, unless it is the largest.
SHOWN_GROUPS = 24

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["count"] = "{:,}".format
TEMPLATES.filters["percent"] = lambda share: "–" if share is None else f"{share:.1%}"


def render_report(tally: Tally, gallery: Gallery, thumbnails: dict[str, str], policy: Policy | None) -> str:
    languages = dict(list(tally.languages.items())[: _shown(tally.languages)])
    return TEMPLATES.get_template("report.html").render(
        tally=tally,
        gallery=gallery,
        thumbnails=thumbnails,
        policy=policy,
        shown_languages=len(languages),
        shown_sources=_shown(tally.sources),
        bands=band_histograms(languages, policy) if policy else {},
        signals={key: signal_histogram(key, values, policy) for key, values in tally.signals.items() if policy},
        routes=list(Route),
        unsafe=UNSAFE,
        value_of=value_of,
        margin_of=lambda m: current_banded(m, policy) if policy and policy.banks else None,
    )


def _shown(groups: dict[str, Counts]) -> int:
    """Returns how many of the groups, which come largest first, are in plain view."""
    return min(max(sum(counts.pairs >= HANDFUL for counts in groups.values()), 1), SHOWN_GROUPS)
