"""Keeps a bounded sample of the feed's images, the decoys, which show what a text would score as a mismatch."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from pairsift.schemas.policy.model import ImageRules
from pairsift.schemas.records import Decoys, ImageFacts
from pairsift.schemas.routing.decide import image_fault

CAPACITY = 2048
# An image that is this many pairs older is e times less likely to be kept, so the sample follows a drifting feed.
HORIZON = 1_000_000
MIN_DECOYS = 8
MIN_OF_GROUP = 32
SAME_PICTURE = 0.95  # Resized or recompressed copies have a higher cosine than this, and different photos a lower one.
KEPT_SCORES = 16
ECHO_TEXTS, ECHO_LANGUAGES = 16, 256
SHARED_WORDS = 1 / 3  # Texts with more in common, such as those from one template, are alike to any reader.

Vector = NDArray[np.float32]

# `split_words` would cut Thai into letters, and unrelated Thai texts share more than SHARED_WORDS of those.
_WORD = regex.compile(r"\p{Han}|[\p{L}\p{M}]+")
_DEFAULT_IMAGE_RULES = ImageRules()


@dataclass(frozen=True, slots=True)
class DecoyImage:
    facts: ImageFacts
    lang: str
    subject: str | None
    vector: Vector

    @property
    def groups(self) -> tuple[int, int]:
        return hash((self.lang, self.subject)), hash(self.lang)

    @property
    def is_usable(self) -> bool:
        return image_fault(self.facts, _DEFAULT_IMAGE_RULES) is None


@dataclass(frozen=True, slots=True)
class Wording:
    """A text's set of words and its embedding. Junk text has no words."""

    words: frozenset[str]
    vector: Vector


def words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text[:300].casefold()))


class Reservoir:
    """Holds the decoys. Which images stay depends on their hashes, not on the order or how often they arrive."""

    def __init__(self, inner: Callable[[Vector, Vector], Vector] = np.inner) -> None:
        self._inner = inner
        self._vectors: Vector | None = None
        self._priorities = np.full(CAPACITY, np.inf)  # The images with the lowest priority numbers stay.
        self._groups = np.zeros((2, CAPACITY), np.int64)
        self._keys: list[str] = []
        self._held: set[str] = set()
        self._captions: dict[str, deque[Wording]] = {}
        self._scouts, self._stride = np.zeros(0), 0.0
        self._start = self._arrived = self._offered = 0
        self._random = np.random.default_rng(0)

    def scout(self, pictures: dict[int, DecoyImage], stride: float, start: int) -> None:
        """Fills the sample from all over a file, before its first batch is compared.

        `pictures` is keyed by position in the file, and each stands for `stride` pairs until those arrive. Without
        them, the start of a sorted file would be compared only with pictures like its own.
        """
        usable = {position: picture for position, picture in pictures.items() if picture.is_usable}
        for slot, picture in enumerate(usable.values()):
            self._put(slot, f"scout {slot}", -np.inf, picture)
        self._scouts, self._stride, self._start = np.array(list(usable)), stride, start

    def compare(self, pictures: Sequence[DecoyImage], captions: Sequence[Wording], arrived: int) -> list[Decoys | None]:
        """Scores each text of a batch against the decoys, which include the batch's own images.

        `arrived` is the size of the batch with its dead records. A pair gets None if there are too few decoys.
        """
        self._arrived += arrived
        for picture in pictures:
            self._offer(picture)
        if self._vectors is None:
            return [None] * len(pictures)
        others = [
            self._unrelated_text(picture.lang, caption) for picture, caption in zip(pictures, captions, strict=True)
        ]
        texts = [*captions, *(other or own for other, own in zip(others, captions, strict=True))]
        rows = np.stack([picture.vector for picture in pictures] + [text.vector for text in texts])
        similarity, scores, other_scores = np.split(self._inner(rows, self._vectors[: len(self._keys)]), 3)
        weights = self._weights()
        return [
            self._decoys(
                float(picture.vector @ captions[row].vector),
                scores[row],
                other_scores[row] if others[row] else None,
                self._narrowed(weights * (similarity[row] < SAME_PICTURE), picture),
            )
            for row, picture in enumerate(pictures)
        ]

    def _offer(self, picture: DecoyImage) -> None:
        key = f"{picture.facts.sha256} {picture.lang}"
        self._offered += picture.is_usable
        if picture.is_usable and key not in self._held:
            uniform = (int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) + 1) / 2**48
            priority, slot = math.log(uniform) - self._offered / HORIZON, int(self._priorities.argmax())
            if priority < self._priorities[slot]:
                self._put(slot, key, priority, picture)

    def _put(self, slot: int, key: str, priority: float, picture: DecoyImage) -> None:
        if self._vectors is None:
            self._vectors = np.zeros((CAPACITY, len(picture.vector)), np.float32)
        self._held.difference_update(self._keys[slot : slot + 1])
        self._held.add(key)
        self._keys[slot : slot + 1] = [key]
        self._priorities[slot], self._groups[:, slot], self._vectors[slot] = priority, picture.groups, picture.vector

    def _weights(self) -> NDArray[np.float64]:
        """Returns how many of the feed's pairs each held image stands for."""
        unseen = (self._scouts < self._start) | (self._scouts >= self._start + self._arrived)
        arrivals = len(self._keys) - len(self._scouts)
        return np.concatenate([unseen * self._stride, np.full(arrivals, self._offered / max(arrivals, 1))])

    def _narrowed(self, weights: NDArray[np.float64], picture: DecoyImage) -> NDArray[np.float64]:
        """Keeps only the decoys of the pair's own subject or language, if there are enough of them.

        A language or a subject has pictures of its own, which fit any of its texts a little better.
        """
        for groups, group in zip(self._groups[:, : len(weights)], picture.groups, strict=True):
            own: NDArray[np.float64] = weights * (groups == group)
            if _effective_count(own) >= MIN_OF_GROUP:
                return own
        return weights

    def _decoys(
        self, score: float, scores: Vector, other: Vector | None, weights: NDArray[np.float64]
    ) -> Decoys | None:
        if (count := _effective_count(weights)) < MIN_DECOYS:
            return None
        running, used = weights.cumsum(), weights > 0
        better = min(float(weights @ (scores > score) / running[-1]), 1.0)
        drawn = running.searchsorted(self._random.random(KEPT_SCORES) * running[-1], side="right")
        return Decoys(
            # The random part makes a mismatch's rank uniform however few the decoys are.
            rank=(better * count + self._random.random()) / (count + 1),
            scores=tuple(scores[drawn].tolist()),
            echo=None if other is None else _correlation(scores[used], other[used]),
        )

    def _unrelated_text(self, lang: str, caption: Wording) -> Wording | None:
        """Returns an earlier text in this language that says something else, to measure the echo against."""
        if not caption.words or (lang not in self._captions and len(self._captions) == ECHO_LANGUAGES):
            return None
        earlier = self._captions.setdefault(lang, deque(maxlen=ECHO_TEXTS))
        ours = caption.words
        found = next((old for old in earlier if len(ours & old.words) <= SHARED_WORDS * len(ours | old.words)), None)
        earlier.append(caption)
        return found


def _effective_count(weights: NDArray[np.float64]) -> float:
    """Returns Kish's effective sample size."""
    total = float(weights.sum())
    return total and total**2 / float(weights @ weights)


def _correlation(one: Vector, other: Vector) -> float | None:
    one, other = one - one.sum() / len(one), other - other.sum() / len(other)
    scale = math.sqrt(float(one @ one) * float(other @ other))
    return float(one @ other) / scale if scale else None
