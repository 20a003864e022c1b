"""Works out which mark each pair should have, and reports those whose verdict has another.

It remembers no decision, only the latest verdicts. So a move that was lost, repeated or overtaken does no harm: the
verdict that results comes back here, and is compared again.
"""

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from pairsift.models.dedup.database import Database
from pairsift.models.dedup.groups import Groups
from pairsift.models.dedup.match import min_cosine_for
from pairsift.models.dedup.merit import MOVABLE, Merit, merit_of
from pairsift.models.signals.repeated_image import MANY, MIN_FITTING
from pairsift.schemas.policy.file import shipped_for
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Mark, Reason, Route, Vectors, Verdict

STEP = 2_000  # The most pairs or files in one step.
SAMPLED = 4 * MANY  # So many of a group's pairs show whether it is a repeated image.
SEARCHED = 1_000  # A file's different captions are looked for among so many of its best pairs.
NO_MARK, REPEATED = "", "repeated"  # Any other stored mark is the id of the pair that is kept instead.


class Due(IntEnum):
    """What is next for a pair."""

    NOTHING = 0
    RANK = 1
    COMPARE = 2
    ANSWER = 3  # Its move has been handed out.


class Move(NamedTuple):
    """A pair that should get `mark`, with what it takes to find the pair's record."""

    id: str
    revision: int
    route: Route
    arrived_at: int
    routed_at: int
    mark: Mark


class Outcome(NamedTuple):
    """The ids that a group keeps, and the mark of its other pairs, which is None while they are to be left alone."""

    kept: tuple[str, ...]
    others: str | None


class CopyFinder:
    """Call each method in a transaction of the database."""

    def __init__(self, db: Database, policy: Policy) -> None:
        assert policy.dedup
        self._db, self._fingerprint, self._max_captions = db, policy.fingerprint, policy.dedup.max_captions
        self._groups = Groups(db, policy.dedup.min_cosine or min_cosine_for(policy.fingerprint))
        self._shipped = shipped_for(policy.fingerprint)

    def see_verdicts(self, verdicts: Iterable[tuple[Verdict, int]]) -> None:
        """Takes each id's latest verdict, with the time at which it was written."""
        rows, unread = [], []
        for v, routed_at in {v.id: (v, routed_at) for v, routed_at in verdicts}.values():
            if not (m := v.measurements):
                unread.append(v.id)
                continue
            merit = merit_of(v, self._fingerprint)
            fits = m.score >= self._shipped.policy.band_for(m.lang).low if self._shipped else merit is Merit.ACCEPTED
            # A true caption in a language that the model cannot read scores low too, so it tells nothing.
            is_unusable = m.text_flag or Reason.UNREADABLE_LANGUAGE in v.failed or merit is Merit.ABSENT
            text = None if is_unusable else _text_key(v.own_text)
            pair = v.id, m.image.sha256, m.image.width * m.image.height, int(merit), m.score, text, int(fits)
            rows.append((*pair, v.revision, v.route.value, v.arrived_at, routed_at, _stored(v.mark)))
        self._db.run_many(
            f"""INSERT INTO pairs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, {Due.RANK})
            ON CONFLICT (id) DO UPDATE SET
                merit = excluded.merit, score = excluded.score, text = excluded.text, fits = excluded.fits,
                routed_at = CASE pairs.revision WHEN excluded.revision THEN pairs.routed_at ELSE excluded.routed_at END,
                revision = excluded.revision, route = excluded.route, mark = excluded.mark, due = excluded.due""",
            rows,
        )
        self.give_up(unread)

    def see_vectors(self, changes: list[tuple[str, Vectors | None]]) -> None:
        own = [(id_, v if v and v.fingerprint == self._fingerprint else None) for id_, v in changes]
        self._groups.store_vectors(own)
        self._db.run_many(f"UPDATE pairs SET due = {Due.RANK} WHERE id = ?", ((id_,) for id_, _ in own))

    def give_up(self, ids: Iterable[str]) -> None:
        """Leaves out pairs that cannot be brought back, so that other copies take their places."""
        self._db.run_many(f"UPDATE pairs SET merit = {Merit.ABSENT}, due = {Due.RANK} WHERE id = ?", zip(ids))

    def ask_again(self) -> None:
        """Has the moves that are still unanswered handed out once more."""
        self._db.run(f"UPDATE pairs SET due = {Due.COMPARE} WHERE due > 0 AND due = {Due.ANSWER}")

    def regroup(self) -> bool:
        """Does a step towards the groups that the latest verdicts call for. Returns False if none was left to do."""
        if pairs := self._db.run(f"SELECT id, sha FROM pairs WHERE due > 0 AND due = {Due.RANK} LIMIT {STEP}"):
            for sha in {sha for _, sha in pairs}:
                self._groups.rank(sha)
            self._db.run_many(
                f"UPDATE pairs SET due = {Due.COMPARE}, leader = (SELECT leader FROM files WHERE sha = ?) WHERE id = ?",
                ((sha, id_) for id_, sha in pairs),
            )
            return True
        for count in range(STEP):
            if not (placed := self._groups.place_next()):
                return count > 0
            self._db.run(f"UPDATE pairs SET leader = ?, due = {Due.COMPARE} WHERE sha = ?", *reversed(placed))
        return True

    def moves(self) -> list[Move] | None:
        """Hands out some moves, once `regroup` is done. Returns None if no pair was left to compare."""
        columns = "id, leader, merit, mark, revision, route, arrived_at, routed_at"
        rows = self._db.run(f"SELECT {columns} FROM pairs WHERE due > 0 AND due = {Due.COMPARE} LIMIT {5 * STEP}")
        outcomes = {leader: self._updated_outcome(leader) for leader in {row[1] for row in rows}}
        moves, done = [], []
        for id_, leader, merit, mark, revision, route, arrived_at, routed_at in rows:
            wanted = NO_MARK if id_ in outcomes[leader].kept else outcomes[leader].others
            if must_move := merit in MOVABLE and wanted is not None and wanted != mark:
                moves.append(Move(id_, revision, Route(route), arrived_at, routed_at, _mark(str(wanted))))
            done.append((int(Due.ANSWER if must_move else Due.NOTHING), id_))
        self._db.run_many("UPDATE pairs SET due = ? WHERE id = ?", done)
        return moves if rows else None

    def _updated_outcome(self, leader: str) -> Outcome:
        """Returns a group's outcome. If that has changed, the pairs that the change bears on are compared again."""
        outcome = self._outcome(leader)
        [(before,)] = self._db.run("SELECT outcome FROM files WHERE sha = ?", leader)
        if before != (now := " ".join([str(outcome.others), *outcome.kept])):
            self._db.run("UPDATE files SET outcome = ? WHERE sha = ?", now, leader)
            others, *kept = (before or "").split(" ")
            again = f"UPDATE pairs SET due = {Due.COMPARE} WHERE due <> {Due.COMPARE} AND "
            if others == str(outcome.others):
                self._db.run_many(again + "id = ?", zip({*kept} ^ {*outcome.kept}))
            else:
                self._db.run(again + "leader = ?", leader)
        return outcome

    def _outcome(self, leader: str) -> Outcome:
        if self._is_repeated(leader):
            return Outcome((), REPEATED)
        best = self._db.run(
            f"SELECT id, merit, text, mark FROM pairs WHERE sha = ? AND merit < {Merit.DROPPED} "
            f"ORDER BY merit, score DESC, id LIMIT {SEARCHED}",
            leader,
        )
        if not best:
            return Outcome((), None)
        # Equal texts score alike but for rounding, which differs between batches. So the id chooses among them.
        by_text = dict[int | None, tuple[str, str]]()
        for id_, merit, text, mark in best:
            if merit == best[0][1]:
                by_text[text] = min(by_text.get(text, (id_, mark)), (id_, mark))
        kept = list(by_text.values())[: self._max_captions if best[0][1] == Merit.ACCEPTED else 1]
        first, its_mark = kept[0]
        # No copy is dropped for a pair that is itself still dropped, since its record may turn out to have expired.
        return Outcome(tuple(id_ for id_, _ in kept), first if its_mark == NO_MARK else None)

    def _is_repeated(self, leader: str) -> bool:
        """Applies calibration's test, which sees only the frequent pictures: many texts, of which few fit."""
        rows = self._db.run(f"SELECT text, fits FROM pairs WHERE leader = ? ORDER BY id LIMIT {SAMPLED}", leader)
        fits = {text: fit for text, fit in rows if text is not None}
        return len(fits) >= MANY and sum(fits.values()) < MIN_FITTING * len(fits)


def _text_key(text: str) -> int:
    """Texts that differ only in spacing or case have one key."""
    return int.from_bytes(hashlib.sha256("".join(text.casefold().split()).encode()).digest()[:7])


def _stored(mark: Mark) -> str:
    return REPEATED if mark.repeated else mark.duplicate_of or NO_MARK


def _mark(stored: str) -> Mark:
    return Mark(repeated=True) if stored == REPEATED else Mark(stored or None)
