"""The time a pair and the peak memory of each command, at 100,000 pairs and at 1,000,000.

    python -m benchmarks.scale [SMALL LARGE]

Images are tiny and measurements made up. Start-up would flatter the larger size, so the time of a run of 1,000 pairs
is taken off both. `export` includes the report. Exit status 1 means that a command grew by over 20% or passed 1.5 GB.
"""

import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from confluent_kafka import TopicPartition

from benchmarks.cheap import NAME, band, caption, picture
from benchmarks.memory import Meter
from pairsift.schemas.records import Decoys, ImageFacts, Measurements, Pair, Proposal, pair_id
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.admin import Admin
from pairsift.streams.kafka.cluster import Cluster, Role, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet, ensure_topics
from pairsift.streams.runtime.loop import Output
from pairsift.streams.state.live_policy import LivePolicy

COMMANDS = ("submit", "router", "export", "audit", "sweep", "replay")
START_UP = 1000
MAX_GROWTH, MAX_BYTES = 0.2, 1.5e9
IMAGES = [picture(seed) for seed in range(1000)]


class Run(NamedTuple):
    seconds: float
    peak: int
    printed: str


def proposals(topic_set: TopicSet, count: int) -> Iterator[Output]:
    rng = random.Random(0)
    facts = [ImageFacts(hashlib.sha256(image).hexdigest(), "jpg", 500, 375, 800.0, 0.01) for image in IMAGES]
    decoys = [Decoys(rng.random(), tuple(rng.gauss(0.1, 0.04) for _ in range(16)), rng.random()) for _ in IMAGES]
    for number in range(count):
        at, text = number % len(IMAGES), caption(number)
        measured = Measurements(NAME, number % 200 / 500, "en", None, None, text.lower(), facts[at], decoys[at])
        proposal = Proposal(pair_id(IMAGES[at], text), Pair(IMAGES[at], text, str(number)), measured, arrived_at=1)
        yield Output(Topic.SCORED, topic_set.partition_for(proposal.id), proposal.id, PROPOSAL.encode(proposal))


def pass_as_scored(topic_set: TopicSet, count: int) -> None:
    cluster = topic_set.cluster
    send(cluster, proposals(topic_set, count))
    with closing(cluster.consumer(Role.SCORE)) as consumer:
        ends = enumerate(Admin(cluster).ends(Topic.RAW))
        consumer.commit(offsets=[TopicPartition(cluster.name(Topic.RAW), *end) for end in ends], asynchronous=False)


class Pipeline:
    def __init__(self, broker: str, count: int, folder: Path) -> None:
        self.count, self._folder = count, Path(tempfile.mkdtemp(dir=folder))
        self._topic_set = ensure_topics(Cluster(broker, f"{self._folder.name}."))
        self._apply(0.2)
        for number, image in enumerate(IMAGES):
            (self._folder / f"{number}.jpg").write_bytes(image)
        with (self._folder / "pairs.jsonl").open("w") as file:
            rows = ({"image": f"{n % len(IMAGES)}.jpg", "text": caption(n), "key": str(n)} for n in range(count))
            file.writelines(f"{json.dumps(row)}\n" for row in rows)

    def step(self, name: str) -> Run:
        """Each of COMMANDS, in their order."""
        count, folder, state = self.count, self._folder, ("--state-dir", self._folder / "state")
        match name:
            case "submit":
                run = self._run("submit", folder / "pairs.jsonl")
            case "router":
                pass_as_scored(self._topic_set, count)
                run = self._run("worker", "route", "--until-idle", "--metrics-port", 0, *state)
            case "export":
                run = self._run("export", "--out", folder / "out")
                assert json.loads((folder / "out/summary.json").read_text())["routes"]["accept"] == count // 2
            case "replay":
                self._apply(0.24)
                run = self._run("replay", *state)
                assert f"oved {count // 10:,} of {count:,} pairs" in run.printed
            case _:
                run = self._run(name)
                assert name != "audit" or f"{count:,}" in run.printed
        print(f"{count:>9,} {name:7} {run.seconds:6.1f} s {run.peak / 1e6:5.0f} MB", file=sys.stderr, flush=True)
        return run

    def _apply(self, low: float) -> None:
        with Reader(self._topic_set.cluster) as reader:
            LivePolicy(self._topic_set.cluster, reader).apply(band(low))

    def _run(self, *arguments: object) -> Run:
        os.sync()  # Or a small run would wait for the disk to take the large one's writes.
        cluster = self._topic_set.cluster
        where = ["--bootstrap-servers", cluster.bootstrap_servers, "--topic-prefix", cluster.prefix]
        command, start = [sys.executable, "-m", "pairsift", *map(str, arguments), *where], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:  # noqa: SIM117
            with Meter(process.pid) as memory:
                printed = process.communicate()[0]
        assert process.returncode == 0, printed
        return Run(time.perf_counter() - start, memory.peak, printed)


def main(small: int = 100_000, large: int = 1_000_000) -> bool:
    holds = True
    with tempfile.TemporaryDirectory() as folder, embedded_broker(Path(folder, "kafka"), settings=NO_FLUSH) as broker:
        # The small size comes before and after the large one, since a machine's speed drifts.
        sizes = (START_UP, small, large, small, START_UP)
        pipelines = [Pipeline(broker.address, count, Path(folder)) for count in sizes]
        for name in COMMANDS:
            runs = [pipeline.step(name) for pipeline in pipelines]
            seconds = {
                size: mean(run.seconds for run, n in zip(runs, sizes, strict=True) if n == size) for size in sizes
            }
            whole = [seconds[size] / size * 1e6 for size in (small, large)]
            net = [(seconds[size] - seconds[START_UP]) / (size - START_UP) * 1e6 for size in (small, large)]
            growth, peak = net[1] / net[0] - 1, max(run.peak for run in runs)
            holds &= growth <= MAX_GROWTH and peak < MAX_BYTES
            print(
                f"{name:7} {whole[0]:.0f} to {whole[1]:.0f} µs a pair; less start-up {net[0]:.0f} to {net[1]:.0f} "
                f"({growth:+.0%}); {peak / 1e6:.0f} MB",
                flush=True,
            )
    return holds


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
