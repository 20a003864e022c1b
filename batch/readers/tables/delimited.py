"""Reads CSV and TSV. The header, found by its column names, shows both the separator and where the table starts."""

import csv
import importlib.util
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Literal

from pairsift.batch.readers.source import Source
from pairsift.batch.readers.tables import lines
from pairsift.batch.readers.tables.rows import BadRow, ReadOptions, Row, find_columns
from pairsift.batch.readers.tables.table import NoPairs, Rows, Table, require_columns
from pairsift.schemas.errors import PairsiftError

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
HEADER_CHARS = 1 << 16


def _private_csv() -> ModuleType:
    """Loads a second instance of csv's C module, whose field size limit is its own.

    A cell may hold a whole image, and `csv.field_size_limit` would raise the limit for every reader in the process.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(lines.BASE64_LINE_CHARS)
    return module


_CSV = _private_csv()


class _BadQuotes(PairsiftError):
    """The quotes do not show where a row ends."""


@dataclass(frozen=True, slots=True)
class _Layout:
    path: Path
    encoding: str
    separator: str
    header_line: int
    header: list[str]
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL

    def rows(self) -> Rows:
        start, counted, length, too_long = self.header_line + 1, 0, 0, None

        def texts() -> Iterator[str]:
            nonlocal counted, length, too_long
            for line in itertools.islice(_lines(self.path, self.encoding), self.header_line, None):
                if not line.text.isascii() and lines.SURROGATE.search(line.text):
                    raise lines.wrong_encoding(f"{self.path}, line {line.number}", self.encoding)
                counted += lines.counted_chars(line.text) + (line.number > start)  # A row's inner breaks count.
                length += len(line.text)
                if line.excess and line.number == start and (self.quoting == csv.QUOTE_NONE or line.quotes % 2 == 0):
                    too_long = BadRow(line.excess, line.text.encode())
                elif excess := line.excess or lines.over_limit(counted, length):
                    raise _CSV.Error(f"the row is {excess}")  # Within quotes, there is no telling where it ends.
                yield "" if too_long else line.text

        # Unless it is strict, one stray quote swallows the rows after it.
        reader = _CSV.reader(
            texts(), delimiter=self.separator, quoting=self.quoting, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                if too_long or ((trimmed := _trim(cells)) and trimmed != self.header):
                    yield start, too_long or self._row(cells, len(trimmed))
                start, counted, length, too_long = self.header_line + reader.line_num + 1, 0, 0, None
        except _CSV.Error as error:
            advice = "A cell that starts with a quote must end with one, and doubles those inside it."
            raise _BadQuotes(f"{self.path}, line {start}: {error}. {advice}") from error

    def _row(self, cells: list[str], filled: int) -> Row | BadRow:
        if filled > len(self.header):
            problem = f"more cells than the header has (is a {self.separator!r} in the text not quoted?)"
            return BadRow(problem, self.separator.join(cells).encode())
        named = itertools.zip_longest(self.header, cells[: len(self.header)])
        return {name or f"column {n}": cell for n, (name, cell) in enumerate(named, start=1) if name or cell}


def open_delimited(path: Path, options: ReadOptions) -> Source:
    layout = _find_header(path, options)
    require_columns(path, dict.fromkeys(filter(None, layout.header)), options)
    return Table(path, "line", [path.parent], options).source(_checked(layout).rows)


def delimited_rows(path: Path, options: ReadOptions) -> Rows:
    return _checked(_find_header(path, options)).rows()


def _lines(path: Path, encoding: str) -> Iterator[lines.Line]:
    with lines.open_text(path, encoding, newline="") as file:
        yield from lines.bounded_lines(file, str(path))


def _find_header(path: Path, options: ReadOptions) -> _Layout:
    top = itertools.islice(_lines(path, options.encoding), HEADER_WITHIN_LINES)
    first = [line.text[: HEADER_CHARS + 1] for line in top]
    candidates = [
        _Layout(path, options.encoding, mark, n, _header_cells(line, mark))
        for n, line in enumerate(first, start=1)
        if line.strip()
        for mark in SEPARATORS
    ]
    if not candidates:
        raise NoPairs(f"{path} is empty. It needs a header that names its columns.")

    def fit(layout: _Layout) -> tuple[int, int, int]:
        columns = find_columns(tuple(layout.header), options)
        return bool(columns.image) + bool(columns.text), -layout.header_line, len(layout.header)

    layout = max(candidates, key=fit)
    where, header = f"{path}, line {layout.header_line}", first[layout.header_line - 1]
    if "\0" in first[0] or lines.SURROGATE.search(header):
        raise lines.wrong_encoding(where, options.encoding)
    if len(header) > HEADER_CHARS:
        raise PairsiftError(f"{where}: a header may have {HEADER_CHARS:,} characters.")
    return layout


def _header_cells(line: str, separator: str) -> list[str]:
    return _trim(next(_CSV.reader([line], delimiter=separator, skipinitialspace=True)))


def _checked(layout: _Layout) -> _Layout:
    """Refuses repeated column names, and works out whether a TSV uses quoting.

    Strict TSV has no quoting, but spreadsheets' TSV does. A file is read without quoting if reading it as quoted
    fails, or if quotes would join lines that are each a whole row.
    """
    if repeated := [name for name, count in Counter(layout.header).items() if name and count > 1]:
        raise PairsiftError(f"{layout.path}, line {layout.header_line}: two columns are named {repeated[0]!r}.")
    if layout.separator != "\t" or not any('"' in line.text for line in _lines(layout.path, layout.encoding)):
        return layout
    plain = replace(layout, quoting=csv.QUOTE_NONE)
    try:
        quoted_rows = sum(1 for _ in layout.rows())
    except _BadQuotes:
        return plain
    whole = Counter(isinstance(row, BadRow) or None not in row.values() for _, row in plain.rows())
    return plain if not whole[False] and whole[True] != quoted_rows else layout


def _trim(cells: list[str]) -> list[str]:
    """Removes the spaces around the cells, and the empty cells that spreadsheets leave at the end."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
