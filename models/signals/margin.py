"""The margin: a pair's score, less what its text and its image score against a bank of the feed's other pairs.

Some texts suit every picture and some pictures every text, which the score alone takes for a match.
docs/calibration.md has the formula.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.noise.decoys import KEPT_SCORES, SAME_PICTURE
from pairsift.models.signals.vectors import STORED, Arrays, asset_of

VERSION = "1"
TEMPERATURE = 0.015
SAME_TEXT = 0.995  # One text has a higher cosine than this with itself, whichever batches it was embedded in.


class Margins(NamedTuple):
    own: NDArray[np.float32]
    decoys: list[NDArray[np.float32]]  # Each text's margins with some pictures of the bank.


class Bank:
    """A frozen sample of a feed. Row n of `images` and of `texts` come from one pair."""

    def __init__(self, images: Embeddings, texts: Embeddings) -> None:
        self.images, self.texts = images, texts
        others = images @ images.T < SAME_PICTURE
        self._image_levels = _level(*_sums(_weights(images @ texts.T), others))

    @classmethod
    def load(cls, arrays: Arrays) -> "Bank":
        return cls(arrays["images"].astype(np.float32), arrays["texts"].astype(np.float32))

    def asset(self) -> bytes:
        return asset_of(images=self.images.astype(STORED), texts=self.texts.astype(STORED))

    def margins(self, images: Embeddings, texts: Embeddings, decoys: int = KEPT_SCORES) -> Margins:
        """Returns each pair's margin, and its text's margins with up to `decoys` pictures of the bank.

        A pair may be in the bank itself. So the rows with its picture or a copy are left out, and so is its own text.
        """
        other_picture = images @ self.images.T < SAME_PICTURE
        other_text = other_picture & (texts @ self.texts.T < SAME_TEXT)
        scores, against_images = np.einsum("ij,ij->i", images, texts), texts @ self.images.T
        weights = _weights(against_images)
        total, count = _sums(weights, other_picture)
        text_level = _level(total, count, scores)
        image_level = _level(*_sums(_weights(images @ self.texts.T), other_text), scores)

        # The decoys are a run of rows that starts where the text's own digits say, so no batch has a say in them.
        first = (np.abs(texts[:, :8]).sum(1, dtype=np.float64) * 2**24).astype(np.int64)
        rows, chosen = np.arange(len(texts))[:, None], (first[:, None] + np.arange(min(decoys, len(self.images))))
        chosen %= len(self.images)
        decoy_scores = against_images[rows, chosen]
        without_decoy = _level(total[:, None] - weights[rows, chosen], count[:, None] - 1, decoy_scores)
        margins = (decoy_scores - (without_decoy + self._image_levels[chosen]) / 2).astype(np.float32)
        usable = other_text[rows, chosen]
        own = (scores - (text_level + image_level) / 2).astype(np.float32)
        return Margins(own, [row[keep] for row, keep in zip(margins, usable, strict=True)])

    def crossed(self, images: Embeddings, texts: Embeddings) -> NDArray[np.float32]:
        """Returns the margin of each pair's text, by row, with each pair's image, by column.

        A real mismatch's text is about a picture that the bank lacks. So the text's own pair is left out of the bank.
        """
        pictures = (images @ self.images.T < SAME_PICTURE).astype(np.float32)
        wordings = pictures * (texts @ self.texts.T < SAME_TEXT)
        scores = texts @ images.T
        text_level = _level((_weights(texts @ self.images.T) * pictures) @ pictures.T, pictures @ pictures.T, scores)
        image_level = _level(wordings @ (_weights(images @ self.texts.T) * pictures).T, wordings @ pictures.T, scores)
        return (scores - (text_level + image_level) / 2).astype(np.float32)


def _weights(scores: Embeddings) -> Embeddings:
    """float32 holds these for every cosine from -1 to 1."""
    weights: Embeddings = np.exp(scores * np.float32(1 / TEMPERATURE))
    return weights


def _sums(weights: Embeddings, counted: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    return (weights * counted).sum(1, dtype=np.float64), counted.sum(1)


def _level(total: NDArray[Any], count: NDArray[Any], otherwise: Embeddings | float = 0) -> NDArray[np.float64]:
    """Returns the soft maximum of some scores from the sum of their weights, or `otherwise` where there are none."""
    mean = np.maximum(total, np.finfo(np.float32).tiny) / np.maximum(count, 1)
    return np.where(count > 0, TEMPERATURE * np.log(mean), otherwise)
