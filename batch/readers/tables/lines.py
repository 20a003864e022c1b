"""Reads the lines of a text file in bounded memory."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from pairsift.batch.readers.gunzip import open_bytes
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MIB

LINE_CHARS = 4 * MIB  # Base64 does not count. Other JSON can take twenty times its size once it is parsed.
BASE64_LINE_CHARS = 32 * MIB  # An image at its limit takes 26.7 Mi.
SKIPPED_CHARS = 64 * MIB  # The end of a longer line takes seconds to find.
TOO_LONG = f"over the limit of {LINE_CHARS:,} characters"
TOO_MUCH_BASE64 = f"over the limit of {BASE64_LINE_CHARS:,} characters with base64"
SURROGATE = re.compile("[\ud800-\udfff]")
STDIN = "stdin"

_BASE64 = re.compile(r"[A-Za-z0-9+/_\\-]{64,}")  # It includes the backslash of JSON's \/ and \n.


class Line(NamedTuple):
    number: int
    text: str  # It includes the line end. A line that is too long keeps only its start.
    excess: str = ""  # This names the limit that the line is over, if any.
    quotes: int = 0  # For a line that is too long, this counts the quotes in all of it.


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Opens a text file. Bytes that are not in the encoding arrive as surrogates, and so cost only their own row."""
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, "surrogateescape", newline) as text:
        yield text


def counted_chars(text: str) -> int:
    """Returns how much of the text counts towards LINE_CHARS."""
    return len(_BASE64.sub("", text).rstrip("\r\n"))


def over_limit(counted: int, length: int) -> str:
    """Names the limit that a row is over, if any, given its `counted_chars` and its whole length."""
    return TOO_LONG if counted > LINE_CHARS else TOO_MUCH_BASE64 if length > BASE64_LINE_CHARS else ""


def bounded_lines(file: TextIO, name: str) -> Iterator[Line]:
    try:
        for number, text in enumerate(iter(lambda: file.readline(LINE_CHARS + 2), ""), start=1):
            yield Line(number, text) if len(text) <= LINE_CHARS else _long_line(file, name, number, text)
    except UnicodeError as error:
        raise wrong_encoding(name, file.encoding) from error


def wrong_encoding(where: str, encoding: str) -> PairsiftError:
    return PairsiftError(
        f"{where} is not in the encoding {encoding.removesuffix('-sig')}. "
        "Save it as UTF-8, or name its encoding with --encoding (cp1252 or utf-16, say)."
    )


def _long_line(file: TextIO, name: str, number: int, start: str) -> Line:
    pieces, piece, length, counted, quotes = [start], start, len(start), counted_chars(start), start.count('"')
    while piece and not piece.endswith(("\r", "\n")):
        if length > SKIPPED_CHARS and name != STDIN:  # A pipe cannot be mended and read again, so it goes on.
            raise PairsiftError(f"{name}, line {number} has more than {SKIPPED_CHARS:,} characters. Remove that line.")
        piece = file.readline(MIB)
        length, quotes = length + len(piece), quotes + piece.count('"')
        if not over_limit(counted, length):
            pieces.append(piece)
            counted += counted_chars(piece)
    if excess := over_limit(counted, length):
        return Line(number, start, excess, quotes)
    return Line(number, "".join(pieces))
