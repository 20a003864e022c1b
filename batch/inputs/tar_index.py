"""Where each sample's parts lie in a tar, in a database that spills to disk."""

import sqlite3
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from batch.inputs.rows import printable
from batch.inputs.samples import Part, classify, may_hold_texts
from schemas.errors import PairsiftError
from schemas.limits import MIB

_SAMPLES = "FROM sample WHERE image_at IS NOT NULL OR text_at IS NOT NULL"
_TABLES = """
    CREATE TABLE member (name PRIMARY KEY, at, size) WITHOUT ROWID;
    CREATE TABLE sample (stem, image_at, image_size, text_at, text_size, json_at, json_size, base, suffix);
    CREATE INDEX by_stem ON sample (stem);
    CREATE INDEX by_base ON sample (base);
"""
# WebDataset's key ends at the first dot, so 1.jpg goes with 1.en.txt, and 1.left.jpg with 1.txt.
_JOIN_BY_BASE = """
    CREATE TABLE matched AS SELECT i.rowid AS image, t.rowid AS text, i.image_at, i.image_size, i.json_at, i.json_size
        FROM sample i JOIN sample t USING (base)
        WHERE i.image_at IS NOT NULL AND i.text_at IS NULL AND t.text_at IS NOT NULL AND t.image_at IS NULL
            AND i.stem != t.stem AND base IN (i.stem, t.stem);
    INSERT INTO sample (stem, image_at, image_size, text_at, text_size, json_at, json_size)
        SELECT stem, m.image_at, m.image_size, text_at, text_size,
            coalesce(m.json_at, t.json_at), coalesce(m.json_size, t.json_size)
        FROM matched m JOIN sample t ON t.rowid = m.text;
    DELETE FROM sample WHERE rowid IN (SELECT image FROM matched UNION SELECT text FROM matched);
"""


class TarIndex:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._file = file
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)
        self.passed_over: list[str] = []
        self.damaged_at = self._scan(path)
        self._db.executescript(_JOIN_BY_BASE)
        self.count, self.with_text = self._db.execute(f"SELECT count(*), count(text_at) {_SAMPLES}").fetchone()

    def close(self) -> None:
        self._db.close()

    def samples(self) -> Iterator[tuple[Any, ...]]:
        """The stem, then the offset and size of image, text and JSON."""
        return (row[:7] for row in self._db.execute(f"SELECT * {_SAMPLES} ORDER BY rowid"))

    def read(self, offset: int | None, size: int | None, limit: int) -> bytes | None:
        if offset is None:
            return None
        self._file.seek(offset)
        return self._file.read(min(size or 0, limit))

    def _scan(self, path: Path) -> int | None:
        length = self._file.seek(0, 2)
        self._file.seek(0)
        try:
            tar = tarfile.TarFile(fileobj=self._file, ignore_zeros=True)  # Tars joined with cat have zeros in between.
        except tarfile.TarError as error:
            raise PairsiftError(f"{path} is not a tar file: {error}.") from error
        # tarfile passes over a cut or a damaged header in silence. Between members and at the end belong only zeros.
        whole_to, damaged_at, member = 0, None, None
        with suppress(tarfile.TarError):
            while (member := tar.next()) is not None and member.offset_data + member.size <= length:
                vars(tar)["members"].clear()  # tarfile would keep every header.
                if damaged_at is None and not self._zeros(whole_to, member.offset):
                    damaged_at = whole_to
                whole_to = tar.offset
                self._add(member)
        if damaged_at is None and not (length - whole_to >= tarfile.BLOCKSIZE and self._zeros(whole_to, length)):
            damaged_at = whole_to
        if whole_to == 0 and damaged_at is not None and member is None:
            raise PairsiftError(f"{path} is not a tar file.")
        return damaged_at

    def _zeros(self, start: int, end: int) -> bool:
        return not any((self.read(at, end - at, MIB) or b"").strip(b"\0") for at in range(start, end, MIB))

    def _add(self, member: tarfile.TarInfo) -> None:
        name, place = printable(member.name), (member.offset_data, member.size)
        if member.islnk():  # How tar stores a file that it has seen before.
            place = self._db.execute(
                "SELECT at, size FROM member WHERE name = ?", (printable(member.linkname),)
            ).fetchone()
        if not (place and (member.isreg() or member.islnk())):
            return
        self._db.execute("INSERT OR REPLACE INTO member VALUES (?, ?, ?)", (name, *place))
        if found := classify(name.removeprefix("./")):
            self._join(*found, place, name.rpartition(".")[2])
        elif may_hold_texts(name) and len(self.passed_over) < 5:
            self.passed_over.append(name)

    def _join(self, stem: str, part: Part, place: tuple[int, int], suffix: str) -> None:
        """Joins the latest sample of this name, unless it has that part already: then the key has come again."""
        latest = f"SELECT rowid, {part}_at FROM sample WHERE stem = ? ORDER BY rowid DESC LIMIT 1"
        row, taken = self._db.execute(latest, (stem,)).fetchone() or (None, True)
        if taken is not None:
            folder, slash, name = stem.rpartition("/")
            base = folder + slash + name.partition(".")[0]
            row = self._db.execute("INSERT INTO sample (stem, base) VALUES (?, ?)", (stem, base)).lastrowid
        update = f"UPDATE sample SET {part}_at = ?, {part}_size = ?"
        self._db.execute(f"{update} WHERE rowid = ?", (*place, row))
        if part is Part.IMAGE:
            self._db.execute("UPDATE sample SET suffix = ? WHERE rowid = ?", (suffix, row))
        else:  # 1.txt is for 1.jpg and 1.png alike.
            other = "suffix != (SELECT suffix FROM sample WHERE rowid = ?)"
            self._db.execute(
                f"{update} WHERE rowid = ? - 1 AND stem = ? AND {part}_at IS NULL AND {other}", (*place, row, stem, row)
            )
