"""WebDataset tars. Nothing is unpacked, and a sample's members need not stand together."""

import gzip
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from batch.inputs.jsonl import LINE_CHARS
from batch.inputs.rows import LazyPair, ReadOptions, Source, bad_row, printable
from batch.inputs.samples import Part, classify, sample_pair
from schemas.errors import PairsiftError
from schemas.limits import IMAGE_BYTES, MIB, image_too_large
from schemas.records import Fault, Pair, Reason

SAMPLES = "FROM sample WHERE image_size IS NOT NULL OR text_size IS NOT NULL"


def open_tar(path: Path, options: ReadOptions) -> Source:
    with _indexed(path) as (_, index, cut):
        (count,) = index.execute(f"SELECT count(*) {SAMPLES}").fetchone()
    return Source(count + (cut is not None), lambda: _rows(path, options))


def _rows(path: Path, options: ReadOptions) -> Iterator[LazyPair]:
    with _indexed(path) as (file, index, cut):

        def read(offset: int | None, size: int, limit: int = LINE_CHARS) -> bytes | None:
            if offset is None:
                return None
            file.seek(offset)
            return file.read(min(size, limit))

        def pair(sample: sqlite3.Row) -> Pair:
            stem, image_at, image_size, text_at, text_size, json_at, json_size = sample
            too_large = (image_size or 0) > IMAGE_BYTES
            image = image_too_large(image_size) if too_large else read(image_at, image_size, IMAGE_BYTES)
            found = sample_pair(stem, image, read(text_at, text_size), read(json_at, json_size), options)
            if cut is not None and text_at is None and not found.text:  # It would pass for an image that has no text.
                return replace(found, fault=Fault(Reason.TRUNCATED_FILE, f"{printable(path.name)} lacks this text"))
            return found

        for sample in index.execute(f"SELECT * {SAMPLES}"):
            yield partial(pair, sample)
        if cut is not None:
            problem = f"the tar is cut short or damaged at byte {cut:,}"
            yield partial(bad_row, path.name, problem, read(cut, LINE_CHARS) or b"", Reason.TRUNCATED_FILE)


@contextmanager
def _indexed(path: Path) -> Iterator[tuple[IO[bytes], sqlite3.Connection, int | None]]:
    """The plain tar, where each sample's parts lie in it, and where it breaks off, if it does."""
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if path.suffix.lower() != ".tar":  # Seeking back in gzip would start from the top each time.
            packed, file = gzip.GzipFile(fileobj=file), stack.enter_context(tempfile.TemporaryFile())
            with suppress(EOFError, zlib.error, gzip.BadGzipFile):  # The tar then shows as cut.
                while chunk := packed.read1(MIB):
                    file.write(chunk)
        index = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))  # Spills to disk.
        index.execute("CREATE TABLE sample (stem, image_at, image_size, text_at, text_size, json_at, json_size)")
        index.execute("CREATE INDEX by_stem ON sample (stem)")
        yield file, index, _index(path, file, index)


def _index(path: Path, file: IO[bytes], index: sqlite3.Connection) -> int | None:
    length = file.seek(0, 2)
    file.seek(0)
    try:
        tar = tarfile.TarFile(fileobj=file, ignore_zeros=True)  # Tars joined with cat have zeros in between.
    except tarfile.TarError as error:
        raise PairsiftError(f"{path} is not a tar file: {error}.") from error
    whole_to, damaged_at, member = 0, None, None
    with suppress(tarfile.TarError):
        while (member := tar.next()) is not None and member.offset_data + member.size <= length:
            vars(tar)["members"].clear()  # tarfile would keep every header.
            if damaged_at is None and member.offset > whole_to and not _zeros(file, whole_to, member.offset):
                damaged_at = whole_to
            whole_to = tar.offset
            if member.isreg() and (found := classify(printable(member.name).removeprefix("./"))):
                _add(index, *found, member)
    # tarfile passes over a cut or a damaged header in silence. A real end is marked with zeros.
    if damaged_at is None and not (length - whole_to >= tarfile.BLOCKSIZE and _zeros(file, whole_to, length)):
        damaged_at = whole_to
    if whole_to == 0 and damaged_at is not None and member is None:
        raise PairsiftError(f"{path} is not a tar file.")
    return damaged_at


def _zeros(file: IO[bytes], start: int, end: int) -> bool:
    file.seek(start)
    return not any(file.read(min(MIB, end - at)).strip(b"\0") for at in range(start, end, MIB))


def _add(index: sqlite3.Connection, stem: str, part: Part, member: tarfile.TarInfo) -> None:
    """Joins the latest sample of this name, unless it has that part already: then the key has come again."""
    latest = f"SELECT rowid, {part}_at FROM sample WHERE stem = ? ORDER BY rowid DESC LIMIT 1"
    row, taken = index.execute(latest, (stem,)).fetchone() or (None, True)
    if taken is not None:
        row = index.execute("INSERT INTO sample (stem) VALUES (?)", (stem,)).lastrowid
    index.execute(
        f"UPDATE sample SET {part}_at = ?, {part}_size = ? WHERE rowid = ?", (member.offset_data, member.size, row)
    )
