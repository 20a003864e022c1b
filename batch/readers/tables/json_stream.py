"""Reads the items of the arrays in a JSON file of any size, one at a time.

ijson does this job, but it refuses the NaN that Python writes, and it turns half an emoji into an error or a `?`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from pairsift.batch.readers.tables.lines import LINE_CHARS, counted_chars, over_limit, wrong_encoding
from pairsift.schemas.errors import PairsiftError

CHUNK_CHARS = 1 << 16

_DECODER = json.JSONDecoder()
_MARK = re.compile(r"[^ \t\r\n]")


class JsonStream:
    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name = file, name
        self._text, self._at = "", 0
        self._lines_before = 0  # This counts the lines of the text that has been discarded.

    def items(self) -> Iterator[tuple[str | None, str]]:
        """Yields each item's JSON with the key of its array in the top object. A top-level array has the key None."""
        if self._peek() == "[":
            yield from ((None, self._value()[1]) for _ in self._entries("[]"))
        else:
            for _ in self._entries("{}"):
                key = str(self._value()[0])
                self._take(":")
                if self._peek() == "[":
                    yield from ((key, self._value()[1]) for _ in self._entries("[]"))
                else:
                    self._value()
        if self._peek():
            raise self._error("More follows the end of the JSON", self._at)

    def _entries(self, brackets: str) -> Iterator[None]:
        """Stops before each entry of an array or an object, for the caller to read it."""
        self._take(brackets[0])
        while self._peek() != brackets[1]:
            yield
            if self._peek() != brackets[1]:
                self._take(",")
        self._at += 1

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._error(f"Expecting {mark!r}", self._at)
        self._at += 1

    def _peek(self) -> str:
        """Returns the next character that is not a space, or nothing at the end of the file."""
        while not (found := _MARK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> tuple[Any, str]:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                problem, offset = error.msg.removesuffix(" at"), error.pos - self._at
                if not self._read(problem, offset):
                    raise self._error(problem, self._at + offset) from None
            except (ValueError, RecursionError):
                raise self._error("A number is too long, or a value is nested too deeply", self._at) from None
            else:
                # A number that stops near the end of the text, as `1.` or `1e+` do, may go on in the file.
                if end + 2 < len(self._text) or not self._read():
                    start, self._at = self._at, end
                    return value, self._text[start:end]

    def _read(self, problem: str = "", offset: int = 0) -> bool:
        """Adds to the text, unless the file has ended. `problem` is why the text so far is no whole value."""
        rest = self._text[self._at :]
        if excess := over_limit(counted_chars(rest), len(rest)):
            if problem and not problem.startswith("Unterminated") and offset < len(rest) - CHUNK_CHARS:
                raise self._error(problem, self._at + offset)
            raise self._error(f"An item is {excess}", self._at)
        try:
            more = self._file.read(min(max(CHUNK_CHARS, len(rest)), LINE_CHARS))
        except UnicodeError as error:
            raise wrong_encoding(self._name, self._file.encoding) from error
        if more:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = rest + more, 0
        return bool(more)

    def _error(self, problem: str, at: int) -> PairsiftError:
        if "\0" in self._text[:4]:
            return wrong_encoding(self._name, self._file.encoding)
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        return PairsiftError(
            f"{self._name}, line {line} cannot be read as JSON: {problem}, at {self._text[at : at + 30]!r}. "
            "Mend it there, or save the rows as JSON Lines, where a bad row costs only itself."
        )
