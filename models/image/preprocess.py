"""Applies open_clip's evaluation transform up to uint8 pixels. The scorer normalises them on its device."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pairsift.models.image.decode import decode
from pairsift.models.image.resize import resize
from pairsift.models.image.thumbnail import thumbnail_of
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Fault, ImageFacts

# Past this aspect ratio only the centre is resized, since all of a 20,000x1 strip would take gigabytes. A few pixels
# then round differently from open_clip's, which can move a score.
MAX_ASPECT = 100

Key = TypeVar("Key")


class PreparedImage(NamedTuple):
    pixels: NDArray[np.uint8]
    facts: ImageFacts
    thumbnail: bytes


@dataclass(frozen=True, slots=True)
class Preprocess:
    """How one model wants its images resized and normalised. These values are part of its fingerprint."""

    side: int
    resize_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_open_clip(cls, config: dict[str, Any]) -> Self:
        sides = set(np.ravel(config["size"]).tolist())
        if len(sides) != 1:
            raise PairsiftError(f"The model takes images of {config['size']} pixels; only square ones are supported.")
        return cls(sides.pop(), config["resize_mode"], config["interpolation"], (*config["mean"],), (*config["std"],))

    def settings(self) -> tuple[Any, ...]:
        return astuple(self)

    def file(self, data: bytes) -> PreparedImage:
        image, facts = decode(data)
        return PreparedImage(self(image), facts, thumbnail_of(image))

    def files(self, files: Mapping[Key, bytes]) -> dict[Key, PreparedImage | Fault]:
        prepared = dict[Key, PreparedImage | Fault]()
        for key, data in files.items():
            try:
                prepared[key] = self.file(data)
            except Unreadable as error:
                prepared[key] = error.fault
        return prepared

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        size = (self.side, self.side)
        resample = Image.Resampling.BILINEAR if self.interpolation == "bilinear" else Image.Resampling.BICUBIC
        if self.resize_mode == "longest":
            return np.asarray(ImageOps.pad(image, size, resample))
        if self.resize_mode != "shortest":
            return resize(image, *size, resample)
        width, height = (int(self.side * length / min(image.size)) for length in image.size)
        left, top = (round((length - self.side) / 2) for length in (width, height))
        centre = (left, top, left + self.side, top + self.side)
        if max(width, height) <= MAX_ASPECT * self.side:
            return np.ascontiguousarray(resize(image, width, height, resample)[top : centre[3], left : centre[2]])
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min(centre[2] * x, image.width), min(centre[3] * y, image.height))
        return np.asarray(image.resize(size, resample, box))
