"""Repairs two kinds of image file that a browser shows whole and Pillow refuses."""

import hashlib
import io
import re
from collections.abc import Callable

from PIL import Image

from pairsift.models.image.pillow_settings import pillow_settings

_PNG_METADATA = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
_PNG_SIGNATURE_BYTES = 8
_PNG_CHUNK_FRAME_BYTES = 12  # Length, type and checksum.

_END_MARKER = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # The markers that a length follows.
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_FRAMES = (0xC2, 0xC6, 0xCA, 0xCE)
_SCAN = 0xDA
_COEFFICIENTS = 64
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
# Arbitrary image data, with no marker in it. One kind alone may happen to say "nothing more in this block".
_NOISES = (bytes(1024), bytes(range(0xFE, 0, -1)) * 4)


def loadable(data: bytes) -> bytes:
    """Returns the file of an image that has been scored, and repairs it only if a trainer's Pillow would refuse it.

    A valid file hardly ever has to be decoded to find that out.
    """
    is_png = data.startswith(b"\x89PNG")
    lacks_end = data.startswith(b"\xff\xd8") and data.find(bytes([0xFF, _SCAN]), data.rfind(_END_MARKER) + 1) >= 0
    if not (is_png or lacks_end):
        return data
    try:
        with pillow_settings(), Image.open(io.BytesIO(data)) as image:  # This reads a PNG up to its pixels.
            if not is_png or max(data.rfind(b"iTXt"), data.rfind(b"zTXt")) > data.find(b"IDAT"):
                image.load()
    except (OSError, ValueError):
        return png_without_metadata(data) if is_png else data.removesuffix(b"\xff") + _END_MARKER
    return data


def png_without_metadata(data: bytes) -> bytes:
    """Removes a PNG's colour profile and texts. They are never unpacked, so their size does not matter."""
    kept, at = bytearray(data[:_PNG_SIGNATURE_BYTES]), _PNG_SIGNATURE_BYTES
    while at < len(data):
        end = at + _PNG_CHUNK_FRAME_BYTES + int.from_bytes(data[at : at + 4])
        if data[at + 4 : at + 8] not in _PNG_METADATA:
            kept += data[at:end]
        at = end
    return bytes(kept)


def jpeg_with_end_marker(data: bytes, load: Callable[[bytes], Image.Image]) -> bytes | None:
    """Adds the end marker to a JPEG, or returns None if the file lacks more than that.

    libjpeg fills in missing data without an error. So the file is also decoded with noise before the marker: the pixels
    are the same only if the decoder needed nothing beyond the file's end.
    """
    body = data.removesuffix(b"\xff")
    if not _has_every_scan(body):
        return None
    # A decoder that waits for its next restart marker, of eight that take turns, skips all else.
    restarts = sum(1 for _ in _RESTART.finditer(body, body.rfind(bytes([0xFF, _SCAN]))))
    tails = [b"", *(noise + bytes([0xFF, 0xD0 + restarts % 8]) + noise for noise in _NOISES)]
    pictures = {hashlib.sha256(load(body + tail + _END_MARKER).tobytes()).digest() for tail in tails}
    return body + _END_MARKER if len(pictures) == 1 else None


def _has_every_scan(data: bytes) -> bool:
    """A progressive JPEG that is cut between two scans decodes, whatever follows, but as a coarser picture."""
    missing: dict[int, set[int]] = {}  # For each colour component, the coefficients that still lack their last bit.
    progressive, at = False, 0
    while found := _SEGMENT.search(data, at):
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        marker, fields = found[1][0], data[found.end() + 2 : at]
        if at > len(data):
            return False
        if marker in _FRAMES:
            progressive = marker in _PROGRESSIVE_FRAMES
            missing = {component: set(range(_COEFFICIENTS)) for component in fields[6::3][:4]}
        elif marker == _SCAN and len(fields) > 3:
            first, last, bits = fields[-3:] if progressive else (0, _COEFFICIENTS - 1, 0)
            for component in missing.keys() & fields[1:-3:2] if bits & 0x0F == 0 else ():
                missing[component] -= set(range(first, last + 1))
    return bool(missing) and not any(missing.values())
