"""The detector that needs no VLM: linear classifiers on CLIP's embedding of the whole picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import expit

from pairsift.models.vlm.base import Picture
from pairsift.schemas.policy.file import load_policy

FRAME_MODEL = "clip-b32"

Matrix = NDArray[np.floating[Any]]


class FrameEmbedder:
    def __init__(self, device: str | None = None) -> None:
        from pairsift.models.clip.scorer import Scorer

        self._scorer = Scorer(FRAME_MODEL, device)
        self.fingerprint, self.batch_size = self._scorer.fingerprint, self._scorer.batch_size
        load_policy(FRAME_MODEL).require(self.fingerprint, f"the downloaded {FRAME_MODEL}")

    def __call__(self, pictures: Sequence[Picture]) -> Matrix:
        """Embeds pictures that are squeezed into a square. CLIP's centre crop would cut off whoever is at the side."""
        size = (self._scorer.preprocess.side,) * 2
        return self._scorer.embed_images([np.asarray(p.image.resize(size, Image.Resampling.BICUBIC)) for p in pictures])


@dataclass(frozen=True, slots=True)
class Probe:
    """Linear classifiers: one for each of the cast, and a last one, the gate, for whether a picture is of their world.

    Without the gate, a picture unlike any that was labelled gets whichever name it happens to lie towards.
    """

    weights: Matrix
    biases: Matrix

    def probabilities(self, embeddings: Matrix) -> Matrix:
        odds: Matrix = expit(embeddings @ self.weights.T + self.biases)
        return odds[:, :-1] * odds[:, -1:]

    def admits(self, embeddings: Matrix) -> NDArray[np.bool_]:
        """Tells for each embedding whether the gate lets it through."""
        return np.asarray(embeddings @ self.weights[-1] + self.biases[-1] > 0)
