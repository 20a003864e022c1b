"""The two kinds of signal. pairsift's own signals and a user's both subclass one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from PIL import Image

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.image.decode import decode
from pairsift.schemas.records import Measurements, Vectors


@dataclass(frozen=True)
class Sample:
    """A pair as a measured signal sees it. `text` is its own text after any cleaning, or a generated caption."""

    file: bytes
    text: str
    lang: str
    measured: Measurements | None = None  # The score, the embeddings and the facts of the image. pairsift sets it.

    @cached_property
    def image(self) -> Image.Image:
        """The picture that was scored: upright, and in RGB on white. It is decoded when it is first used."""
        return decode(self.file)[0]


class Signal:
    """A named number about a pair. The policy's `options` and `assets` for it come as keywords to `__init__`.

    Raise `version` whenever the values change, and a replay then brings the stored pairs up to date.
    """

    name: ClassVar[str]
    version: ClassVar[int | str] = 1
    uses_scorer: ClassVar[bool] = False  # If set, `__init__` also gets `scorer`, a function that returns the model.


class MeasuredSignal(Signal):
    """A signal that looks at the pixels or the text. The score workers take it."""

    def measure(self, samples: Sequence[Sample]) -> Iterable[float | None]:
        """Returns a number for each sample, or None where the signal does not apply."""
        raise NotImplementedError


class DerivedSignal(Signal):
    """A signal that needs only the embeddings, so a replay can add it to stored pairs without a model."""

    def derive(self, images: Embeddings, texts: Embeddings) -> Iterable[float | None]:
        """Returns a number for each row of the two arrays, or None where the signal does not apply."""
        raise NotImplementedError

    def derive_with(self, vectors: Sequence[Vectors], images: Embeddings, texts: Embeddings) -> Iterable[float | None]:
        """A signal that also needs the thumbnails in `vectors` overrides this instead."""
        return self.derive(images, texts)
