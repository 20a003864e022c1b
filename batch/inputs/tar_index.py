"""Where each sample's parts lie in a tar, in a database that spills to disk."""

import sqlite3
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from batch.inputs.rows import printable
from batch.inputs.samples import Part, classify, may_hold_texts
from batch.inputs.tar_members import Members
from schemas.errors import PairsiftError

SPARSE = -1  # For an offset: the bytes of a file with holes do not lie in one piece.

_SAMPLES = "FROM sample WHERE image_at IS NOT NULL OR text_at IS NOT NULL"
_TABLES = """
    CREATE TABLE member (name PRIMARY KEY, at, size, turn) WITHOUT ROWID;
    CREATE TABLE sample (stem, image_at, image_size, text_at, text_size, json_at, json_size, base, turn, suffix);
    CREATE INDEX by_stem ON sample (stem);
    CREATE INDEX by_base ON sample (base, turn, stem);
"""
# WebDataset's key ends at the first dot, so 1.jpg goes with 1.en.txt, and 1.left.jpg with 1.txt. A key that comes
# again starts a new turn. As one join with OR, this would compare img.1.jpg, img.2.jpg and so on each with each.
_MATCH = """
    SELECT i.rowid AS image, t.rowid AS text, i.image_at, i.image_size, i.json_at, i.json_size
    FROM sample {long} CROSS JOIN sample {short} USING (base, turn)
    WHERE {long}.stem != {long}.base AND {short}.stem = {long}.base
        AND i.image_at IS NOT NULL AND i.text_at IS NULL AND t.text_at IS NOT NULL AND t.image_at IS NULL
"""
_JOIN_BY_BASE = f"""
    CREATE TABLE matched AS {_MATCH.format(long="i", short="t")} UNION ALL {_MATCH.format(long="t", short="i")}
        ORDER BY image, text;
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
        if offset == SPARSE:
            return b""
        self._file.seek(offset)
        return self._file.read(min(size or 0, limit))

    def _scan(self, path: Path) -> int | None:
        members = Members(self._file)
        for member in members:
            self._add(member)
        if members.damaged_at is not None and not members.has_header:
            raise PairsiftError(f"{path} is not a tar file.")
        return members.damaged_at

    def _add(self, member: tarfile.TarInfo) -> None:
        name = printable(member.name)
        place = (SPARSE, min(member.size, sys.maxsize)) if member.issparse() else (member.offset_data, member.size)
        if member.islnk():  # How tar stores a file that it has seen before.
            place = self._db.execute(
                "SELECT at, size FROM member WHERE name = ?", (printable(member.linkname),)
            ).fetchone()
        if not (place and (member.isreg() or member.islnk())):
            return
        turn = None
        if found := classify(name.removeprefix("./")):
            stem, part = found
            folder, slash, file = stem.rpartition("/")
            base = folder + slash + file.partition(".")[0]
            turn = self._turn(base, name)
            self._join(stem, part, place, name.rpartition(".")[2], base, turn)
        elif may_hold_texts(name) and len(self.passed_over) < 5:
            self.passed_over.append(name)
        self._db.execute("INSERT OR REPLACE INTO member VALUES (?, ?, ?, ?)", (name, *place, turn))

    def _turn(self, base: str, name: str) -> int:
        latest, own = self._db.execute(
            "SELECT (SELECT max(turn) FROM sample WHERE base = ?), (SELECT turn FROM member WHERE name = ?)",
            (base, name),
        ).fetchone()
        return 0 if latest is None else int(latest + (own == latest))

    def _join(self, stem: str, part: Part, place: tuple[int, int], suffix: str, base: str, turn: int) -> None:
        """Joins the latest sample of this name, unless it has that part already: then the key has come again."""
        latest = f"SELECT rowid, {part}_at FROM sample WHERE stem = ? ORDER BY rowid DESC LIMIT 1"
        row, taken = self._db.execute(latest, (stem,)).fetchone() or (None, True)
        if taken is not None:
            insert = "INSERT INTO sample (stem, base, turn) VALUES (?, ?, ?)"
            row = self._db.execute(insert, (stem, base, turn)).lastrowid
        update = f"UPDATE sample SET {part}_at = ?, {part}_size = ?"
        self._db.execute(f"{update} WHERE rowid = ?", (*place, row))
        if part is Part.IMAGE:
            self._db.execute("UPDATE sample SET suffix = ? WHERE rowid = ?", (suffix, row))
        else:  # 1.txt is for 1.jpg and 1.png alike.
            other = "suffix != (SELECT suffix FROM sample WHERE rowid = ?)"
            self._db.execute(
                f"{update} WHERE rowid = ? - 1 AND stem = ? AND {part}_at IS NULL AND {other}", (*place, row, stem, row)
            )
