"""JSON Lines. A bad line becomes a dead pair that keeps its bytes."""

import itertools
import json
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from batch.inputs.lines import LINE_CHARS, SURROGATE, TOO_LONG, bounded_lines
from batch.inputs.rows import SAMPLED_ROWS, ReadOptions, Row, Source, bad_row, check_rows, find_columns, row_pair
from schemas.errors import PairsiftError
from schemas.records import Pair

log = logging.getLogger(f"pairsift.{__name__}")

MAX_FIELDS = 10_000

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def open_jsonl(path: Path, options: ReadOptions) -> Source:
    def lines() -> Iterator[tuple[int, str]]:
        with path.open(encoding=options.encoding, errors="surrogateescape") as file:
            yield from _lines(file)

    def sample() -> Iterator[Row | str]:  # Not a list: each line may take megabytes.
        return (_parse(line) for _, line in itertools.islice(lines(), SAMPLED_ROWS))

    problems = [row if isinstance(row, str) else None for row in sample()]
    if problems.count(None) * 2 < len(problems):
        problem = next(filter(None, problems))
        raise PairsiftError(
            f"{path} is not JSON Lines, with one object on each line. Most of its lines fail: {problem}."
        )
    check_rows(path, (row for row in sample() if not isinstance(row, str)), options)
    return Source(
        sum(1 for _ in lines()), lambda: (partial(_pair, *line, path.name, path.parent, options) for line in lines())
    )


def jsonl_rows(path: Path, options: ReadOptions) -> Iterator[tuple[int, Row | str]]:
    """Each row, or what is wrong with it, by its line."""
    with path.open(encoding=options.encoding, errors="surrogateescape") as file:
        yield from ((number, _parse(line)) for number, line in _lines(file))


def stream_jsonl(file: TextIO, options: ReadOptions) -> Iterator[Pair]:
    """A pipe can be neither checked ahead nor counted. Paths are relative to the working directory."""
    for index, (number, line) in enumerate(_lines(file)):
        if index == 0 and not line.lstrip().startswith("{"):
            raise PairsiftError("stdin takes JSON Lines, but its first line is no object. Name other files as INPUT.")
        if index == 0 and not isinstance(row := _parse(line), str):
            columns = find_columns(tuple(row), options)
            if columns.text:
                check_rows(Path("stdin"), [row], options)
            else:
                log.warning("The first line has no text. If it is under another name, pass --text-column.")
        yield _pair(number, line, "stdin", Path(), options)


def parse_object(text: str, max_fields: float = MAX_FIELDS) -> dict[str, Any]:
    """Raises ValueError, with the cause in words."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):  # Half an emoji, cut by a crawler. Browsers show it as U+FFFD.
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


def _pair(number: int, line: str, name: str, base: Path, options: ReadOptions) -> Pair:
    if isinstance(row := _parse(line), str):
        return bad_row(f"{name} line {number}", row, line.encode(errors="surrogateescape"))
    return row_pair(row, base, options)


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    try:
        for line in bounded_lines(file):
            if line.is_too_long or line.text.lstrip("\ufeff").strip():
                yield line.number, line.text.removesuffix("\n")
    except UnicodeError as error:
        raise PairsiftError(f"{file.name} is not in the encoding {file.encoding}. Check --encoding.") from error


def _parse(line: str) -> Row | str:
    """The row, or what is wrong with it."""
    if len(line) > LINE_CHARS:
        return TOO_LONG
    if SURROGATE.search(line) or line.count("\0") > len(line) // 4:
        return "the encoding is wrong (save it as UTF-8, or pass --encoding)"
    try:
        return parse_object(line.lstrip("\ufeff"))  # Files joined with cat have a mark on later lines too.
    except ValueError as error:
        return str(error)
