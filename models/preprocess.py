"""open_clip's evaluation transform, ending in uint8: the scorer normalises on its device."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from models.images import decode
from schemas.errors import PairsiftError
from schemas.records import ImageFacts


class Prepared(NamedTuple):
    pixels: NDArray[np.uint8]
    facts: ImageFacts


@dataclass(frozen=True, slots=True)
class Preprocess:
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

    def file(self, data: bytes) -> Prepared:
        image, facts = decode(data)
        return Prepared(self(image), facts)

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        size = (self.side, self.side)
        resample = Image.Resampling.BILINEAR if self.interpolation == "bilinear" else Image.Resampling.BICUBIC
        if self.resize_mode == "longest":
            return np.asarray(ImageOps.pad(image, size, resample))
        box = self._centre(*image.size) if self.resize_mode == "shortest" else None
        return np.asarray(image.resize(size, resample, box))

    def _centre(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What torchvision's resize and centre crop would keep. Resizing all of a 20,000x1 strip takes gigabytes."""

        def span(length: int) -> tuple[float, float]:
            resized = int(self.side * length / min(width, height))
            start = round((resized - self.side) / 2)
            return start * length / resized, (start + self.side) * length / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom
