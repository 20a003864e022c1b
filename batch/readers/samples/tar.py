"""Reads WebDataset tars. Nothing is unpacked, and a sample's members need not stand together."""

import itertools
import sqlite3
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import IO

from pairsift.batch.readers.gunzip import CutShort, Gunzip, open_bytes
from pairsift.batch.readers.image_bytes import SIGNATURE_BYTES
from pairsift.batch.readers.samples.grouping import File, Part, group, identify, key_of, turns, unused
from pairsift.batch.readers.samples.pairs import PART_BYTES, Findings, has_caption, open_samples, read_captions
from pairsift.batch.readers.samples.tar_members import MAGIC, MAGIC_AT, members
from pairsift.batch.readers.source import LazyPair, Source, Unread
from pairsift.batch.readers.tables.rows import ReadOptions, bad_row, printable
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES, MIB, image_too_large
from pairsift.schemas.records import Fault, Reason

SPARSE = -1  # This stands in for the offset of a file with holes, whose bytes do not lie in one piece.

_TABLES = """
    CREATE TABLE member (position INTEGER PRIMARY KEY, name, stem, part, key, at, size);
    CREATE INDEX by_name ON member (name);
    CREATE TABLE sample (by_key, first, image, text, sidecar, stem, is_shared);
"""
# An interrupted run goes on only if its pairs come in the same order, so this order must never change.
_SAMPLES = """
    SELECT s.stem, is_shared, j.name, i.at, i.size, t.at, t.size, j.at, j.size FROM sample s
    LEFT JOIN member i ON i.position = image LEFT JOIN member t ON t.position = text
    LEFT JOIN member j ON j.position = sidecar ORDER BY by_key, first, image, text
"""


def open_tar(path: Path, options: ReadOptions) -> Source:
    return open_samples(path, partial(_rows, path, options))


def _rows(path: Path, options: ReadOptions, found: Findings) -> Iterator[LazyPair]:
    with ExitStack() as stack:
        file = packed = stack.enter_context(open_bytes(path))
        if isinstance(packed, Gunzip):  # Seeking back in gzip would start from the top each time.
            file = stack.enter_context(tempfile.TemporaryFile())
            with suppress(CutShort):  # The tar then shows as cut.
                file.writelines(iter(partial(packed.read1, MIB), b""))
        index = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))  # It spills to disk.
        index.executescript(_TABLES)
        cut = _add_members(index, file, path, found.unread)
        _add_samples(index, path, found.unread)

        def read_image(at: int, size: int) -> bytes | Fault:
            return image_too_large(size) if size > IMAGE_BYTES else _read(file, at, size) or b""

        for stem, is_shared, json_name, *places in index.execute(_SAMPLES):
            image_at, image_size, text_at, text_size, json_at, json_size = places
            text, sidecar = _read(file, text_at, text_size, PART_BYTES), _read(file, json_at, json_size, PART_BYTES)
            captions = read_captions(stem, text, sidecar, options, is_shared=is_shared)
            is_textless = text is None and not has_caption(captions)
            if image_at is None and is_textless:
                found.unread.add(json_name, f"{json_name} in {path}")
                continue
            fault = None
            if SPARSE in (image_at, text_at, json_at) and (image_size or 0) <= IMAGE_BYTES:
                fault = Fault(Reason.BAD_ROW, f"{stem} is stored as a sparse file: pack it without --sparse")
            elif cut is not None and is_textless:  # It would pass for an image with no text.
                fault = Fault(Reason.TRUNCATED_FILE, f"{printable(path.name)} lacks this text")
            image = None if image_at is None else partial(read_image, image_at, image_size)
            for caption in found.watch(captions, has_text_file=text is not None):
                yield partial(caption.pair, image, options, fault)
        if cut is not None:
            problem = f"the tar is cut short or damaged at byte {cut:,}"
            yield partial(bad_row, path.name, problem, _read(file, cut, MIB) or b"", Reason.TRUNCATED_FILE)


def _read(file: IO[bytes], at: int | None, size: int, limit: int = IMAGE_BYTES) -> bytes | None:
    if at is None or at == SPARSE:
        return None if at is None else b""
    file.seek(at)
    return file.read(min(size, limit))


def _add_members(index: sqlite3.Connection, file: IO[bytes], path: Path, unread: Unread) -> int | None:
    """Returns where the tar is first damaged."""
    cut, is_tar = None, _read(file, MAGIC_AT, len(MAGIC)) == MAGIC
    for member in members(file):
        if not isinstance(member, tarfile.TarInfo):
            cut = member if cut is None else cut
            continue
        is_tar, name = True, printable(member.name).removeprefix("./")
        place = (SPARSE, min(member.size, sys.maxsize)) if member.issparse() else (member.offset_data, member.size)
        if member.islnk():  # tar stores a file that it has seen before as a hard link.
            latest = "SELECT at, size FROM member WHERE name = ? ORDER BY position DESC"
            place = index.execute(latest, (printable(member.linkname).removeprefix("./"),)).fetchone()
        known = None
        if place and (member.isreg() or member.islnk()):
            known = identify(name, member.offset, lambda: _read(file, *place, SIGNATURE_BYTES) or b"")  # noqa: B023
            kind = (known.stem, known.part.value, key_of(name)) if known else (None, None, None)
            index.execute("INSERT INTO member VALUES (?, ?, ?, ?, ?, ?, ?)", (member.offset, name, *kind, *place))
        if not (known or member.isdir()):
            unread.add(name, f"{name} in {path}")
    if cut is not None and not is_tar:
        raise PairsiftError(f"{path} is not a tar file.")
    return cut


def _add_samples(index: sqlite3.Connection, path: Path, unread: Unread) -> None:
    rows = index.execute("SELECT key, name, stem, part, position FROM member WHERE key NOT NULL ORDER BY key, position")
    for _, of_key in itertools.groupby(rows, lambda row: row[0]):
        for turn in turns([File(name, stem, Part(part), position) for _, name, stem, part, position in of_key]):
            samples = group(turn, in_tar=True)
            for file in unused(turn, samples):
                unread.add(file.name, f"{file.name} in {path}")
            for sample in samples:
                lead = sample.files[0]
                first = min(file.position for file in sample.files if file.stem == lead.stem)
                positions = (file and file.position for file in (sample.image, sample.text, sample.sidecar))
                row = (sample.stem != lead.stem, first, *positions, sample.stem, sample.shares_sidecar)
                index.execute("INSERT INTO sample VALUES (?, ?, ?, ?, ?, ?, ?)", row)
