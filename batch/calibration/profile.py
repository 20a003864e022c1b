"""How a feed's pairs and decoys score, as histograms: all that calibrate and sweep need, in bounded memory."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.observations import Observation
from pairsift.models.noise.estimate import Evidence
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.model import Policy, subject_key
from pairsift.schemas.records import Reason
from pairsift.schemas.routing.decide import rejections
from pairsift.schemas.words import split_words

STEPS = 1000  # To a unit of score. Thresholds are whole steps.
THRESHOLDS = np.arange(-STEPS, STEPS + 1) / STEPS
LENGTHS = {"1-2": 2, "3-7": 7, "8-15": 15, "16-31": 31, "32+": math.inf}  # In words.
TAGS = "1-2"
MAX_DOMAINS = 500

Curve = NDArray[np.float64]  # A value for each of THRESHOLDS.


def words(text: str) -> list[str]:
    """Splits a caption into the words that its length and the vocabulary are counted in."""
    return split_words(text, digits=True, unspaced_chars=2)


def step(score: float) -> int:
    """The index of the highest threshold that the score passes."""
    return min(max(math.floor(score * STEPS + 1e-9) + STEPS, 0), 2 * STEPS)


def at_least(histogram: Counter[int]) -> Curve:
    counts = np.zeros(len(THRESHOLDS))
    counts[list(histogram)] = list(histogram.values())
    return counts[::-1].cumsum()[::-1]


@dataclass(slots=True)
class Profile:
    """Of one language, or one subject in it. The histograms leave out junk, which no band can admit."""

    evidence: Evidence = field(default_factory=Evidence)
    scores: Counter[int] = field(default_factory=Counter)
    decoys: Counter[int] = field(default_factory=Counter)
    by_length: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    labelled: defaultdict[tuple[bool, bool], Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, seen: Observation, rules: Policy) -> None:
        m = seen.measurements
        self.evidence.add(m, rules)
        if not is_candidate(seen, rules):
            return
        index, count = step(m.score), len(words(seen.text))
        self.scores[index] += 1
        self.by_length[next(name for name, most in LENGTHS.items() if count <= most)][index] += 1
        if m.decoys:
            self.decoys.update(map(step, m.decoys.scores))
        if seen.match is not None:  # Split by image, so that no picture is on both sides.
            self.labelled[int(m.image.sha256, 16) % 2 == 1, seen.match][index] += 1

    def merge(self, other: "Profile") -> None:
        self.evidence = Evidence.total([self.evidence, other.evidence])
        self.scores += other.scores
        self.decoys += other.decoys
        for length, histogram in other.by_length.items():
            self.by_length[length] += histogram
        for part, histogram in other.labelled.items():
            self.labelled[part] += histogram

    def curves(self) -> "Curves":
        kept = at_least(self.scores)
        passing = at_least(self.decoys) / max(self.decoys.total(), 1)
        mismatches = np.minimum(self.evidence.mismatched * kept[0] * passing, kept)
        good = kept - mismatches
        recall = np.minimum.accumulate(np.clip(good / max(good[0], 1), 0, 1))
        return Curves(kept / max(self.evidence.pairs, 1), passing, mismatches / np.maximum(kept, 1), recall)

    def precision_and_recall(self, held_out: bool) -> tuple[Curve, Curve]:
        true, false = (at_least(self.labelled[held_out, match]) for match in (True, False))
        return true / np.maximum(true + false, 1), true / max(true[0], 1)

    def labels(self, held_out: bool, match: bool) -> int:
        return self.labelled[held_out, match].total()


@dataclass(frozen=True, slots=True)
class Curves:
    """What each threshold would do as `low`. The last two are estimates."""

    retention: Curve
    decoys_passing: Curve
    accepted_noise: Curve
    good_kept: Curve


def is_candidate(seen: Observation, rules: Policy) -> bool:
    """Says whether some band could accept the pair.

    A language that `rules` marks as unreadable still counts, because the profile is what shows whether it is.
    """
    return rejections(seen.measurements, rules).keys() <= {Reason.UNREADABLE_LANGUAGE}


class FeedProfile:
    """`rules` says what is junk. Its bands play no part."""

    def __init__(self, rules: Policy) -> None:
        self.rules = rules
        self._languages = defaultdict[str, Profile](Profile)
        self.domains: dict[tuple[str, str], Profile] = {}

    def add(self, seen: Observation) -> None:
        m = seen.measurements
        if m.fingerprint != self.rules.fingerprint:
            raise PairsiftError(
                f"These pairs have scores from two models ({self.rules.fingerprint} and {m.fingerprint}), "
                "which do not compare."
            )
        self._languages[m.lang].add(seen, self.rules)
        key = (m.lang, subject_key(m.domain) or "")
        if key[1] and (key in self.domains or len(self.domains) < MAX_DOMAINS):
            self.domains.setdefault(key, Profile()).add(seen, self.rules)

    @property
    def languages(self) -> dict[str, Profile]:
        """The commonest first."""
        return dict(sorted(self._languages.items(), key=lambda item: (-item[1].evidence.pairs, item[0])))
