"""CSV and TSV. The header, found by its column names, shows both the separator and where the table starts."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from batch.inputs.jsonl import LINE_CHARS
from batch.inputs.rows import SAMPLED_ROWS, ReadOptions, Row, Source, bad_row, check_rows, find_columns, row_pair
from schemas.errors import PairsiftError
from schemas.records import Pair

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50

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
        with self.path.open(encoding=self.options.encoding, newline="") as file:
            reader = csv.reader(
                itertools.islice(file, self.header_line, None),
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,  # Otherwise one stray quote swallows the rows after it.
            )
            line = self.header_line + 1
            try:
                for cells in reader:
                    if (trimmed := _trim(cells)) and trimmed != self.header:
                        yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                raise csv.Error(f"line {line}: {error}") from error

    def row(self, cells: list[str]) -> Row:
        named = itertools.zip_longest(self.header, cells[: len(self.header)])
        return {name or f"column {n}": cell for n, (name, cell) in enumerate(named, start=1) if name or cell}

    def checked_row(self, cells: list[str]) -> Row | str:
        """Or else what is wrong with it."""
        if len(_trim(cells)) > len(self.header):
            return f"more cells than the header has (is a {self.separator!r} in the text not quoted?)"
        return self.row(cells)

    def pair(self, line: int, cells: list[str]) -> Pair:
        if isinstance(row := self.checked_row(cells), str):
            return bad_row(f"{self.path.name} line {line}", row, self.separator.join(cells).encode())
        return row_pair(row, self.path.parent, self.options)


def open_delimited(path: Path, options: ReadOptions) -> Source:
    table, count = _counted_table(path, options)
    sample = [table.row(cells) for _, cells in itertools.islice(table.cells(), SAMPLED_ROWS)]
    check_rows(path, sample or [table.row([])], options)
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
    except UnicodeError as error:
        raise PairsiftError(
            f"{path} is not in the encoding {options.encoding.removesuffix('-sig')}. "
            "Save it as UTF-8, or name its encoding with --encoding (cp1252 or utf-16, say)."
        ) from error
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
    whole = Counter(len(cells) >= len(table.header) for _, cells in replace(table, quoted=False).cells())
    return not whole[False] and whole[True] != quoted_rows


def _find_table(path: Path, options: ReadOptions) -> _Table:
    with path.open(encoding=options.encoding) as file:
        lines = [file.readline(LINE_CHARS) for _ in range(HEADER_WITHIN_LINES)]
    if "\0" in lines[0]:
        raise UnicodeError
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
    if repeated := [name for name in table.header if name and table.header.count(name) > 1]:
        raise PairsiftError(f"{path}, line {table.header_line}: two columns are named {repeated[0]!r}.")
    return table


def _trim(cells: list[str]) -> list[str]:
    """Without spaces around the cells, or the empty cells that spreadsheets leave at the end."""
    trimmed = [cell.strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
