"""Measures how much of a pair's match is owed to words in the picture, by masking them and scoring again.

This is T-MARS (arXiv 2307.03132). It compares the masked score with the pair's own, and not with the band, so the value
still holds when the band or the bank is fitted anew.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pairsift.models.cache import ResultCache
from pairsift.models.clip.embedder import Embedder, Embeddings
from pairsift.models.signals.base import MeasuredSignal, Sample
from pairsift.models.signals.vectors import unpack

LETTERING = (
    *("text", "a banner with text", "a poster with large lettering", "a quote written on a background", "typography"),
    *("a picture with words written on it", "a screenshot", "a sign", "文字", "Chinese characters", "a logo"),
    *("a meme with a caption", "a photo with text overlaid on it", "a photo with a caption written over it"),
    "a headline in big letters",
)
PHOTOS = (
    *("a photo", "a photo of people", "a photo of an animal", "a photo of a place", "a photo of an object"),
    *("an outdoor scene", "a photo of a person"),
)
# CLIP takes a banner that names people for a photo of them, so it must favour PHOTOS by this much to be believed.
DOUBT_UNLESS_SIGLIP = 0.015
BLANK_GREYS = (0, 128, 255)
MIN_AREA = 0.03  # Less text than this share of the picture is not worth a second pass through the model.
AREA_WEIGHT = 0.1  # A picture that is mostly text counts as text even where the model can hardly read its script.
MIN_GAIN = 0.02  # A score that is closer than this to a blank picture's is no match, and a share of it would be noise.
REMEMBERED = 1024


class Masked(NamedTuple):
    area: float
    vector: Embeddings | None  # There is none for a picture with too little text.


class Reference:
    """What this signal keeps for each model. It outlasts a policy, since it takes a second to make."""

    def __init__(self, scorer: Embedder) -> None:
        self.lettering, self.photos = np.split(scorer.embed_texts(LETTERING + PHOTOS), [len(LETTERING)])
        self.doubt = 0 if "siglip" in scorer.name.lower() else DOUBT_UNLESS_SIGLIP
        shape = (scorer.preprocess.side, scorer.preprocess.side, 3)
        self.blank = scorer.embed_images([np.full(shape, grey, np.uint8) for grey in BLANK_GREYS]).mean(0)
        self.masked = ResultCache[Masked](REMEMBERED)

    def may_have_text(self, images: Embeddings) -> list[int]:
        """Returns the rows that are worth the detector's time, which their embeddings tell at no cost."""
        lettering, photos = ((images @ prompts.T).max(1) for prompts in (self.lettering, self.photos))
        return [int(row) for row in np.flatnonzero(lettering + self.doubt > photos)]


_REFERENCES = WeakKeyDictionary[Embedder, Reference]()


class TextOnly(MeasuredSignal):
    """The share of the match that goes with the picture's text: near 0 for a photo, and 1 or more for a banner."""

    name = "text_only"
    uses_scorer = True

    def __init__(self, scorer: Callable[[], Embedder]) -> None:
        self._scorer = scorer

    def measure(self, samples: Sequence[Sample]) -> list[float]:
        if (scorer := self._scorer()) not in _REFERENCES:
            _REFERENCES[scorer] = Reference(scorer)
        reference, measured = _REFERENCES[scorer], [sample.measured for sample in samples if sample.measured]
        images, texts = unpack([m.vectors for m in measured if m.vectors])
        rows = reference.may_have_text(images)
        keys, files = [measured[row].image.sha256 for row in rows], [samples[row].file for row in rows]
        values = [0.0] * len(samples)
        for row, masked in zip(rows, reference.masked.get_or_compute(keys, files, partial(_mask, scorer)), strict=True):
            if masked.vector is not None:
                lost, gain = (float((images[row] - other) @ texts[row]) for other in (masked.vector, reference.blank))
                extra = AREA_WEIGHT * masked.area
                values[row] = round((lost + extra) / max(gain + extra, MIN_GAIN), 3)
        return values


def _mask(scorer: Embedder, files: list[bytes]) -> list[Masked]:
    """Masks the very pixels that the model sees, since it cannot have read what is too small or cropped off."""
    from pairsift.models.image import text_mask  # A router has this signal in its catalog, and needs no scipy.

    detector = text_mask.shared_detector()

    def without_text(file: bytes) -> tuple[float, text_mask.Pixels | None]:
        pixels = scorer.preprocess.file(file).pixels
        area = float((mask := detector.find(pixels)).mean())
        return area, text_mask.painted_over(pixels, mask) if area >= MIN_AREA else None

    with ThreadPoolExecutor(scorer.cores, "text") as threads:
        found = list(threads.map(without_text, files))
    painted = [pixels for _, pixels in found if pixels is not None]
    vectors = iter(scorer.embed_images(painted) if painted else ())
    return [Masked(area, None if pixels is None else next(vectors)) for area, pixels in found]
