"""Measures how much more a picture is like some descriptions than like others. It works with any model."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from pairsift.models.clip.embedder import Embedder, Embeddings
from pairsift.models.signals.base import DerivedSignal
from pairsift.models.signals.made_from import SETTINGS, current, stamp
from pairsift.models.signals.vectors import STORED, Arrays
from pairsift.schemas.policy.rules import Section

SCALE = 100  # CLIP and SigLIP both learnt to multiply a cosine by about this.
ANYTHING = ("a photo", "a photo of a person", "a photo of an object", "a photo of a place", "a drawing", "a document")

Texts = Annotated[
    Sequence[Annotated[str, Field(min_length=1, max_length=1000)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1, max_length=1000),
]


class PromptOptions(Section):
    like: Texts
    unlike: Texts = ANYTHING

    @property
    def settings(self) -> tuple[list[str], list[str]]:
        return list(self.like), list(self.unlike)

    def embedded(self, scorer: Embedder) -> Arrays:
        like, unlike = (scorer.embed_texts(texts).astype(STORED) for texts in self.settings)
        return {"like": like, "unlike": unlike, SETTINGS: stamp(*self.settings)}


class Prompts(DerivedSignal):
    """A number from 0 to 1, which is over 0.5 where the nearest of `like` is nearer than the nearest of `unlike`."""

    name = "prompts"

    def __init__(self, numbers: Arrays | None = None, **options: object) -> None:
        arrays = current(numbers, *PromptOptions.model_validate(options).settings)
        self._like, self._unlike = arrays["like"].astype(np.float32), arrays["unlike"].astype(np.float32)

    def derive(self, images: Embeddings, texts: Embeddings) -> Iterable[float]:
        return logistic(SCALE * ((images @ self._like.T).max(1) - (images @ self._unlike.T).max(1)))


def logistic(log_odds: Embeddings) -> Embeddings:
    """This form cannot overflow, and spares a router the import of scipy."""
    probabilities: Embeddings = (1 + np.tanh(log_odds / 2)) / 2
    return probabilities
