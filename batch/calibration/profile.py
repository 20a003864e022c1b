"""Histograms of how a feed's pairs and decoys score. They hold all that calibrate and sweep need, in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.observations import Observation
from pairsift.models.noise.estimate import MIN_PAIRS, Evidence, Legibility
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.model import Policy, subject_key
from pairsift.schemas.records import Reason
from pairsift.schemas.routing.decide import rejections
from pairsift.schemas.words import split_words

STEPS = 1000  # A unit of score has this many steps, and every threshold is a whole number of them.
THRESHOLDS = np.arange(-STEPS, STEPS + 1) / STEPS
LENGTHS = {"1-2": 2, "3-7": 7, "8-15": 15, "16-31": 31, "32+": math.inf}  # Each class has at most this many words.
TAGS = "1-2"
MAX_DOMAINS = 500

Curve = NDArray[np.float64]  # It has a value for each of THRESHOLDS.


def words(text: str) -> list[str]:
    """Splits a caption into the words that its length and the vocabulary are counted in."""
    return split_words(text, digits=True, unspaced_chars=2)


def step(score: float) -> int:
    """Returns the index of the highest threshold that the score passes."""
    return min(max(math.floor(score * STEPS + 1e-9) + STEPS, 0), 2 * STEPS)


def histogram(scores: NDArray[np.float32]) -> Counter[int]:
    steps, counts = np.unique(np.floor(scores * np.float64(STEPS)).clip(-STEPS, STEPS).astype(int), return_counts=True)
    return Counter(dict(zip((steps + STEPS).tolist(), counts.tolist(), strict=True)))


def at_least(counted: Counter[int]) -> Curve:
    """Returns how many of the histogram's scores pass each threshold."""
    counts = np.zeros(len(THRESHOLDS))
    counts[list(counted)] = list(counted.values())
    return counts[::-1].cumsum()[::-1]


@dataclass(slots=True)
class Profile:
    """The histograms of one language, or of one subject in it. They leave out the pairs that no band can accept.

    They count what the bands apply to, which is the margin if `on_margin`, and else the score.
    """

    evidence: Evidence = field(default_factory=Evidence)
    scores: Counter[int] = field(default_factory=Counter)
    decoys: Counter[int] = field(default_factory=Counter)
    by_length: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    # The key says whether the pair is held out, and whether its label is a match.
    labelled: defaultdict[tuple[bool, bool], Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    on_margin: bool = False
    lowest: int = 0  # Under this step, too many decoys pass among the feed's look-alike pictures.

    def add(self, observation: Observation, rules: Policy) -> None:
        m = observation.measurements
        if (value := rules.banded(m)) is None:
            return
        self.on_margin = bool(rules.banks)
        self.evidence.add(m, rules)
        if is_candidate(observation, rules):
            self.count(observation, value)
            self.count_label(observation, value)
            self.decoys.update(map(step, rules.banded_decoys(m)))

    def count(self, observation: Observation, value: float) -> None:
        index, length = step(value), len(words(observation.text))
        self.scores[index] += 1
        self.by_length[next(name for name, most in LENGTHS.items() if length <= most)][index] += 1

    def count_label(self, observation: Observation, value: float) -> None:
        if observation.match is not None:  # The split is by image, so that no picture is on both sides.
            self.labelled[int(observation.measurements.image.sha256, 16) % 2 == 1, observation.match][step(value)] += 1

    @property
    def is_enough(self) -> bool:
        return self.evidence.ranked >= MIN_PAIRS

    def legibility(self) -> Legibility:
        return self.evidence.legibility()

    def merge(self, other: "Profile") -> None:
        self.on_margin |= other.on_margin
        self.evidence = Evidence.total([self.evidence, other.evidence])
        self.scores += other.scores
        self.decoys += other.decoys
        for length, counted in other.by_length.items():
            self.by_length[length] += counted
        for part, counted in other.labelled.items():
            self.labelled[part] += counted

    def curves(self) -> "Curves":
        kept = at_least(self.scores)
        passing = at_least(self.decoys) / max(self.decoys.total(), 1)
        mismatches = np.minimum(self.evidence.mismatched * kept[0] * passing, kept)
        good = kept - mismatches
        recall = np.minimum.accumulate(np.clip(good / max(good[0], 1), 0, 1))
        return Curves(kept / max(self.evidence.pairs, 1), passing, mismatches / np.maximum(kept, 1), recall)

    def labelled_at_least(self, *, held_out: bool) -> tuple[Curve, Curve]:
        """Returns how many labelled matches, and how many mismatches, pass each threshold."""
        return at_least(self.labelled[held_out, True]), at_least(self.labelled[held_out, False])

    def precision_and_recall(self, *, held_out: bool) -> tuple[Curve, Curve]:
        true, false = self.labelled_at_least(held_out=held_out)
        return true / np.maximum(true + false, 1), true / max(true[0], 1)

    def labels(self, *, held_out: bool, match: bool) -> int:
        return self.labelled[held_out, match].total()


@dataclass(frozen=True, slots=True)
class Curves:
    """What each threshold would do as `low`. The last two are estimates."""

    retention: Curve
    decoys_passing: Curve
    accepted_noise: Curve
    good_kept: Curve


def is_candidate(observation: Observation, rules: Policy) -> bool:
    """Says whether some band could accept the pair.

    A language that `rules` marks as unreadable still counts, because the profile is what shows whether it is.
    """
    return rejections(observation.measurements, rules).keys() <= {Reason.UNREADABLE_LANGUAGE}


class FeedProfile:
    """A profile for each language and subject of a feed. The policy `rules` says what is junk; its bands are unused."""

    needed = f"{MIN_PAIRS} readable pairs with decoys"

    def __init__(self, rules: Policy) -> None:
        self.rules = rules
        self._languages = defaultdict[str, Profile](Profile)
        self.domains: dict[tuple[str, str], Profile] = {}

    def add(self, observation: Observation) -> None:
        m = observation.measurements
        if m.fingerprint != self.rules.fingerprint:
            raise PairsiftError(
                f"These pairs have scores from two models ({self.rules.fingerprint} and {m.fingerprint}), "
                "which do not compare."
            )
        self._languages[m.lang].add(observation, self.rules)
        key = (m.lang, subject_key(m.domain) or "")
        if key[1] and (key in self.domains or len(self.domains) < MAX_DOMAINS):
            self.domains.setdefault(key, Profile()).add(observation, self.rules)

    def pooled(self, langs: Collection[str]) -> Profile:
        """Returns the profile to fit the default band to, given the languages that the model reads."""
        whole = Profile()
        for lang in langs:
            whole.merge(self._languages[lang])
        return whole

    @property
    def languages(self) -> dict[str, Profile]:
        """Each language's profile, with the commonest language first."""
        return dict(sorted(self._languages.items(), key=lambda item: (-item[1].evidence.pairs, item[0])))
