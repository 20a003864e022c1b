"""Works out what each threshold would keep of a feed, and what it would lose."""

import csv
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Any, TextIO

from pairsift.batch.calibration.observations import Observation
from pairsift.batch.calibration.profile import (
    LENGTHS,
    STEPS,
    THRESHOLDS,
    Curve,
    FeedProfile,
    Profile,
    at_least,
    is_candidate,
    step,
    words,
)
from pairsift.batch.calibration.signal_sweep import Bound
from pairsift.batch.reports.gallery import thumbnail
from pairsift.models.noise.estimate import MIN_PAIRS, blind_spots
from pairsift.models.signals.reading import current_banded
from pairsift.schemas.policy.model import Policy

DEFAULT_STEP = 0.01
MAX_WORDS = 50_000  # This limit holds for each language.
MAX_THRESHOLDS = len(THRESHOLDS)
SAMPLE_STEPS, SAMPLES_PER_BIN = 5, 3


@dataclass(frozen=True, slots=True)
class Point:
    """One row of a sweep: what one threshold would do to one language. A figure that cannot be estimated is None."""

    lang: str
    threshold: float
    pairs: int
    retention: float
    accepted_noise: float | None
    good_lost: float | None
    decoys_passing: float | None
    vocabulary: float | None
    by_length: dict[str, float | None]
    signal: str  # The threshold is on this signal, which is the margin or the score.

    def flat(self) -> dict[str, Any]:
        row = asdict(self)
        lengths, signal = row.pop("by_length"), row.pop("signal")
        return row | {f"retention_{name}_words": share for name, share in lengths.items()} | {"signal": signal}


class Vocabulary:
    """Keeps the highest step that each word reaches. Past MAX_WORDS, it keeps only a sample, chosen by hash."""

    def __init__(self) -> None:
        self.best: dict[int, int] = {}
        self._below = 1 << 56

    def add(self, text: str, index: int) -> None:
        for word in words(text):
            code = int.from_bytes(hashlib.blake2s(word.encode(), digest_size=7).digest())
            if code < self._below and self.best.get(code, -1) < index:
                self.best[code] = index
        while len(self.best) > MAX_WORDS:
            self._below //= 2
            self.best = {code: best for code, best in self.best.items() if code < self._below}


class Sweep:
    def __init__(self, rules: Policy, with_samples: bool) -> None:
        self.feed = FeedProfile(rules)
        self.thumbnails: dict[str, str] = {}
        self._with_samples = with_samples
        self._vocabularies = defaultdict[str, Vocabulary](Vocabulary)
        self._samples = defaultdict[tuple[str, int], list[tuple[float, Observation]]](list)

    def add(self, observation: Observation) -> None:
        self.feed.add(observation)
        value = current_banded(observation.measurements, self.feed.rules)
        if value is None or not is_candidate(observation, self.feed.rules):
            return
        lang, index = observation.measurements.lang, step(value)
        self._vocabularies[lang].add(observation.text, index)
        if self._with_samples and len(samples := self._samples[lang, index // SAMPLE_STEPS]) < SAMPLES_PER_BIN:
            samples.append((value, replace(observation, image=None)))
            if observation.image and (uri := thumbnail(observation.image)):
                self.thumbnails[observation.id] = uri

    def points(self, thresholds: Sequence[float] | None) -> list[Point]:
        languages = self.feed.languages
        blind = blind_spots({lang: profile.evidence for lang, profile in languages.items()}, self.feed.rules)
        return [
            point
            for lang, profile in languages.items()
            for point in self._points(lang, profile, thresholds or _default_thresholds(profile), blind=lang in blind)
        ]

    def samples(self, point: Point) -> list[Observation]:
        """Returns pairs that only just pass the point's threshold."""
        first = step(point.threshold) // SAMPLE_STEPS
        near = [sample for offset in (0, 1) for sample in self._samples.get((point.lang, first + offset), [])]
        return [seen for value, seen in sorted(near, key=lambda sample: sample[0]) if value >= point.threshold]

    def _points(self, lang: str, profile: Profile, thresholds: Sequence[float], *, blind: bool) -> list[Point]:
        curves, enough = profile.curves(), profile.evidence.ranked >= MIN_PAIRS
        known = enough and not blind
        vocabulary = at_least(Counter(self._vocabularies[lang].best.values()))
        lengths = {name: at_least(profile.by_length[name]) for name in LENGTHS}

        def share(counts: Curve, index: int) -> float | None:
            return round(float(counts[index] / counts[0]), 4) if counts[0] else None

        return [
            Point(
                lang=lang,
                threshold=float(THRESHOLDS[index]),
                pairs=profile.evidence.pairs,
                retention=round(float(curves.retention[index]), 4),
                accepted_noise=round(float(curves.accepted_noise[index]), 4)
                if known and curves.retention[index]
                else None,
                good_lost=round(1 - float(curves.good_kept[index]), 4)
                if known and profile.evidence.mismatched <= 0.85
                else None,
                decoys_passing=round(float(curves.decoys_passing[index]), 4) if enough else None,
                vocabulary=share(vocabulary, index),
                by_length={name: share(counts, index) for name, counts in lengths.items()},
                signal=self.feed.rules.banded_name,
            )
            for index in map(step, thresholds)
        ]


def parse_bounds(text: str) -> list[float]:
    """Parses a list such as `0.08,0.1`, or a range such as `0.05:0.15:0.01`. Raises ValueError for anything else."""
    parts = [float(part) for part in text.split(":" if ":" in text else ",")]
    if not all(map(math.isfinite, parts)):
        raise ValueError(text)
    if ":" not in text:
        return sorted(set(parts))
    first, last, stride = (Decimal(repr(part)) for part in parts)  # Floats would miss the last step.
    if first > last or stride <= 0 or (last - first) / stride >= MAX_THRESHOLDS:
        raise ValueError(text)
    return [float(first + n * stride) for n in range(int((last - first) / stride) + 1)]


def parse_thresholds(text: str) -> list[float]:
    """Parses bounds for a band, each of which must be one of THRESHOLDS."""
    steps = [bound * STEPS for bound in parse_bounds(text)]
    if not all(abs(number) <= STEPS and abs(number - round(number)) < 1e-6 for number in steps):
        raise ValueError(text)
    return [n / STEPS for n in sorted(set(map(round, steps)))]


def write_csv(points: Sequence[Point | Bound], out: TextIO) -> None:
    rows = [point.flat() for point in points]
    writer = csv.DictWriter(out, list(rows[0]) if rows else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def _default_thresholds(profile: Profile) -> list[float]:
    """Returns thresholds from where a quarter of the decoys pass to where a tenth of the pairs are left."""
    if not profile.scores:
        return []
    kept, decoys = at_least(profile.scores), at_least(profile.decoys or profile.scores)
    ends = sorted(THRESHOLDS[(counts <= share * counts[0]).argmax()] for counts, share in ((decoys, 0.25), (kept, 0.1)))
    return [n * DEFAULT_STEP for n in range(math.floor(ends[0] / DEFAULT_STEP), math.ceil(ends[1] / DEFAULT_STEP) + 1)]
