"""Renders a sweep as one self-contained HTML page."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from pairsift.batch.calibration.profile import LENGTHS
from pairsift.batch.calibration.signal_sweep import Bound, SignalSweep
from pairsift.batch.calibration.sweep import Point, Sweep
from pairsift.batch.reports.gallery import UNSAFE, thumbnail
from pairsift.batch.reports.report import TEMPLATES

SHOWN_LANGUAGES = 12
SHOWN_SAMPLES = 3

Fetch = Callable[[Collection[str]], Iterable[tuple[str, bytes]]]


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    points: list[tuple[float, float]]


def render_sweep(sweep: Sweep, points: Sequence[Point], fetch: Fetch) -> str:
    by_language: dict[str, list[Point]] = {}
    for point in points:
        by_language.setdefault(point.lang, []).append(point)
    sections = [
        {
            "points": own,
            "plots": {"What is kept": _outcome_lines(own), "Retention by caption length, in words": _length_lines(own)},
            "samples": [(point, found) for point in own if (found := sweep.samples(point)[:SHOWN_SAMPLES])],
        }
        for own in list(by_language.values())[:SHOWN_LANGUAGES]
    ]
    shown = {pair.id for own in list(by_language.values())[:SHOWN_LANGUAGES] for p in own for pair in sweep.samples(p)}
    return TEMPLATES.get_template("sweep.html").render(
        sections=sections, thumbnails=_with(shown, sweep.thumbnails, fetch), rules=sweep.feed.rules, lengths=LENGTHS
    )


def render_signal_sweep(sweep: SignalSweep, rows: Sequence[Bound], fetch: Fetch) -> str:
    ends = [*(row.bound for row in rows[1:]), math.inf]
    spans = zip((row.bound for row in rows), ends, strict=True)
    samples = {start: found for start, end in spans if (found := sweep.samples(start, end)[:SHOWN_SAMPLES])}
    return TEMPLATES.get_template("signal_sweep.html").render(
        sweep=sweep,
        rows=rows,
        lines=[
            Line("as min", [(row.bound, row.retention_as_min) for row in rows]),
            Line("as max", [(row.bound, row.retention_as_max) for row in rows]),
        ],
        samples=samples,
        thumbnails=_with({seen.id for found in samples.values() for _, seen in found}, sweep.thumbnails, fetch),
        hidden=any(UNSAFE in name for name in (sweep.key, *sweep.own_rules)),  # The samples pass all other rules.
    )


def _with(ids: set[str], thumbnails: dict[str, str], fetch: Fetch) -> dict[str, str]:
    """Returns the thumbnails, with those of these ids added."""
    wanted = ids - thumbnails.keys()
    return thumbnails | {id_: uri for id_, data in (fetch(wanted) if wanted else ()) if (uri := thumbnail(data))}


def _outcome_lines(points: list[Point]) -> list[Line]:
    names = {
        "retention": "retention",
        "good_lost": "good lost",
        "accepted_noise": "noise accepted",
        "vocabulary": "vocabulary",
    }
    return [_line(title, points, [getattr(point, name) for point in points]) for name, title in names.items()]


def _length_lines(points: list[Point]) -> list[Line]:
    return [_line(name, points, [point.by_length[name] for point in points]) for name in LENGTHS]


def _line(name: str, points: list[Point], values: list[float | None]) -> Line:
    return Line(name, [(p.threshold, value) for p, value in zip(points, values, strict=True) if value is not None])
