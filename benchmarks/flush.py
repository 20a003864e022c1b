"""What it costs that the embedded broker flushes each batch to disk before it acknowledges it.

python -m benchmarks.flush [FOLDER]     # on the disk to be measured; by default the temporary one
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cheap import NAME, CheapScorer, band
from benchmarks.live import pipeline
from benchmarks.overhead import real_pairs
from pairsift.models.measure import Measurer
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.embedded.broker import NO_FLUSH, Broker, embedded_broker
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.ops.submit import submit

ROUNDS, SUBMITTED, AWAITED, SIFTED = 5, 10_000, 300, 3_000


def fsync_ms(folder: Path) -> float:
    """Of appending one photo to a file."""
    times = []
    with (folder / "probe").open("wb", buffering=0) as file:
        for _ in range(100):
            file.write(os.urandom(30_000))
            start = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def submitting(broker: Broker, pairs: list[Pair]) -> float:
    cluster = ensure_topics(broker.cluster(f"b{uuid.uuid4().hex[:8]}.")).cluster
    start = time.perf_counter()
    submit(cluster, pairs[:SUBMITTED])
    return SUBMITTED / (time.perf_counter() - start)


def awaiting_each(broker: Broker, pairs: list[Pair]) -> float:
    """A crawler that waits for each pair's acknowledgement before it sends the next."""
    cluster = ensure_topics(broker.cluster(f"b{uuid.uuid4().hex[:8]}.")).cluster
    producer, times = cluster.plain_producer(), []
    for pair in pairs[:AWAITED]:
        start = time.perf_counter()
        producer.produce(cluster.name(Topic.RAW), PAIR.encode(pair))
        producer.flush()
        times.append(time.perf_counter() - start)
    return 1 / statistics.median(times)


def sifting(broker: Broker, pairs: list[Pair]) -> float:
    """A score worker and a router on 12 partitions."""
    with pipeline(broker.address, Measurer(CheapScorer())) as sift:
        return SIFTED / sift(pairs[:SIFTED])


def running(broker: Broker, pairs: list[Pair]) -> float:
    """The whole of `run`, with its start and its export. Its topics have one partition each."""
    with tempfile.TemporaryDirectory() as name:
        for pair in pairs[:SIFTED]:
            Path(name, f"{pair.key}.jpg").write_bytes(pair.image)
        rows = (json.dumps({"image": f"{pair.key}.jpg", "text": pair.text}) for pair in pairs[:SIFTED])
        Path(name, "pairs.jsonl").write_text("\n".join(rows))
        Path(name, "policy.toml").write_text(band(0.2).toml)
        os.sync()
        command = [sys.executable, "-m", "benchmarks.cheap", "run", f"{name}/pairs.jsonl", "--out", f"{name}/out"]
        options = ["--model", NAME, "--policy", f"{name}/policy.toml", "--no-recaption"]
        start = time.perf_counter()
        subprocess.run([*command, *options, "--bootstrap-servers", broker.address], check=True, capture_output=True)
        return SIFTED / (time.perf_counter() - start)


def main() -> None:
    pairs = real_pairs()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None)))
        print(f"One fsync takes {fsync_ms(folder):.2f} ms.")
        flushing = stack.enter_context(embedded_broker(folder / "flushing"))
        caching = stack.enter_context(embedded_broker(folder / "caching", settings=NO_FLUSH))
        for part in (submitting, awaiting_each, sifting, running):
            rounds = []
            for _ in range(ROUNDS):
                flushed = part(flushing, pairs)
                rounds.append((flushed, part(caching, pairs)))
                os.sync()  # Or the next flush would pay for what the other broker has left unwritten.
            with_flush, without = (statistics.median(rates) for rates in zip(*rounds, strict=True))
            shares = sorted(flushed / cached for flushed, cached in rounds)
            print(f"{part.__name__}: {with_flush:.0f} pairs/s, and {without:.0f} with no flush: ", end="")
            print(f"{statistics.median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%})", flush=True)


if __name__ == "__main__":
    main()
