"""The time and memory of an export in which a tenth of the images must be converted, against release 0.1.0.

    git worktree add ../release 515ea59
    python -m benchmarks.export --release ../release

The pairs have real photos and captions, and made-up measurements. Every tenth photo is saved as PNG or WebP. The
commands take turns, and are timed whole. CPU time and memory include the converting processes, but not the broker.
"""

import argparse
import io
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
from PIL import Image

from benchmarks.memory import Meter
from benchmarks.replay import real_pairs
from pairsift.models.image.decode import decode
from pairsift.schemas.records import Decoys, Measurements, Pair, Proposal, id_from
from pairsift.schemas.wire import codec
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.topics import TopicSet, ensure_topics
from pairsift.streams.runtime.loop import Output

PHOTOS, FINGERPRINT = 500, "0" * 16


def with_other_formats(real: list[Pair]) -> Iterator[Pair]:
    for number, pair in enumerate(real):
        if kind := {0: "PNG", 10: "WEBP"}.get(number % 20):
            Image.open(io.BytesIO(pair.image or b"")).save(file := io.BytesIO(), kind)
            pair = replace(pair, image=file.getvalue())
        yield pair


def proposals(topic_set: TopicSet, real: list[Pair], count: int, release: Path) -> Iterator[Output]:
    """They are in the release's schema, which both versions can read."""
    with mock.patch.object(codec, "AVRO_DIR", release / "schemas/avro"):
        released = codec.Codec(Proposal)
    measured = [(pair, decode(pair.image or b"")[1]) for pair in real]
    decoys = Decoys(0.5, tuple(number / 1000 for number in range(16)), 0.5)
    for number, (pair, facts) in zip(range(count), itertools.cycle(measured)):
        pair = replace(pair, text=f"{pair.text} {number}")
        id_ = id_from(facts.sha256, pair.text)
        made = Proposal(id_, pair, Measurements(FINGERPRINT, 0.3, "en", None, None, None, facts, decoys))
        yield Output(Topic.SCORED, topic_set.partition_for(id_), id_, released.encode(made))


def fill(cluster: Cluster, real: list[Pair], count: int, release: Path, folder: Path) -> None:
    send(cluster, proposals(ensure_topics(cluster), real, count, release))
    (policy := folder / "policy.toml").write_text(f'fingerprint = "{FINGERPRINT}"\n[default]\nlow = 0.0\nhigh = 1.0\n')
    flags = ["--policy", policy, "--state-dir", folder / "state", "--bootstrap-servers", cluster.bootstrap_servers]
    route = [sys.executable, "-P", "-m", "cli", "worker", "route", "--until-idle", *map(str, flags)]
    subprocess.run(route, env=os.environ | {"PYTHONPATH": str(release)}, check=True)


def measure(command: list[str], environment: dict[str, str]) -> tuple[float, float, float]:
    """Returns the seconds on the clock, the seconds of CPU time, and the peak memory in MB."""
    start, cpu = time.perf_counter(), {}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process, Meter(process.pid) as meter:
        family = psutil.Process(process.pid)
        while process.poll() is None:  # The system's own account leaves out children that outlive their parent.
            with suppress(psutil.Error):
                cpu |= {one.pid: sum(one.cpu_times()[:2]) for one in (family, *family.children())}
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, sum(cpu.values()), meter.peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", type=Path, required=True, help="A checkout of 0.1.0.")
    parser.add_argument("--flickr", type=Path, default=Path("../shared/data/flickr8k"))
    parser.add_argument("--pairs", type=int, nargs="+", default=[10_000, 40_000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    real = list(with_other_formats(real_pairs(arguments.flickr)[:PHOTOS]))
    print(f"Mean image: {statistics.mean(len(pair.image or b'') for pair in real) / 1000:.0f} kB.")
    programs = {
        "0.1.0": ("cli", os.environ | {"PYTHONPATH": str(arguments.release)}),
        "now": ("pairsift", dict(os.environ)),
    }
    print("| pairs | version | seconds | CPU seconds | memory (MB) |\n| ---: | --- | ---: | ---: | ---: |")
    for count in arguments.pairs:
        with tempfile.TemporaryDirectory() as name, embedded_broker(Path(name, "kafka"), settings=NO_FLUSH) as broker:
            fill(Cluster(broker.address), real, count, arguments.release, Path(name))
            flags = ["export", "--out", f"{name}/out", "--bootstrap-servers", broker.address]
            results = defaultdict(list)
            for _ in range(arguments.rounds):
                for version, (module, environment) in programs.items():
                    results[version].append(measure([sys.executable, "-P", "-m", module, *flags], environment))
                    shutil.rmtree(f"{name}/out")
        for version, rounds in results.items():
            seconds, cpu, memory = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {count:,} | {version} | {seconds:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
