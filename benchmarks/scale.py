"""The time a pair and the peak memory of each command, at 100,000 pairs and at 1,000,000.

    python -m benchmarks.scale [SIZE...]

Images are tiny and measurements made up. Start-up would flatter the larger size, so the time of a run of 1,000 pairs
is taken off both. `export` includes the report. Exit status 1 means that a command grew by over 20% or passed 1.5 GB.
"""

import hashlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from confluent_kafka import TopicPartition

from benchmarks.cheap import NAME, band, caption, picture
from benchmarks.memory import Meter
from schemas.codec import PROPOSAL
from schemas.records import Decoys, ImageFacts, Measurements, Pair, Proposal, pair_id
from streams.admin import Admin
from streams.cluster import Cluster, Role, Topic
from streams.embedded.broker import embedded_broker
from streams.live_policy import LivePolicy
from streams.loop import Output
from streams.reading import Reader
from streams.sending import send
from streams.topics import Layout, ensure_topics

START_UP, SIZES = 1000, (100_000, 1_000_000)
MAX_GROWTH, MAX_BYTES = 0.2, 1.5e9
IMAGES = [picture(seed) for seed in range(1000)]


def proposals(layout: Layout, count: int) -> Iterator[Output]:
    rng = random.Random(0)
    facts = [ImageFacts(hashlib.sha256(image).hexdigest(), "jpg", 500, 375, 800.0, 0.01) for image in IMAGES]
    decoys = [Decoys(rng.random(), tuple(rng.gauss(0.1, 0.04) for _ in range(16)), rng.random()) for _ in IMAGES]
    for number in range(count):
        at, text = number % len(IMAGES), caption(number)
        measured = Measurements(NAME, number % 200 / 500, "en", None, None, text.lower(), facts[at], decoys[at])
        proposal = Proposal(pair_id(IMAGES[at], text), Pair(IMAGES[at], text, str(number)), measured, arrived_at=1)
        yield Output(Topic.SCORED, layout.partition_for(proposal.id), proposal.id, PROPOSAL.encode(proposal))


def pass_as_scored(layout: Layout, count: int) -> None:
    cluster = layout.cluster
    send(cluster, proposals(layout, count))
    with closing(cluster.consumer(Role.SCORE)) as consumer:
        ends = enumerate(Admin(cluster).ends(Topic.RAW))
        consumer.commit(offsets=[TopicPartition(cluster.name(Topic.RAW), *end) for end in ends], asynchronous=False)


def measure(count: int, folder: Path) -> dict[str, tuple[float, int]]:
    """Each command's seconds and bytes."""
    for number, image in enumerate(IMAGES):
        (folder / f"{number}.jpg").write_bytes(image)
    with (folder / "pairs.jsonl").open("w") as file:
        rows = ({"image": f"{n % len(IMAGES)}.jpg", "text": caption(n), "key": str(n)} for n in range(count))
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
    figures = {}

    def run(name: str, *arguments: object) -> str:
        command = [sys.executable, "-m", "cli", *map(str, arguments), "--bootstrap-servers", broker.address]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:  # noqa: SIM117
            with Meter(process.pid) as memory:
                printed = process.communicate()[0]
        assert process.returncode == 0, printed
        figures[name] = time.perf_counter() - start, memory.peak
        print(
            f"{count:>9,} {name:7} {figures[name][0]:6.1f} s {memory.peak / 1e6:5.0f} MB", file=sys.stderr, flush=True
        )
        return printed

    with embedded_broker(folder / "kafka") as broker, Reader(cluster := Cluster(broker.address)) as reader:
        layout = ensure_topics(cluster)
        (live := LivePolicy(cluster, reader)).apply(band(0.2))
        run("submit", "submit", folder / "pairs.jsonl")
        pass_as_scored(layout, count)
        run("router", "worker", "route", "--until-idle", "--metrics-port", 0, "--state-dir", folder / "state")
        run("export", "export", "--out", folder / "out")
        assert json.loads((folder / "out/summary.json").read_text())["routes"]["accept"] == count // 2
        assert f"{count:,}" in run("audit", "audit")
        run("sweep", "sweep")
        live.apply(band(0.24))
        assert f"oved {count // 10:,} of {count:,} pairs" in run("replay", "replay", "--state-dir", folder / "state")
    return figures


def main(sizes: tuple[int, ...] = SIZES) -> bool:
    measured = {}
    for count in (START_UP, *sizes):
        with tempfile.TemporaryDirectory() as name:
            measured[count] = measure(count, Path(name))
    holds = True
    for name, (start_up, _) in measured[START_UP].items():
        times = [(measured[count][name][0] - start_up) / (count - START_UP) for count in sizes]
        growth, peak = times[-1] / times[0] - 1, max(measured[count][name][1] for count in sizes)
        holds &= growth <= MAX_GROWTH and peak < MAX_BYTES
        print(f"{name:7} {' to '.join(f'{t * 1e6:.0f}' for t in times)} µs a pair ({growth:+.0%}), {peak / 1e6:.0f} MB")
    return holds


if __name__ == "__main__":
    sys.exit(not main(tuple(map(int, sys.argv[1:])) or SIZES))
