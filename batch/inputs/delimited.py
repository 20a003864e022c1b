"""CSV and TSV. The header, found by its column names, shows both the separator and where the table starts."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from batch.inputs.lines import LINE_CHARS, SURROGATE, TOO_LONG, Line, bounded_lines
from batch.inputs.rows import SAMPLED_ROWS, ReadOptions, Row, Source, bad_row, check_rows, find_columns, row_pair
from schemas.errors import PairsiftError
from schemas.records import Pair

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50
HEADER_CHARS = 1 << 16

csv.field_size_limit(LINE_CHARS)


@dataclass(frozen=True, slots=True)
class _Table:
    path: Path
    options: ReadOptions
    separator: str
    header_line: int
    header: list[str]
    quoted: bool = True

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """A line that is too long is one cell, which holds its start."""
        start, length, too_long = self.header_line + 1, 0, None

        def texts() -> Iterator[str]:
            nonlocal length, too_long
            for line in itertools.islice(_lines(self.path, self.options), self.header_line, None):
                if line.is_too_long and line.number == start and not (self.quoted and line.quotes % 2):
                    too_long = line.text
                    yield "\n"
                elif (length := length + len(line.text.rstrip("\r\n")) + (line.number > start)) > LINE_CHARS:
                    raise csv.Error(f"the row is {TOO_LONG}")  # Within quotes, there is no telling where it ends.
                else:
                    yield line.text

        reader = csv.reader(
            texts(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,  # Otherwise one stray quote swallows the rows after it.
        )
        try:
            for cells in reader:
                if too_long or ((trimmed := _trim(cells)) and trimmed != self.header):
                    yield start, [too_long] if too_long else cells
                start, length, too_long = self.header_line + reader.line_num + 1, 0, None
        except csv.Error as error:
            raise csv.Error(f"line {start}: {error}") from error

    def row(self, cells: list[str]) -> Row:
        named = itertools.zip_longest(self.header, cells[: len(self.header)])
        return {name or f"column {n}": cell for n, (name, cell) in enumerate(named, start=1) if name or cell}

    def checked_row(self, cells: list[str]) -> Row | str:
        """Or else what is wrong with it."""
        if _is_too_long(cells):
            return TOO_LONG
        if len(_trim(cells)) > len(self.header):
            return f"more cells than the header has (is a {self.separator!r} in the text not quoted?)"
        return self.row(cells)

    def pair(self, line: int, cells: list[str]) -> Pair:
        if isinstance(row := self.checked_row(cells), str):
            return bad_row(f"{self.path.name} line {line}", row, self.separator.join(cells).encode())
        return row_pair(row, self.path.parent, self.options)


def open_delimited(path: Path, options: ReadOptions) -> Source:
    table, count = _counted_table(path, options)
    sample = (table.row(cells) for _, cells in itertools.islice(table.cells(), SAMPLED_ROWS))
    check_rows(path, sample if count else [table.row([])], options)
    return Source(count, lambda: (partial(table.pair, *row) for row in table.cells()))


def delimited_rows(path: Path, options: ReadOptions) -> Iterator[tuple[int, Row | str]]:
    """Each row, or what is wrong with it, by its line."""
    table, _ = _counted_table(path, options)
    return ((line, table.checked_row(cells)) for line, cells in table.cells())


def _counted_table(path: Path, options: ReadOptions) -> tuple[_Table, int]:
    try:
        table = _find_table(path, options)
        if table.separator == "\t" and _is_plain_tsv(table):
            table = replace(table, quoted=False)
        return table, sum(1 for _ in table.cells())
    except csv.Error as error:
        raise PairsiftError(
            f"{path}, {error}. A cell that starts with a quote must end with one, and doubles those inside it."
        ) from error


def _is_plain_tsv(table: _Table) -> bool:
    """TSV proper knows no quoting, and spreadsheets' TSV does. It is plain if read as quoted it fails, or if
    quotes would join lines that are each a whole row."""
    try:
        quoted_rows = sum(1 for _ in table.cells())
    except csv.Error:
        return True
    plain = replace(table, quoted=False)
    whole = Counter(len(cells) >= len(table.header) or _is_too_long(cells) for _, cells in plain.cells())
    return not whole[False] and whole[True] != quoted_rows


def _is_too_long(cells: list[str]) -> bool:
    return len(cells[0]) > LINE_CHARS


def _lines(path: Path, options: ReadOptions) -> Iterator[Line]:
    def wrong_encoding(number: int) -> PairsiftError:
        return PairsiftError(
            f"{path}, line {number} is not in the encoding {options.encoding.removesuffix('-sig')}. "
            "Save it as UTF-8, or name its encoding with --encoding (cp1252 or utf-16, say)."
        )

    number = 0
    try:
        with path.open(encoding=options.encoding, errors="surrogateescape", newline="") as file:
            for line in bounded_lines(file):
                number = line.number
                if (not line.text.isascii() and SURROGATE.search(line.text)) or (number == 1 and "\0" in line.text):
                    raise wrong_encoding(number)
                yield line
    except UnicodeError as error:
        raise wrong_encoding(number + 1) from error


def _find_table(path: Path, options: ReadOptions) -> _Table:
    lines = [line.text[: HEADER_CHARS + 1] for line in itertools.islice(_lines(path, options), HEADER_WITHIN_LINES)]
    candidates = [
        _Table(
            path,
            options,
            separator,
            number,
            _trim(next(csv.reader([line], delimiter=separator, skipinitialspace=True))),
        )
        for number, line in enumerate(lines, start=1)
        if line.strip()
        for separator in SEPARATORS
    ]
    if not candidates:
        raise PairsiftError(f"{path} is empty. It needs a header that names its columns.")

    def fit(table: _Table) -> tuple[int, int, int]:
        columns = find_columns(tuple(table.header), options)
        return bool(columns.image) + bool(columns.text), -table.header_line, len(table.header)

    table = max(candidates, key=fit)
    if len(lines[table.header_line - 1]) > HEADER_CHARS:
        raise PairsiftError(f"{path}, line {table.header_line}: a header may have {HEADER_CHARS:,} characters.")
    if repeated := [name for name, count in Counter(table.header).items() if name and count > 1]:
        raise PairsiftError(f"{path}, line {table.header_line}: two columns are named {repeated[0]!r}.")
    return table


def _trim(cells: list[str]) -> list[str]:
    """Without spaces around the cells, or the empty cells that spreadsheets leave at the end."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
