"""Recognises images by their bytes: in a file of any name, in base64, or in a `data:` URI."""

import base64
import binascii
import re
from urllib.parse import unquote_to_bytes

from pairsift.schemas.records import Fault, Reason

SIGNATURE_BYTES = 24
PATH_CHARS = 4096  # Linux opens no longer path.

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(?:avi[fs]|hei[cx]|mif1)|II\*\0|MM\0\*|BM....\0\0\0\0"
    rb"|P[1-6]\s+[\d#]|\0\0\x01\0[^\0]\0...\0[\0\x01]\0[\0\x01\x04\x08\x18\x20]\0",
    re.DOTALL,
)
_DATA_URI = re.compile(r"data:(?P<kind>[^,]{0,200}),", re.IGNORECASE)
_BASE64_START = re.compile(r"[A-Za-z0-9+/_-]{32}")


def is_image(start: bytes) -> bool:
    """Whether a file that starts with these SIGNATURE_BYTES is in a format of images."""
    return bool(_SIGNATURE.match(start))


def inline_image(cell: str) -> bytes | Fault | None:
    """Returns the image that a table's cell holds as text, or None if the cell is a path or a URL."""
    if uri := _DATA_URI.match(cell):
        data = unquote_to_bytes(cell[uri.end() :])
        return _decode(data) if uri["kind"].lower().endswith("base64") else data
    start = _BASE64_START.match(cell)
    if start and (len(cell) > PATH_CHARS or is_image(base64.urlsafe_b64decode(start[0]))):
        return _decode(cell.encode())
    return None


def _decode(text: bytes) -> bytes | Fault:
    """Decodes base64. It accepts both alphabets, line breaks, and an end without padding."""
    digits = text.translate(bytes.maketrans(b"-_", b"+/"), delete=b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except binascii.Error as error:
        return Fault(Reason.BAD_ROW, f"the image is not valid base64: {error}", text)
