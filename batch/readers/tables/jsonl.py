"""Reads JSON Lines. A bad line becomes a dead pair that keeps its bytes."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from pairsift.batch.readers.gunzip import CutShort
from pairsift.batch.readers.tables.lines import STDIN, SURROGATE, bounded_lines, open_text
from pairsift.batch.readers.tables.rows import BadRow, ReadOptions, Row, find_columns
from pairsift.batch.readers.tables.table import NoPairs, Rows, Table, require_columns
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Pair, Reason

log = logging.getLogger(__name__)

MAX_FIELDS = 10_000
WRONG_ENCODING = "the encoding is wrong (save it as UTF-8, or pass --encoding)"

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def require_objects(path: Path, unit: str, rows: Rows) -> Rows:
    """Yields the rows, and then refuses the file if none was a JSON object or most were in another encoding."""
    valid = misencoded = 0
    first_problem = None
    for number, row in rows:
        if isinstance(row, BadRow):
            first_problem = first_problem or f"{unit} {number} is {row.problem}"
            misencoded += row.problem == WRONG_ENCODING
        else:
            valid += 1
        yield number, row
    if misencoded > valid:
        raise PairsiftError(f"{path}: in most {unit}s, {WRONG_ENCODING}.")
    if first_problem and not valid:
        raise NoPairs(f"{path} is not JSON Lines or a JSON array, with an object for each row: {first_problem}.")


def jsonl_rows(path: Path, options: ReadOptions) -> Rows:
    with open_text(path, options.encoding) as file:
        yield from parse_lines(file, str(path))


def parse_lines(file: TextIO, name: str) -> Rows:
    number = 0
    try:
        for number, line, excess, _ in bounded_lines(file, name):
            text = line.removesuffix("\n")
            if excess:
                yield number, BadRow(excess, text.encode(errors="surrogateescape"))
            elif text.lstrip("\ufeff").strip():
                yield number, parse_row(text)
    except CutShort:
        yield number + 1, BadRow("the gzip file is cut short here", reason=Reason.TRUNCATED_FILE)


def stream_jsonl(file: TextIO, options: ReadOptions) -> Iterator[Pair]:
    """Reads a pipe, which cannot be counted, and checks only its first row. Paths start at the working directory."""
    table, has_warned = Table(Path(STDIN), "line", [Path()], options), False
    for index, (number, row) in enumerate(parse_lines(file, STDIN)):
        if isinstance(row, BadRow):
            if index == 0 and not row.data.lstrip().startswith(b"{"):
                raise PairsiftError(
                    "stdin takes JSON Lines, but its first line is no object. Name other files as INPUT."
                )
        elif not find_columns(tuple(row), options).text:
            if not has_warned:
                log.warning("Line %d has no text. If it is under another name, pass --text-column.", number)
            has_warned = True
        elif index == 0:
            require_columns(table.path, row, options)
        yield from (pair() for pair in table.pairs([(number, row)]))


def parse_object(text: str, max_fields: float = MAX_FIELDS) -> dict[str, Any]:
    """Parses one JSON object. Raises ValueError, with the cause in words, for anything else."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):  # A crawler has cut an emoji in half. Browsers show that as U+FFFD.
            value = json.loads(SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})") from None
    if not isinstance(value, dict):
        raise ValueError(f"a JSON {type(value).__name__}, not an object")
    if len(value) > max_fields:
        raise ValueError(f"an object of {len(value):,} fields, and the limit is {max_fields:,}")
    return value


def parse_row(text: str) -> Row | BadRow:
    try:
        if (not text.isascii() and SURROGATE.search(text)) or text.count("\0") > len(text) // 4:
            raise ValueError(WRONG_ENCODING)
        return parse_object(text.lstrip("\ufeff"))  # Files joined with cat have a mark on later lines too.
    except ValueError as error:
        return BadRow(str(error), text.encode(errors="surrogateescape"))
