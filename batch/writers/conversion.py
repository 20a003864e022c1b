"""Makes the image file that a trainer gets. Any loader must see in it the picture that was scored."""

import hashlib
import io
import math
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from pairsift.models.image.decode import decode_unmeasured
from pairsift.models.image.pillow_settings import pillow_settings
from pairsift.models.image.repair import loadable
from pairsift.schemas.records import ImageFacts

JPEG_QUALITY = 95
JPEG_SIDE = 65_500  # libjpeg reads and writes nothing longer.
JPEG_PIXELS = 25_000_000  # open_clip's trainer skips any larger image, unless it is told otherwise.
# A converted file names the one that it was made from, so that a complaint about it leads to the stored pairs.
ORIGIN = "pairsift:converted-from="
ORIGIN_BYTES = 1024  # The note stands within this many bytes of the file's start.

# These are JPEG's markers for frames of the usual kinds, for the image data, and for what no loader acts on.
_FRAMES, _SCAN, _HARMLESS = b"\xc0\xc1\xc2", 0xDA, b"\xc4\xdb\xdd\xe0\xfe"


class Images(StrEnum):
    JPG = "jpg"
    PNG = "png"
    ORIGINAL = "original"


@dataclass(frozen=True)  # With slots, it would be several times as slow to pickle.
class ImageFile:
    data: bytes
    suffix: str
    size: tuple[int, int]
    sha256: str


def unconverted(data: bytes, facts: ImageFacts, images: Images, max_side: int) -> ImageFile | None:
    """Returns the crawled file, repaired if Pillow would refuse it, or None if it has to be converted."""
    size = facts.width, facts.height
    if images is Images.ORIGINAL or (
        images == facts.format == Images.JPG and _fitted(size, images, max_side) == size and not _is_unusual_jpeg(data)
    ):
        whole = loadable(data)
        return ImageFile(
            whole, facts.format, size, facts.sha256 if whole is data else hashlib.sha256(whole).hexdigest()
        )
    return None


def convert(data: bytes, images: Images, max_side: int) -> ImageFile:
    """Saves the scored pixels, with none of the crawled file's tags or colour profile."""
    image, _ = decode_unmeasured(data)
    if (size := _fitted(image.size, images, max_side)) != image.size:
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    image.info.clear()
    file, origin = io.BytesIO(), ORIGIN + hashlib.sha256(data).hexdigest()
    if images is Images.PNG:
        (texts := PngInfo()).add_text("Comment", origin)
        image.save(file, "PNG", pnginfo=texts, compress_level=3)
    else:
        image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4", comment=origin)
    return ImageFile(file.getvalue(), images.value, size, hashlib.sha256(file.getbuffer()).hexdigest())


def claimed_original(path: Path) -> str | None:
    """Returns the SHA-256 of the image that a file says it was converted from. A stranger's file may say anything."""
    with path.open("rb") as file:
        found = re.search(ORIGIN.encode() + rb"([0-9a-f]{64})", file.read(ORIGIN_BYTES))
    return found[1].decode() if found else None


def is_conversion_of(data: bytes, original: bytes) -> bool:
    """Says whether an export, with any options, makes exactly these bytes from the original."""
    image, suffix = decode_unmeasured(data)
    return suffix in (Images.JPG, Images.PNG) and convert(original, Images(suffix), max(image.size)).data == data


def _fitted(size: tuple[int, int], images: Images, max_side: int) -> tuple[int, int]:
    width, height = size
    longer = target = max(size)
    if images is Images.JPG:
        target = min(target, JPEG_SIDE, math.isqrt(JPEG_PIXELS * longer // min(size)))
    target = min(target, max_side or target)
    return max(1, width * target // longer), max(1, height * target // longer)


def _is_unusual_jpeg(data: bytes) -> bool:
    """Says whether loaders may disagree on the file: it is grey or CMYK, has several frames, or is to be turned."""
    if not _needs_a_closer_look(data):
        return False
    try:
        with pillow_settings(), Image.open(io.BytesIO(data), formats=["JPEG"]) as image:  # This reads only the header.
            is_turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            return is_turned or (image.format, image.mode) != ("JPEG", "RGB")
    except Exception:  # Damaged EXIF raises nearly every type, and would do so in a loader that reads it too.
        return True


def _needs_a_closer_look(data: bytes) -> bool:
    """Clears a JPEG that has three colours and no tags, much faster than Pillow can open it."""
    at = 2
    while data.startswith(b"\xff\xd8") and (segment := data[at : at + 10])[1:2] != bytes([_SCAN]):
        if len(segment) < 10 or segment[0] != 0xFF:
            return True
        if not (segment[1] in _HARMLESS or (segment[1] in _FRAMES and segment[9] == 3)):
            return True
        at += 2 + int.from_bytes(segment[2:4])
    return False
