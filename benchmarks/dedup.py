"""Dedup's speed, memory, disk and recall with many pictures: python -m benchmarks.dedup [PICTURES] [--pgvector]

The database is first filled with made-up embeddings, which lie in clusters as real ones do. Then new pairs go through
a router on a real broker, and the time is that of dedup reading them, placing them and proposing its moves.
"""

import argparse
import hashlib
import random
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.flickr import DATA
from pairsift.models.dedup.database import code_of, planes, radius_for
from pairsift.models.dedup.embedded import EmbeddedDatabase
from pairsift.models.dedup.groups import SIZE
from pairsift.models.dedup.match import MIN_COSINE
from pairsift.models.dedup.postgres import PostgresDatabase
from pairsift.models.image.decode import decode
from pairsift.models.image.thumbnail import thumbnail_of
from pairsift.models.signals.vectors import STORED, pack
from pairsift.schemas.chunks import chunked
from pairsift.schemas.records import Signals
from pairsift.streams.dedup.follower import Follower
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from tests.copies import EDITS, deduping
from tests.postgres import running_postgres
from tests.support import PHOTO, apply, proposal, propose, route

WIDTH, CLUSTERS, CHUNK, PHOTOS, QUERIES = 768, 2000, 10_000, 200, 1000
COPIES, LOOK_ALIKES = 0.1, 0.2  # Shares of the new pairs. A look-alike is close in its embedding alone.
RANDOM = np.random.default_rng(0)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def directions(count):
    return unit(RANDOM.random((count, WIDTH), np.float32) - 0.5)


CENTRES = 0.71 * directions(1) + 0.5 * directions(CLUSTERS)


def embeddings(count):
    """Two have a cosine of about 0.5, or 0.75 if they are of one cluster."""
    return unit(CENTRES[RANDOM.integers(CLUSTERS, size=count)] + 0.5 * directions(count))


def near(rows, cosines):
    away = directions(len(rows))
    away = unit(away - (away * rows).sum(1, keepdims=True) * rows)
    return cosines[:, None] * rows + np.sqrt(1 - cosines**2)[:, None] * away


def sha(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


def fill(db, count, thumbnails):
    """Writes the rows that `count` different pictures would leave. Returns the embeddings of the first CHUNK."""
    first = None
    for start in range(0, count, CHUNK):
        rows = embeddings(min(CHUNK, count - start))
        first = rows if first is None else first
        stored = sorted((sha(n), n, row.tobytes()) for n, row in enumerate(rows.astype(STORED), start))
        with db.transaction():
            values = ((s[:32], SIZE.pack(0, len(row)) + row + thumbnails[n % PHOTOS]) for s, n, row in stored)
            db.run_many("INSERT INTO vectors VALUES (?, ?)", values)
            files = ((s, bytes(17) + bytes.fromhex(s), s, f"{s[:32]} {s[:32]}") for s, _, _ in stored)
            db.run_many("INSERT INTO files VALUES (?, ?, ?, ?, 0)", files)
            pair = "INSERT INTO pairs VALUES (?, ?, 307200, 0, 0.3, ?, 1, 1, 'accept', 0, 0, '', ?, 0)"
            db.run_many(pair, ((s[:32], s, n, s) for s, n, _ in stored))
            codes = zip(
                map(sha, range(start, count)), map(bytes, np.packbits(rows @ planes(WIDTH).T > 0, 1)), strict=False
            )
            if isinstance(db, EmbeddedDatabase):  # It builds its graph from these when it is next opened.
                db.run_many("INSERT INTO codes (sha, code) VALUES (?, ?)", codes)
            else:
                for code in codes:
                    db.add(*code)
    return first


def new_pairs(count, known, thumbnails, edited):
    copies, close = round(COPIES * count), round((COPIES + LOOK_ALIKES) * count)
    rows = np.vstack([near(known[:close], RANDOM.uniform(0.88, 0.99, close)), embeddings(count - close)])
    for n in RANDOM.permutation(count):
        made = proposal(f"pair {n}", image=RANDOM.bytes(20_000), signals=Signals(embedded=True))
        thumbnail = edited[n % PHOTOS] if n < copies else thumbnails[(n + 1) % PHOTOS]
        vectors = pack(made.measurements.fingerprint, rows[n], rows[n], thumbnail)
        facts = replace(PHOTO, sha256=made.pair.bytes_sha256)
        yield replace(made, measurements=replace(made.measurements, image=facts, vectors=vectors))


def print_recall(db, known):
    """A query's exact nearest neighbour is the picture that it was made from, since no other comes close."""
    for cosine in (0.85, 0.9, 0.95):
        queries = near(known[:QUERIES], np.full(QUERIES, cosine)).astype(STORED)
        found = (sha(n) in db.nearest(code_of(row.tobytes()), radius_for(MIN_COSINE)) for n, row in enumerate(queries))
        print(f"recall at a cosine of {cosine}: {sum(found) / QUERIES:.1%}", flush=True)


def cpu_s():
    """Of this process, and of a database server that it has started."""
    servers = [child for child in psutil.Process().children(recursive=True) if child.name() == "postgres"]
    return time.process_time() + sum(sum(server.cpu_times()[:2]) for server in servers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=int, nargs="?", default=100_000)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--pgvector", action="store_true")
    args, rng = parser.parse_args(), random.Random(0)
    photos = [decode(path.read_bytes())[0] for path in sorted((DATA / "flickr8k").rglob("*.jpg"))[:PHOTOS]]
    thumbnails = list(map(thumbnail_of, photos))
    edited = [thumbnail_of(decode(EDITS[n % len(EDITS)](photo, rng))[0]) for n, photo in enumerate(photos)]
    with ExitStack() as stack:
        folder, file = Path(stack.enter_context(tempfile.TemporaryDirectory())), deduping(more="min_cosine = 0.85")
        url = stack.enter_context(running_postgres("-c", "shared_buffers=1GB")) if args.pgvector else None
        opened = partial(PostgresDatabase, url, "", "") if url else partial(EmbeddedDatabase, folder)
        with closing(opened()) as db:
            known = fill(db, args.pictures, thumbnails)
        started = cpu_s()
        opened().close()
        print(f"{args.pictures:,} pictures: opened without a saved graph in {cpu_s() - started:.0f} s of CPU time")
        db = stack.enter_context(closing(opened()))
        if url:
            print(f"disk: {db.run('SELECT pg_database_size(current_database())')[0][0] / 1e6:,.0f} MB")
        else:
            print(f"memory for the graph: {db._graph.memory_usage / 1e6:,.0f} MB")
        for path in folder.glob("dedup.*"):
            print(f"disk: {path.stat().st_size / 1e6:,.0f} MB in {path.suffix}")
        print_recall(db, known)

        broker = stack.enter_context(embedded_broker(folder / "kafka", settings=NO_FLUSH))
        pairs = list(new_pairs(args.pairs, known, thumbnails, edited))
        apply(topic_set := ensure_topics(broker.cluster("bench."), 4), file)
        for chunk in chunked(pairs, 500):
            propose(topic_set, chunk)
        route(topic_set, folder / "router", None)
        follower = Follower(topic_set, stack.enter_context(Reader(topic_set.cluster)), db, file.policy)
        cpu, wall = cpu_s(), time.monotonic()
        moves = follower.catch_up()
        cpu, wall = cpu_s() - cpu, time.monotonic() - wall
        print(f"{moves:,} of {round(COPIES * args.pairs):,} copies found among {args.pairs:,} new pairs")
        print(f"{args.pairs / cpu:,.0f} pairs a second of CPU time, and {args.pairs / wall:,.0f} of wall time")


if __name__ == "__main__":
    main()
