"""Reads and writes files that have a row for each image: a gold set, its labels, or captions."""

import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairsift.batch.gold.frames import Frame
from pairsift.batch.readers.tables.delimited import delimited_rows
from pairsift.batch.readers.tables.jsonl import jsonl_rows
from pairsift.batch.readers.tables.rows import BadRow, ReadOptions, Row, find_columns
from pairsift.batch.writers.verdict_rows import json_line
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write

log = logging.getLogger(__name__)

CHARACTERS = "characters"
MAX_ROWS = 50_000  # Every frame is compared with every other.
NOBODY = ("nobody", "none", "[]")
JSON_LINES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True, slots=True)
class Entry:
    where: str
    image: Path
    value: Any  # This is the cell of the column that was asked for.
    rest: Row
    next_cell: Any = ""  # In a CSV, a list without quotes spills into this cell.


@dataclass(frozen=True, slots=True)
class Label:
    where: str
    image: Path
    characters: tuple[str, ...] | None  # They are in the cast's order. Empty means nobody, and None not labelled yet.
    rest: Row

    def frame(self) -> Frame:
        return Frame.at(self.image, self.where)


def read_entries(path: Path, column: str | None, encoding: str) -> Iterator[Entry]:
    """Yields each row's image with its value in `column`. With no `column`, the value is the row's caption."""
    options = ReadOptions(text_column=column, encoding=encoding)
    if path.suffix.lower() not in (*JSON_LINES, ".csv", ".tsv", ".txt"):
        raise PairsiftError(f"{path} must be JSON Lines (.jsonl), CSV or TSV.")
    rows = jsonl_rows if path.suffix.lower() in JSON_LINES else delimited_rows
    for count, (line, row) in enumerate(rows(path, options), start=1):
        where = f"{path} line {line}"
        if count > MAX_ROWS:
            raise PairsiftError(f"{path} is over the limit of {MAX_ROWS:,} rows.")
        if isinstance(row, BadRow):
            raise PairsiftError(f"{where}: {row.problem}.")
        columns, rest = find_columns(tuple(row), options), dict(row)
        if ambiguous := next((found for found in (columns.image, columns.text) if len(found) > 1), None):
            raise PairsiftError(f"{where} has both {ambiguous[0]!r} and {ambiguous[1]!r}. Keep the one that is meant.")
        name = rest.pop(columns.image[0]) if columns.image else None
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            raise PairsiftError(f"{where} has no image's path. Its columns are {', '.join(map(repr, list(row)[:20]))}.")
        image = path.parent / name.strip()
        if "\\" in name and not image.exists():  # A list that was made on Windows has backslashes.
            image = path.parent / name.strip().replace("\\", "/")
        following = dict(itertools.pairwise(row)).get(columns.text[0]) if columns.text else None
        spill = row[following] if following and rows is delimited_rows else ""
        yield Entry(where, image, rest.pop(columns.text[0]) if columns.text else None, rest, spill)


def read_labels(path: Path, cast: Sequence[str], encoding: str = "utf-8-sig") -> list[Label]:
    """Returns one label for each image. Rows that repeat an image must agree."""
    labels: dict[Path, Label] = {}
    for entry in read_entries(path, CHARACTERS, encoding):
        label = Label(entry.where, entry.image, _names(entry, cast), entry.rest)
        earlier = labels.setdefault(key := entry.image.resolve(), label)
        if earlier.characters is None:
            labels[key] = label
        elif label.characters is not None:
            require_agreement(earlier, label)
    return list(labels.values())


def read_labelled(path: Path, cast: Sequence[str], encoding: str = "utf-8-sig") -> list[Label]:
    labels = read_labels(path, cast, encoding)
    if not (labelled := [label for label in labels if label.characters is not None]):
        raise PairsiftError(f"No row of {path} has `{CHARACTERS}`. `pairsift gold label` writes a file that does.")
    if blank := [label.where for label in labels if label.characters is None]:
        log.warning("Left out %d unlabelled rows, first %s. For no character, write `nobody`.", len(blank), blank[0])
    return labelled


def require_agreement(one: Label, other: Label) -> None:
    if one.characters != other.characters:
        raise PairsiftError(f"{one.where} and {other.where} give one image different characters. It takes one row.")


def relative(image: Path, file: Path) -> str:
    """Returns the image's path relative to `file`. Folders are resolved, since `..` leaves the real one, not a link."""
    return Path(os.path.relpath(image.parent.resolve() / image.name, file.parent.resolve())).as_posix()


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"{json_line(dict(row))}\n" for row in rows)


def _names(entry: Entry, cast: Sequence[str]) -> tuple[str, ...] | None:
    known = {_folded(name): name for name in cast}
    if entry.value is None or not str(entry.value).strip():
        return None
    if isinstance(entry.value, str) and _folded(str(entry.next_cell)) in known.keys() - _split(entry.value, known):
        raise PairsiftError(f"{entry.where}: the cell after `{CHARACTERS}` holds a name too. Quote the list of names.")
    given = _split(entry.value, known) if isinstance(entry.value, str) else entry.value
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
        raise PairsiftError(f"{entry.where}: `{CHARACTERS}` must be a list of names, not {str(entry.value)[:50]!r}.")
    found = {name: known.get(_folded(name)) for name in given}
    unknown = [name for name, match in found.items() if match is None]
    if unknown and not (len(found) == 1 and unknown[0].strip().casefold() in NOBODY):
        raise PairsiftError(f"{entry.where}: {unknown[0][:80]!r} is not in the cast, which is {', '.join(cast)}.")
    return tuple(name for name in cast if name in found.values())


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _split(cell: str, known: dict[str, str]) -> list[str]:
    """Splits `a;b`, `a, b`, `a|b`, `a b`, or a list from JSON or pandas. A known name may contain those separators."""
    mark = r"""\s,;|"'\[\]"""
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    text = _folded(cell)
    return re.findall(rf"(?:{names})(?![^{mark}])|[^{mark}]+", text) or [text]
