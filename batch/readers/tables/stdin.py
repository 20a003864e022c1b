"""Copies JSON Lines from stdin to a temporary file, so that they can be checked, counted and read like any other."""

import io
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from pairsift.batch.readers.source import Source
from pairsift.batch.readers.tables.jsonl import parse_lines, require_objects
from pairsift.batch.readers.tables.lines import STDIN
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.batch.readers.tables.table import Rows, Table
from pairsift.schemas.errors import PairsiftError


def open_stdin(options: ReadOptions) -> Source:
    if sys.stdin is None or sys.stdin.isatty():
        raise PairsiftError("The INPUT - stands for JSON Lines on stdin, but nothing is piped in.")
    spool = tempfile.TemporaryFile()  # noqa: SIM115 (It has no name, so not even a killed process leaves it behind.)

    def rows() -> Rows:
        file = io.TextIOWrapper(io.BufferedReader(_Reader(spool.fileno())), options.encoding, "surrogateescape")
        yield from require_objects(Path(STDIN), "line", parse_lines(file, STDIN))

    weakref.finalize(rows, spool.close)
    try:
        shutil.copyfileobj(sys.stdin.buffer, spool)
        spool.flush()
    except OSError as error:
        raise PairsiftError(f"stdin cannot be kept in {tempfile.gettempdir()}: {error}. Set TMPDIR.") from error
    return Table(Path(STDIN), "line", [Path()], options).source(rows)


class _Reader(io.RawIOBase):
    """Reads the temporary file from a position of its own, since decoys are drawn while the pairs are being read."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._at = descriptor, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._descriptor, [buffer], self._at)
        self._at += size
        return size
