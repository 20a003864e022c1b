"""Resizes like Pillow, but with vector instructions. A few pixels in a thousand differ, by a level or two."""

import platform
import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image

HAS_RESIZER = sys.platform != "linux" or platform.machine() == "x86_64"  # It has no other wheels. See pyproject.toml.
MAX_PIXELS = 4_000_000  # Copying a larger image out of Pillow takes as long as resizing it there.

if HAS_RESIZER:
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    _OPTIONS = {
        Image.Resampling.BICUBIC: ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom)),
        Image.Resampling.BILINEAR: ResizeOptions(ResizeAlg.convolution(FilterType.bilinear)),
    }


def resize(image: Image.Image, width: int, height: int, resample: Image.Resampling) -> NDArray[np.uint8]:
    """Resizes an image, which must be in RGB."""
    if not HAS_RESIZER or image.width * image.height > MAX_PIXELS:
        return np.asarray(image.resize((width, height), resample))
    # Each pass rounds and clips, so their order shows. This is the order of Pillow 13.
    is_height_first = image.height - height > 2 * max(image.width - width, 0)
    # It gets bytes, since `resize_pil` reads Pillow's private structures and may crash on a later release.
    pixels, resizer = ImageData(*image.size, PixelType.U8x3, image.tobytes()), Resizer()
    for size in (image.width, height) if is_height_first else (width, image.height), (width, height):
        source, pixels = pixels, ImageData(*size, PixelType.U8x3)
        resizer.resize(source, pixels, _OPTIONS[resample])
    return np.frombuffer(pixels.get_buffer(), np.uint8).reshape(height, width, 3)
