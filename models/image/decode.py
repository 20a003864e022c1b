"""Decodes an image file as a browser would show it, and measures its sharpness and blankness."""

import hashlib
import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pairsift.models.image.pillow_settings import pillow_settings
from pairsift.models.image.repair import jpeg_with_end_marker, png_without_metadata
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import DECODE_BYTES_A_PIXEL, IMAGE_PIXELS, IMAGE_SIDE
from pairsift.schemas.records import ImageFacts, Reason

# Pillow knows many more formats, and some of them start outside programs (EPS runs Ghostscript).
SUFFIXES = {
    "JPEG": "jpg",
    "PNG": "png",
    "WEBP": "webp",
    "GIF": "gif",
    "AVIF": "avif",
    "BMP": "bmp",
    "TIFF": "tiff",
    "PPM": "ppm",
    "ICO": "ico",
}
QUALITY_SIDE = 256  # Quality is taken at about the size that a model sees, so it does not depend on resolution.
SAMPLE_SIDE = 61  # It is a prime, so that few repeating patterns line up with the sample.
SURELY_NOT_BLANK = 0.4
SAME_COLOUR = 8  # Colours within this many levels of 255 count as one, which allows for JPEG's noise on a flat area.


def decode(data: bytes) -> tuple[Image.Image, ImageFacts]:
    """Returns the first frame, upright and in RGB on white, with its facts. Raises `Unreadable` for a bad file."""
    shown, suffix = decode_unmeasured(data)
    small = shrink(shown, QUALITY_SIDE)
    return shown, ImageFacts(
        hashlib.sha256(data).hexdigest(), suffix, *shown.size, _sharpness(small), _blankness(small)
    )


@pillow_settings()
def decode_unmeasured(data: bytes) -> tuple[Image.Image, str]:
    """Returns the picture that `decode` does, and the suffix of the file's true format."""
    pixels = 0

    def load(file: bytes) -> Image.Image:
        nonlocal pixels
        image = Image.open(io.BytesIO(file), formats=list(SUFFIXES))
        if max(image.size) > IMAGE_SIDE:
            raise Image.DecompressionBombError
        pixels = image.width * image.height
        image.load()
        return image

    try:
        image = _load_or_repair(data, load)
        suffix = SUFFIXES.get(image.format or "", "jpg")  # The JPEG reader also yields MPO.
        shown = _on_white(to_eight_bit(turn_upright(image)))
    except UnidentifiedImageError as error:
        raise _not_decodable(data) from error
    except Image.DecompressionBombError as error:
        raise Unreadable(
            Reason.IMAGE_TOO_LARGE, f"the image has over {IMAGE_PIXELS:,} pixels, or {IMAGE_SIDE:,} a side"
        ) from error
    except MemoryError as error:
        # Pillow also says this of sizes that it cannot handle, such as a row of 70 million pixels. It is the
        # machine's fault, and stops the worker, only if memory really is too short for the largest image.
        _require_memory(IMAGE_PIXELS)
        raise Unreadable(Reason.IMAGE_TOO_LARGE, "the image's dimensions are beyond the decoder") from error
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged files.
        _require_memory(pixels)  # libjpeg reports a lack of memory as damage too.
        raise Unreadable(Reason.BROKEN_IMAGE, f"the image is damaged: {error}") from error
    return shown, suffix


def _load_or_repair(data: bytes, load: Callable[[bytes], Image.Image]) -> Image.Image:
    """Loads the file, and repairs it if it is a PNG with huge metadata or a JPEG without its end marker.

    Pillow's own switches for these two faults are global, and would also pass files that have lost pixels.
    """
    try:
        return load(data)
    except (OSError, ValueError) as error:
        error.__traceback__ = None  # Its frames hold the pixels of the failed attempt.
        if data.startswith(b"\x89PNG") and "MAX_TEXT" in str(error):
            return load(png_without_metadata(data))
        if data.startswith(b"\xff\xd8") and "truncated" in str(error) and (whole := jpeg_with_end_marker(data, load)):
            return load(whole)
        raise


def _require_memory(pixels: int) -> None:
    """Raises MemoryError unless the machine has enough memory to decode this many pixels."""
    np.empty(DECODE_BYTES_A_PIXEL * pixels, np.uint8)


def _not_decodable(data: bytes) -> Unreadable:
    head = data[:1024].lower()
    if data.startswith((b"\xff\xd8", b"\x89PNG", b"GIF8")):
        return Unreadable(Reason.BROKEN_IMAGE, "the image's header is damaged or cut short")
    if b"<html" in head or b"<!doctype html" in head:
        return Unreadable(Reason.NOT_AN_IMAGE, "the bytes are an HTML page")
    if b"<svg" in head:
        return Unreadable(Reason.NOT_AN_IMAGE, "the bytes are SVG, which is not decoded")
    return Unreadable(Reason.NOT_AN_IMAGE, f"the bytes are none of {', '.join(SUFFIXES)}")


def turn_upright(image: Image.Image) -> Image.Image:
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except MemoryError:
        raise
    except Exception:  # Browsers show a picture whose EXIF block is damaged.
        pass
    return image


def to_eight_bit(image: Image.Image) -> Image.Image:
    """Scales deep greys down. Pillow's own conversion clips them at 255, which leaves a white sheet."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.asarray(image)
    if image.mode == "F":
        grey = np.nan_to_num(levels) * (255 if np.nanmax(levels) <= 1 else 1)
    else:
        bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # TIFF's BitsPerSample: 12 arrives unscaled.
        grey = levels >> (min(max(bits, 8), 16) - 8)
    grey = grey.clip(0, 255).astype(np.uint8)
    if (transparent := image.info.get("transparency")) is not None:
        grey[levels == transparent] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    front = image if image.mode == "RGBA" else image.convert("RGBA")
    sheet = Image.new("RGB", image.size, "white")
    sheet.paste(front, mask=front)
    return sheet


def shrink(image: Image.Image, side: int) -> Image.Image:
    """Scales the image down until its longer side is at most `side`."""
    scale = side / max(image.size)
    if scale >= 1:
        return image
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)


def _sharpness(image: Image.Image) -> float:
    """Returns the variance of the Laplacian, which is low for a blurred image."""
    grey, row = np.asarray(image.convert("L")).astype(np.int16).ravel(), image.width
    # The image is treated as one long row, which is faster. The edge columns, where it wraps, are left out afterwards.
    laplacian = -4 * grey[row:-row]
    for shift in (-row, -1, 1, row):
        laplacian += grey[row + shift :][: len(laplacian)]
    levels = laplacian.reshape(-1, row)[:, 1:-1].astype(np.float32).ravel()
    if not levels.size:
        return 0.0
    levels -= np.einsum("i->", levels) / levels.size
    return float(np.einsum("i,i", levels, levels)) / levels.size


def _blankness(image: Image.Image) -> float:
    """Returns the share of pixels that have the median colour. Where it is low, as in any photo, a sample is enough."""
    sample = image.resize((SAMPLE_SIDE, SAMPLE_SIDE), Image.Resampling.NEAREST)
    planes = np.sort(np.asarray(sample).reshape(-1, 3).T, kind="stable")
    median = planes[:, SAMPLE_SIDE**2 // 2].tolist()
    share = _share_of(median, sample)
    return share if share < SURELY_NOT_BLANK else _share_of(median, image)


def _share_of(colour: list[int], image: Image.Image) -> float:
    low = [max(level - SAME_COLOUR, 0) for level in colour]
    span = [min(level + SAME_COLOUR, 255) - least for level, least in zip(colour, low, strict=True)]
    # A level under `low` wraps round to a high one. With a fourth byte that always passes, a pixel is one number.
    lows, spans = (np.frombuffer(bytes(limits) * image.width, np.uint8) for limits in ([*low, 0], [*span, 255]))
    rows = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, -1)
    return 1 - np.count_nonzero((rows - lows > spans).view(np.uint32)) / (image.width * image.height)
