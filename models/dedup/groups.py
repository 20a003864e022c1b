"""Sorts image files into groups of copies, each led by its best file.

Take the files from the best to the worst. A file that is a copy of a better leader follows it, and any other leads a
group of its own. So the leaders depend on the set alone, and in a chain A~B~C C stays unless it is a copy of A.
A change places anew only the files that it bears on, which gives the same leaders.
"""

import struct
from collections.abc import Iterable

from pairsift.models.dedup.database import Database, code_of, radius_for
from pairsift.models.dedup.match import is_same_picture
from pairsift.models.dedup.merit import Merit
from pairsift.schemas.records import Vectors

SIZE = struct.Struct(">QH")  # A stored value starts with the file's size and the length of its embedding.
LARGEST = 2**63


class Groups:
    def __init__(self, db: Database, min_cosine: float) -> None:
        self._db, self._min_cosine, self._radius = db, min_cosine, radius_for(min_cosine)

    def store_vectors(self, changes: Iterable[tuple[str, Vectors | None]]) -> None:
        """Keeps or forgets the image's part of each id's vectors."""
        latest = dict(changes)
        self._db.run_many("DELETE FROM vectors WHERE id = ?", ((id_,) for id_ in latest))
        rows = ((id_, SIZE.pack(v.file_size, len(v.image)) + v.image + v.thumbnail) for id_, v in latest.items() if v)
        self._db.run_many("INSERT INTO vectors VALUES (?, ?)", rows)

    def rank(self, sha: str) -> None:
        """Ranks a file by the merit of its best pair, then by its pixels, then by its bytes. A lower rank is better."""
        [(merit, area)] = self._db.run("SELECT merit, area FROM pairs WHERE sha = ? ORDER BY merit LIMIT 1", sha)
        size = vectors.file_size if (vectors := self._vectors(sha)) else -1
        rank = struct.pack(">BQQ", merit, LARGEST - area, LARGEST - size) + bytes.fromhex(sha)
        self._db.run(
            "INSERT INTO files VALUES (?, ?, NULL, NULL, 1) ON CONFLICT (sha) "
            "DO UPDATE SET rank = excluded.rank, due = 1 WHERE files.rank <> excluded.rank",
            *(sha, rank),
        )

    def place_next(self) -> tuple[str, str] | None:
        """Places the best file that is due, and returns it with its leader. All better files are in their places."""
        if not (rows := self._db.run("SELECT sha, rank, leader FROM files WHERE due = 1 ORDER BY rank LIMIT 1")):
            return None
        [(sha, rank, old_leader)] = rows
        leader, code = sha, None
        if rank[0] < Merit.DROPPED and (vectors := self._vectors(sha)):
            code = code_of(vectors.image)
            for other_rank, other in self._leaders_like(sha, vectors, code):
                if other_rank < rank:
                    leader, code = other, None
                    break
                self._db.run("UPDATE files SET due = 1 WHERE sha = ?", other)
        if old_leader == sha:
            self._db.run("UPDATE files SET due = 1 WHERE leader = ? AND leader <> sha", sha)
            if not code:
                self._db.remove(sha)
        if code:
            self._db.add(sha, code)
        self._db.run("UPDATE files SET leader = ?, outcome = NULL, due = 0 WHERE sha = ?", leader, sha)
        return sha, leader

    def _leaders_like(self, sha: str, vectors: Vectors, code: bytes) -> list[tuple[bytes, str]]:
        """Returns the ranks and hashes of the other leaders that are the same picture, the best first."""
        near = ((other, self._vectors(other)) for other in self._db.nearest(code, self._radius) if other != sha)
        same = (other for other, theirs in near if theirs and is_same_picture(vectors, theirs, self._min_cosine))
        return sorted(self._db.run("SELECT rank, sha FROM files WHERE sha = ?", other)[0] for other in same)

    def _vectors(self, sha: str) -> Vectors | None:
        query = "SELECT value FROM pairs JOIN vectors USING (id) WHERE sha = ? ORDER BY merit, score DESC, id LIMIT 1"
        for (value,) in self._db.run(query, sha):
            file_size, length = SIZE.unpack_from(value)
            end = SIZE.size + length
            return Vectors("", value[SIZE.size : end], b"", value[end:], file_size)
        return None
