"""What all tables share, whatever their format: their rows are checked and counted, and then read as pairs."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pairsift.batch.readers.source import LazyPair, Source, survey
from pairsift.batch.readers.tables.rows import (
    DOWNLOAD_FIRST,
    REFERENCE,
    URL,
    BadRow,
    ReadOptions,
    Row,
    bad_row,
    find_columns,
    split_row,
)
from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

SAMPLED_ROWS = 1000
CHECKED_ROWS = 128  # A table that knows its length has at least this many rows checked. Rows may hold images.
LISTED_COLUMNS = 20

Rows = Iterator[tuple[int, Row | BadRow]]  # Each row comes with its line or row number.


class NoPairs(PairsiftError):
    """A table is about something else, as a log or a list of URLs is. In a folder, it is left out with a warning."""


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    unit: str  # What the numbers of its rows count, for messages.
    folders: Sequence[Path]  # Where its images' paths may start.
    options: ReadOptions

    def source(self, read: Callable[[], Rows], count: int | None = None) -> Source:
        """Checks and counts every row. Given the `count`, it reads only as far as it must to see valid rows."""
        check = _RowCheck(self.path, self.options)
        rows = check.watch(read(), self.unit)
        total, fault = survey(self.pairs(rows), count)
        for number, _ in rows:
            if number >= CHECKED_ROWS and check.has_local_image:
                break
        check.finish()
        return Source(str(self.path), total, lambda: self.pairs(read()), fault)

    def pairs(self, rows: Iterable[tuple[int, Row | BadRow]]) -> Iterator[LazyPair]:
        for number, row in rows:
            if isinstance(row, BadRow):
                yield partial(bad_row, f"{self.path.name} {self.unit} {number}", row.problem, row.data, row.reason)
            else:
                yield from split_row(row, self.folders, self.options)


def require_columns(where: Path, row: Row, options: ReadOptions) -> None:
    """Refuses a table by one row that has all its columns, without reading the others."""
    check = _RowCheck(where, options)
    check.add(row, "its first row")
    check.finish()


class _RowCheck:
    """Refuses a table that holds no pairs, or whose first rows cannot be read without a further option."""

    def __init__(self, where: Path, options: ReadOptions) -> None:
        self._where, self._options = where, options
        self._names: dict[str, None] = {}
        self._rows = self._textless_rows = 0
        self._first_textless = self._problem = ""
        self._has_image = self.has_local_image = self._has_url = False
        self._has_text = not options.needs_text

    def watch(self, rows: Rows, unit: str) -> Rows:
        for number, row in rows:
            if not isinstance(row, BadRow):
                self.add(row, f"{unit} {number}")
            yield number, row

    def add(self, row: Row, place: str) -> None:
        columns = find_columns(tuple(row), self._options)
        self._rows += 1
        if not columns.text:
            self._textless_rows += 1
            self._first_textless = self._first_textless or f"{place}, which has {_listing(row)}"
        if self._rows > SAMPLED_ROWS and self._has_text and self.has_local_image:
            return
        if len(self._names) < LISTED_COLUMNS:
            self._names |= dict.fromkeys(row)
        image = row[columns.image[0]] if columns.image else None
        image = image[0] if isinstance(image, list) and image else image
        is_reference = isinstance(image, str) and bool(REFERENCE.match(image))
        is_url = isinstance(image, str) and bool(URL.match(image)) and not is_reference
        self._has_text |= bool(columns.text)
        self._has_image |= bool(columns.image)
        self.has_local_image |= bool(image) and not is_url
        self._has_url |= is_url or (not columns.image and "url" in dict(columns.labels))
        if is_reference and not self._options.takes_references:
            self._problem = f"{self._where} has images in a store. `run` and `score` read those with --allow-images."
        for role, found in (("text", columns.text if self._options.needs_text else ()), ("image", columns.image)):
            if len(found) > 1:
                self._problem = f"{self._where}: {' and '.join(found)} could each be the {role}. Pass --{role}-column."
        if self._problem and self._has_text and self.has_local_image:  # Until then, it may be a log of no concern.
            raise PairsiftError(self._problem)

    def finish(self) -> None:
        where, options = self._where, self._options
        if self._has_url and not self.has_local_image and (self._has_image or not options.image_column):
            raise NoPairs(f"{where} has only image URLs. {DOWNLOAD_FIRST} If a column has paths, pass --image-column.")
        for role, present in (("image", self._has_image), ("text", self._has_text)):
            if self._names and not present:
                raise NoPairs(
                    f"{where} has no {role} column among {_listing(self._names)}. Name it with --{role}-column."
                )
        if self._problem:
            raise PairsiftError(self._problem)
        if self._textless_rows and options.needs_text:
            log.warning(
                "%s: rows with no text column are pairs with empty text. There are %s, and the first is %s.",
                *(where, f"{self._textless_rows:,}", self._first_textless),
            )


def _listing(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:100]) for name in list(names)[:LISTED_COLUMNS])
