"""Estimates the share of mismatched pairs from decoy ranks, without labels.

A pair's rank is the share of decoy images that fit its text better than its own image does. docs/calibration.md
explains the method.
"""

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from pairsift.models.signals.reading import current_banded
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Measurements, Reason
from pairsift.schemas.routing.decide import count_in_band, rejections
from pairsift.schemas.words import UNDETERMINED

JUNK_REASONS = frozenset({Reason.JUNK_IMAGE, Reason.JUNK_TEXT, Reason("repeated_image")})
MIN_PAIRS = 100
MIN_COVERED = 0.9  # A feed gets an estimate only if this share of it is in languages that the model reads.
Z = 1.96
MODEL_ERROR = 0.005  # Each side of an interval is widened by this, for the bias that more pairs would not remove.
UNREADABLE_ECHO, MIN_ECHOES = 0.75, 20

# A mismatch's rank is uniform, and over a uniform rank these weights average 1. Over good pairs they average 0:
# nearly all rank under 0.1, and those just over it, counted against, make up for the few that rank higher still.
RANK_STEPS = (0.1, 0.2, 0.3, 0.5)
RANK_WEIGHTS = (0.0, -0.8, 0.6, 1.2, 1.56)


class Legibility(Enum):
    READABLE = auto()
    UNREADABLE = auto()
    UNCLEAR = auto()  # The data cannot tell whether the language is nearly all noise or unreadable.


@dataclass(frozen=True, slots=True)
class Estimate:
    rate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class Noise:
    feed: Estimate | None = None
    accepted: Estimate | None = None
    decoys_passing: float | None = None  # The share of mismatches that the bands let in.
    unknown_because: str | None = None


@dataclass(slots=True)
class Evidence:
    """The sums that the estimate needs. They can be added up across languages, sources and windows of time."""

    pairs: int = 0
    junk: int = 0  # These pairs have a junk text or a junk image, so they are noise for certain.
    ranked: int = 0  # These pairs are not junk, and have a decoy rank.
    weight: float = 0
    weight_squared: float = 0
    tried: int = 0  # These ranked pairs have decoys on the scale of the policy's bands.
    passing: float = 0  # Each tried pair adds the share of its decoys that would be accepted.
    accepted: int = 0
    outdated: int = 0  # These pairs are not junk, and have no margin against the policy's bank.
    outdated_accepted: int = 0
    echoes: int = 0
    echo: float = 0

    def add(self, m: Measurements, policy: Policy, accepted: bool = False) -> None:
        self.pairs += 1
        self.accepted += accepted
        rejected, is_outdated = rejections(m, policy), current_banded(m, policy) is None
        self.outdated_accepted += accepted and is_outdated
        if not JUNK_REASONS.isdisjoint(rejected):
            self.junk += 1
            return
        self.outdated += is_outdated
        if m.decoys:
            weight = RANK_WEIGHTS[bisect.bisect(RANK_STEPS, m.decoys.rank)]
            self.ranked += 1
            self.weight += weight
            self.weight_squared += weight**2
            if not is_outdated and (decoys := policy.banded_decoys(m)):
                self.tried += 1
                if not rejected:
                    self.passing += count_in_band(decoys, policy.band_for(m.lang, m.domain)) / len(decoys)
            if m.decoys.echo is not None:
                self.echoes += 1
                self.echo += m.decoys.echo

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            whole.merge(part)
        return whole

    def merge(self, other: Self) -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def has_decoys(self) -> bool:
        """Whether at least half of the pairs that are not junk have a rank."""
        return 2 * self.ranked >= self.pairs - self.junk

    @property
    def noisy(self) -> float:
        """The estimated number of noisy pairs. It is not clipped to its bounds, so that it adds up without bias."""
        return self.junk + (self.weight / self.ranked * (self.pairs - self.junk) if self.ranked else 0)

    @property
    def mismatched(self) -> float:
        """The estimated share of mismatches among the pairs that are not junk."""
        return _clip(self.weight / self.ranked) if self.ranked else 0

    @property
    def mismatched_error(self) -> float:
        if not self.ranked:
            return 0
        spread = self.weight_squared - self.weight**2 / self.ranked
        return math.sqrt(max(spread, 0) + RANK_WEIGHTS[-1] ** 2) / self.ranked  # One extra pair keeps it over 0.

    def legibility(self, min_pairs: int = MIN_PAIRS) -> Legibility:
        """Says whether the model can read the language of these pairs.

        Ranks alone cannot tell noise from an unreadable language. But to a model that cannot read them, all texts
        mean the same and pick the same decoys, which mismatched texts do not. The echo measures that.
        """
        if self.ranked < min_pairs or self.mismatched < 0.5:
            return Legibility.READABLE
        if self.echoes < MIN_ECHOES:
            return Legibility.UNCLEAR
        if self.echo / self.echoes > UNREADABLE_ECHO:
            return Legibility.UNREADABLE
        return Legibility.UNCLEAR if self.mismatched > 0.85 else Legibility.READABLE


def known_readable(policy: Policy) -> set[str]:
    """Returns the languages that the model's shipped policy has a band for."""
    shipped = shipped_for(policy.fingerprint)
    return {UNDETERMINED, *(shipped.policy.languages if shipped else ())}


def blind_spots(languages: Mapping[str, Evidence], policy: Policy) -> dict[str, str]:
    """Returns the languages whose ranks say nothing about noise, each with the reason in words."""
    shipped = shipped_for(policy.fingerprint)
    marked, readable = policy.unreadable | (shipped.policy.unreadable if shipped else set()), known_readable(policy)
    reasons = {}
    for lang, evidence in languages.items():
        legibility = Legibility.READABLE if lang in readable else evidence.legibility()
        if lang in marked or legibility is Legibility.UNREADABLE:
            reasons[lang] = f"the model cannot read {lang}"
        elif legibility is Legibility.UNCLEAR:
            reasons[lang] = f"{lang} is nearly all noise, or the model cannot read it"
    return reasons


def estimate(languages: Mapping[str, Evidence], blind: Mapping[str, str]) -> Noise:
    """Estimates the noise in a feed or a part of one, from its evidence by language and the feed's `blind_spots`."""
    whole = Evidence.total(languages.values())
    parts = [evidence for lang, evidence in languages.items() if lang not in blind]
    assessed = Evidence.total(parts)
    passing = whole.passing / whole.tried if whole.tried >= MIN_PAIRS else None
    if assessed.pairs < MIN_COVERED * whole.pairs:
        worst = max(blind.keys() & languages.keys(), key=lambda lang: languages[lang].pairs)
        return Noise(decoys_passing=passing, unknown_because=blind[worst])
    if assessed.junk + assessed.ranked < MIN_PAIRS:
        return Noise(unknown_because=f"fewer than {MIN_PAIRS} pairs with decoys")
    candidates = assessed.pairs - assessed.junk
    if not assessed.has_decoys:
        return Noise(unknown_because="too few different images to serve as decoys")

    rate = (assessed.junk + assessed.mismatched * candidates) / assessed.pairs
    junk_error = math.sqrt(assessed.junk * candidates / assessed.pairs) * (1 - assessed.mismatched)
    feed = _interval(rate, math.hypot(assessed.mismatched_error * candidates, junk_error) / assessed.pairs)
    accepted = assessed.accepted - assessed.outdated_accepted  # Other bands have let the outdated pairs in.
    if not (accepted and assessed.tried) or accepted < MIN_COVERED * assessed.accepted:
        return Noise(feed, None, passing)
    # Accepted pairs' ranks are no longer uniform. Their noise is the feed's mismatches times the share that passes.
    let_in = [
        (part, part.passing * (part.pairs - part.junk - part.outdated) / part.tried) for part in parts if part.tried
    ]
    expected = sum(part.mismatched * room for part, room in let_in)
    variance = expected + sum((part.mismatched_error * room) ** 2 for part, room in let_in)
    return Noise(feed, _interval(expected / accepted, math.sqrt(variance + 1) / accepted), passing)


def _interval(rate: float, error: float) -> Estimate:
    margin = Z * error + MODEL_ERROR
    return Estimate(_clip(rate), _clip(rate - margin), _clip(rate + margin))


def _clip(share: float) -> float:
    return min(max(share, 0.0), 1.0)
