"""Checks that every pair is in exactly one output topic, or still waits. It may run while the workers do."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum

from confluent_kafka import Message

from pairsift.schemas.records import Route
from pairsift.schemas.wire.codec import id_of, raw_ids_of, raw_pair
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader, key_of, offset_of
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.ops.references import renamings
from pairsift.streams.state.cache import decode_state
from pairsift.streams.state.outputs import decode_routed, has_expired

EXAMPLES = 10
MAX_PASSES = 10
REPORT_EVERY = 1000

OnProgress = Callable[[int, int], None]

_TABLES = """
    CREATE TABLE arrived (id TEXT PRIMARY KEY, waiting, in_raw, has_image) WITHOUT ROWID;
    CREATE TABLE state (id TEXT, part, route, revision, PRIMARY KEY (id, part)) WITHOUT ROWID;
    CREATE TABLE outputs (id TEXT, part, route, revision, PRIMARY KEY (id, part, route)) WITHOUT ROWID;
    CREATE TABLE trimmed (part, route);
    CREATE TABLE arrivals (id TEXT, waiting, in_raw, has_image);
    CREATE TABLE renamed (raw_id TEXT, id TEXT, PRIMARY KEY (raw_id, id)) WITHOUT ROWID;
    CREATE TABLE new_state AS SELECT * FROM state;
    CREATE TABLE new_outputs AS SELECT * FROM outputs;
"""
# Records are collected as they come, and then merged in the order of their ids, which spares the disk random writes.
_MERGE = """
    REPLACE INTO state SELECT * FROM new_state ORDER BY id, rowid;
    REPLACE INTO outputs SELECT * FROM new_outputs ORDER BY id, rowid;
    DELETE FROM state WHERE revision IS NULL;
    DELETE FROM outputs WHERE revision IS NULL;
    DELETE FROM new_state;
    DELETE FROM new_outputs;
"""
_ARRIVE = """
    INSERT INTO arrived SELECT ifnull(renamed.id, arrivals.id) AS own, max(waiting), max(in_raw),
        max(has_image OR renamed.id IS NOT NULL)
    FROM arrivals LEFT JOIN renamed ON in_raw AND raw_id = arrivals.id AND raw_id NOT IN (SELECT id FROM state)
    GROUP BY own
"""
_RENAME = "INSERT OR IGNORE INTO renamed VALUES (?, ?)"
_UNTRACED = "NOT (waiting OR has_image) AND id NOT IN (SELECT id FROM state)"
_WITHOUT_OUTPUT = "FROM state WHERE NOT EXISTS (SELECT 1 FROM outputs WHERE outputs.id = state.id)"
_TRIMMED = "(part, route) IN trimmed"


class Anomaly(StrEnum):
    LOST = "that workers have passed, but that have no verdict"
    NO_OUTPUT = "in no place, though they have a verdict"
    TWO_OUTPUTS = "in more than one place"
    WRONG_OUTPUT = "in a place that their verdict does not name"


# Each query gives the suspect ids, and what was seen of each.
_QUERIES = {
    Anomaly.LOST: "SELECT id, '' FROM arrived WHERE NOT waiting AND id NOT IN (SELECT id FROM state)",
    Anomaly.NO_OUTPUT: f"SELECT id, revision {_WITHOUT_OUTPUT} AND NOT {_TRIMMED}",
    Anomaly.TWO_OUTPUTS: "SELECT id, group_concat(route || revision) FROM outputs GROUP BY id HAVING count(*) > 1",
    Anomaly.WRONG_OUTPUT: """
        SELECT id, outputs.revision || '/' || ifnull(state.revision, '') FROM outputs LEFT JOIN state USING (id, part)
        WHERE (state.route, state.revision) IS NOT (outputs.route, outputs.revision)
        AND (SELECT count(*) FROM outputs AS other WHERE other.id = outputs.id) = 1
    """,
}


@dataclass(slots=True)
class Audit:
    raw_records: int = 0
    raw_ids: int = 0
    raw_trimmed: bool = False
    untraced: int = 0  # References whose ids retention has removed from `scored`.
    waiting: int = 0  # Ids with no verdict yet.
    backlog: int = 0  # Records that workers have yet to handle, of known ids too.
    routes: Counter[Route] = field(default_factory=Counter)
    expired: int = 0
    anomalies: Counter[Anomaly] = field(default_factory=Counter)
    examples: dict[Anomaly, list[str]] = field(default_factory=dict)


def audit(topic_set: TopicSet, on_progress: OnProgress = lambda *_: None) -> Audit:
    with Reader(topic_set.cluster) as reader, closing(sqlite3.connect("")) as db:  # Spills to disk.
        db.executescript(_TABLES)
        return _Auditor(topic_set, reader, db, on_progress).run()


class _Auditor:
    def __init__(self, topic_set: TopicSet, reader: Reader, db: sqlite3.Connection, on_progress: OnProgress) -> None:
        self._topic_set, self._reader, self._db, self._on_progress = topic_set, reader, db, on_progress
        topics = (Topic.RAW, Topic.STATE, *OUTPUT_TOPICS.values())
        self._done, self._total = 0, sum(sum(reader.ends(topic)) for topic in topics)  # Markers count too.
        self._next: dict[tuple[Topic, int], int] = {}
        self._result = Audit()

    def run(self) -> Audit:
        self._read_arrivals()
        self._read_outputs()
        self._identify_arrivals()
        # A move that one pass catches halfway has ended by the next. Only what two passes both see is an anomaly.
        self._find_suspects(0)
        self._db.execute("CREATE TABLE real (kind, id)")
        for number in range(1, MAX_PASSES):
            before, now = f"suspects{number - 1}", f"suspects{number}"
            if not self._count(f"FROM {before}"):
                break
            self._read_outputs()
            self._find_suspects(number)
            self._db.executescript(
                f"""
                INSERT INTO real SELECT kind, id FROM (SELECT * FROM {now} INTERSECT SELECT * FROM {before});
                DELETE FROM {now} WHERE id NOT IN (SELECT id FROM {before}) OR id IN (SELECT id FROM real);
                """
            )
        self._on_progress(self._done, self._done)
        return self._summary()

    def _read_arrivals(self) -> None:
        """Reads `raw` before `scored`, so that a pair which moves on meanwhile is still seen."""
        scored, routed = (Group(self._topic_set.cluster, role).positions() for role in (Role.SCORE, Role.ROUTE))
        insert = "INSERT INTO arrivals (id, waiting, in_raw, has_image) VALUES (?, ?, ?, ?)"
        for partition in self._reader.partitions(Topic.RAW):
            self._result.raw_trimmed |= self._reader.bounds(Topic.RAW, partition)[0] > 0
            for record in self._read_new(Topic.RAW, partition):
                pair, waiting = raw_pair(record.value()), offset_of(record) >= scored.get(partition, 0)
                self._db.execute(insert, (id_of(pair), waiting, True, bool(pair.image)))
                self._result.raw_records += 1
                self._result.backlog += waiting
        for partition in range(self._topic_set.partitions):
            self._next[Topic.SCORED, partition] = routed.get(partition, 0)
            for record in self._read_new(Topic.SCORED, partition):
                self._db.execute(insert, (key_of(record), True, False, False))
                self._result.backlog += 1

    def _identify_arrivals(self) -> None:
        """Finds the final id of each image reference, which depends on the image's bytes.

        The pair's record in an output topic tells that id. For a duplicate, only `scored` does.
        """
        db, partitions = self._db, range(self._topic_set.partitions)
        if self._count(f"FROM arrivals WHERE {_UNTRACED} AND id NOT IN (SELECT raw_id FROM renamed)"):
            for partition in partitions:
                db.executemany(_RENAME, renamings(self._reader, partition, self._next[Topic.SCORED, partition]))
        db.execute(_ARRIVE)
        self._result.raw_ids = self._count("FROM arrived WHERE in_raw")
        if any(self._reader.bounds(Topic.SCORED, partition)[0] > 0 for partition in partitions):
            self._result.untraced = db.execute(f"DELETE FROM arrived WHERE {_UNTRACED}").rowcount

    def _read_outputs(self) -> None:
        db = self._db
        for part in range(self._topic_set.partitions):
            for record in self._read_new(Topic.STATE, part):
                verdict = None if record.value() is None else decode_state(record.value(), part)
                state = (verdict.route, verdict.revision) if verdict else (None, None)
                db.execute("INSERT INTO new_state VALUES (?, ?, ?, ?)", (key_of(record), part, *state))
            for route, topic in OUTPUT_TOPICS.items():
                for record in self._read_new(topic, part):
                    id_, routed = key_of(record), None if record.value() is None else decode_routed(record)
                    revision = routed and routed.verdict.revision
                    db.execute("INSERT INTO new_outputs VALUES (?, ?, ?, ?)", (id_, part, route, revision))
                    if routed and not routed.pair.image:
                        db.executemany(_RENAME, ((raw_id, id_) for raw_id in raw_ids_of(routed.pair) - {id_}))
                if has_expired(self._reader, route, part):
                    db.execute("INSERT INTO trimmed VALUES (?, ?)", (part, route))
        db.executescript(_MERGE)

    def _find_suspects(self, number: int) -> None:
        db = self._db
        db.execute(f"CREATE TABLE suspects{number} (kind, id, seen)")
        for kind, query in _QUERIES.items():
            db.execute(f"INSERT INTO suspects{number} SELECT ?, * FROM ({query})", (kind,))

    def _summary(self) -> Audit:
        result, db = self._result, self._db
        result.waiting = self._count("FROM arrived WHERE waiting AND id NOT IN (SELECT id FROM state)")
        result.expired = self._count(f"{_WITHOUT_OUTPUT} AND {_TRIMMED}")
        result.routes.update({Route(r): n for r, n in db.execute("SELECT route, count(*) FROM state GROUP BY 1")})
        for kind, count in db.execute("SELECT kind, count(*) FROM real GROUP BY 1").fetchall():
            result.anomalies[Anomaly(kind)] = count
            examples = db.execute("SELECT id FROM real WHERE kind = ? ORDER BY id LIMIT ?", (kind, EXAMPLES))
            result.examples[Anomaly(kind)] = [id_ for (id_,) in examples]
        return result

    def _read_new(self, topic: Topic, partition: int) -> Iterator[Message]:
        for record in self._reader.read(topic, partition, self._next.get((topic, partition), 0)):
            self._next[topic, partition] = offset_of(record) + 1
            self._done += 1
            if self._done % REPORT_EVERY == 0:
                self._on_progress(self._done, max(self._done + 1, self._total))  # Equal would mean finished.
            yield record

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"SELECT count(*) {rows}").fetchone()[0])
