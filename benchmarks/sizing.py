"""What a pair costs apart from the model: the router's and the stats worker's time, and bytes on disk.

    python -m benchmarks.sizing ../shared/data

The pairs have real photos and captions, and made-up measurements. The broker shares the cores.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import requests

from benchmarks.replay import banked, proposals, real_pairs
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage

PAIRS, PORT = 60_000, 9563


def figure(name: str) -> float:
    with suppress(requests.ConnectionError):
        text = requests.get(f"http://127.0.0.1:{PORT}/metrics").text
        return sum(map(float, re.findall(rf"^{name}{{.*}} (\S+)$", text, re.M)))
    return 0


def main() -> None:
    real = real_pairs(Path(sys.argv[1], "flickr8k"))
    image = sum(len(pair.image or b"") for pair in real) / len(real)
    with tempfile.TemporaryDirectory() as name, embedded_broker(Path(name, "kafka"), settings=NO_FLUSH) as broker:
        folder, topic_set = Path(name), ensure_topics(cluster := Cluster(broker.address))
        send(cluster, proposals(topic_set, real, PAIRS))
        started = time.perf_counter()
        run_stages(
            topic_set, [RouteStage(topic_set, RequestedPolicy(banked(0.04, 1)), folder / "state")], LoopSettings(), True
        )
        print(f"router: {PAIRS / (time.perf_counter() - started):,.0f} pairs/s, at {image:,.0f} bytes an image")

        def size(*patterns: str) -> float:
            return sum(file.stat().st_size for pattern in patterns for file in folder.glob(pattern)) / PAIRS

        logs = "kafka/topics/pairsift.{}-*/*.log".format
        print(f"bytes a pair in scored, less its image: {size(logs(Topic.SCORED)) - image:,.0f}")
        print(f"in its place, less its image: {size(*map(logs, OUTPUT_TOPICS.values())) - image:,.0f}")
        print(f"in state, and again in verdicts: {size(logs(Topic.STATE)):,.0f}")
        print(f"in embeddings, without a thumbnail: {size(logs(Topic.EMBEDDINGS)):,.0f}")
        print(f"on a router's disk: {size('state/**/*.sqlite*'):,.0f}")

        options = ["--bootstrap-servers", broker.address, "--metrics-port", str(PORT)]
        with subprocess.Popen([sys.executable, "-m", "pairsift", "worker", "stats", *options]) as worker:
            marks = []
            while not marks or marks[-1][1] < PAIRS:
                assert worker.poll() is None
                time.sleep(0.5)
                if done := figure("pairsift_records_total"):
                    marks.append((time.perf_counter(), done, figure("process_resident_memory_bytes")))
            worker.terminate()
        seconds, done, _ = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
        print(f"stats: {done / seconds:,.0f} verdicts/s, in {marks[0][2] / 1e6:.0f} to {marks[-1][2] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
