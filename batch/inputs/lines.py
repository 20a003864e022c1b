"""The lines of a text file, in bounded memory."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from schemas.errors import PairsiftError
from schemas.limits import MIB

LINE_CHARS = 4 * MIB
SKIPPED_CHARS = 64 * MIB  # Over an image at its limit in base64. The end of a longer line takes seconds to find.
TOO_LONG = f"over the limit of {LINE_CHARS:,} characters"
SURROGATE = re.compile("[\ud800-\udfff]")


class Line(NamedTuple):
    number: int
    text: str  # With its line end. Of one that is too long, only the start.
    is_too_long: bool = False
    quotes: int = 0  # In the whole of one that is too long.


def bounded_lines(file: TextIO) -> Iterator[Line]:
    for number, text in enumerate(iter(lambda: file.readline(LINE_CHARS + 2), ""), start=1):
        if len(text) <= LINE_CHARS or len(text.rstrip("\r\n")) <= LINE_CHARS:
            yield Line(number, text)
            continue
        piece, length, quotes = text, len(text), text.count('"')
        while piece and not piece.endswith(("\r", "\n")):
            if length > SKIPPED_CHARS and file.seekable():  # A pipe cannot be mended and read again, so it goes on.
                raise PairsiftError(
                    f"{file.name}, line {number} has more than {SKIPPED_CHARS:,} characters, and the limit is "
                    f"{LINE_CHARS:,}. Remove that line."
                )
            piece = file.readline(MIB)
            length, quotes = length + len(piece), quotes + piece.count('"')
        yield Line(number, text, True, quotes)
