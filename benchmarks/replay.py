"""Replay against scoring: the pairs that each handles in a second, on one machine, in one run.

    python -m benchmarks.replay

The stored pairs have real photos and captions, and made-up measurements and embeddings. A replay follows a change
of the band, and then a change of the bank, which gives every pair a new margin. The commands are timed whole, start-up
included, with no router running. Scoring is the default model alone, warm, without Kafka.
"""

import argparse
import hashlib
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pairsift.models.clip.presets import DEFAULT_MODEL
from pairsift.models.signals.margin import Bank
from pairsift.models.signals.vectors import pack
from pairsift.schemas.policy.assets import asset_digest, join_assets
from pairsift.schemas.policy.file import PolicyFile, load_policy, parse_policy
from pairsift.schemas.records import Decoys, ImageFacts, Measurements, Pair, Proposal, Signals, pair_id
from pairsift.schemas.wire.codec import PROPOSAL
from pairsift.schemas.words import phrase
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.topics import TopicSet, ensure_topics
from pairsift.streams.runtime.loop import LoopSettings, Output
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage

FINGERPRINT = load_policy(DEFAULT_MODEL).policy.fingerprint
WARM_UP, SCORED = 32, 96
WIDTH, BANK_ROWS = 768, 512


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def banked(low: float, seed: int) -> PolicyFile:
    bank = Bank(*unit(np.random.default_rng(seed).normal(size=(2, BANK_ROWS, WIDTH)))).asset()
    toml = (
        f'fingerprint = "{FINGERPRINT}"\nbanks.default = "{asset_digest(bank)}"\n[default]\nlow = {low}\nhigh = 1.0\n'
    )
    return parse_policy(join_assets(toml, {asset_digest(bank): bank}), "policy.toml")


def real_pairs(flickr: Path) -> list[Pair]:
    with (flickr / "captions.jsonl").open(encoding="utf-8") as file:
        texts = {row["image"]: row["text"] for row in map(json.loads, file) if row["lang"] == "en"}
    return [Pair((flickr / image).read_bytes(), text, key=image, source="flickr8k") for image, text in texts.items()]


def proposals(topic_set: TopicSet, real: list[Pair], count: int) -> Iterator[Output]:
    """Scores are spread evenly from 0 to 0.2, so about a tenth lie between the two bands' ends."""
    rng, vectors = random.Random(0), np.random.default_rng(0)
    for number, model in zip(range(count), itertools.cycle(real)):
        pair = Pair(model.image, f"{model.text} {number}", f"{number}/{model.key}", source=model.source)
        assert pair.image
        facts = ImageFacts(hashlib.sha256(pair.image).hexdigest(), "jpg", 500, 375, 800.0, 0.01)
        decoys = Decoys(rng.random(), tuple(rng.gauss(0, 0.04) for _ in range(16)), rng.random())
        score, (image, other) = number % 200 / 1000, unit(vectors.normal(size=(2, WIDTH)))
        text = score * image + unit(other - (other @ image) * image) * (1 - score**2) ** 0.5
        embedded = Signals(embedded=True), pack(FINGERPRINT, image, text)
        measured = Measurements(FINGERPRINT, score, "en", None, None, phrase(pair.text), facts, decoys, *embedded)
        id_ = pair_id(pair.image, pair.text)
        proposal = Proposal(id_, pair, measured, arrived_at=round(time.time() * 1000))
        yield Output(Topic.SCORED, topic_set.partition_for(id_), id_, PROPOSAL.encode(proposal))


def scoring_rate(real: list[Pair]) -> float:
    from pairsift.models.clip.scorer import Scorer
    from pairsift.models.measure import Measurer

    measurer = Measurer(Scorer(DEFAULT_MODEL))
    list(measurer.stream(real[:WARM_UP]))
    start = time.perf_counter()
    list(measurer.stream(real[WARM_UP : WARM_UP + SCORED]))
    return SCORED / (time.perf_counter() - start)


def timed(cluster: Cluster, *arguments: object) -> tuple[float, str]:
    command = [sys.executable, "-m", "pairsift", *map(str, arguments), "--bootstrap-servers", cluster.bootstrap_servers]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start, result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--pairs", type=int, default=100_000, help="a multiple of 200")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    real, count = real_pairs(arguments.data / "flickr8k"), arguments.pairs
    scoring = scoring_rate(real)
    size = sum(len(pair.image or b"") for pair in real) / len(real)
    print(f"scoring: {scoring:.2f} pairs/s; {count:,} stored pairs, of {size / 1000:.0f} kB an image", flush=True)

    with tempfile.TemporaryDirectory() as name, embedded_broker(Path(name, "kafka"), settings=NO_FLUSH) as broker:
        folder, topic_set = Path(name), ensure_topics(cluster := Cluster(broker.address))
        send(cluster, proposals(topic_set, real, count))
        run_stages(
            topic_set,
            [RouteStage(topic_set, RequestedPolicy(banked(0.04, 1)), folder / "filling")],
            LoopSettings(),
            True,
        )
        for round_ in range(arguments.rounds):
            for change, policy in (("band", banked(0.06, round_ + 1)), ("bank", banked(0.04, round_ + 2))):
                (folder / "policy.toml").write_text(policy.text)
                timed(cluster, "policy", "apply", folder / "policy.toml")
                state = ["--state-dir", folder / f"{change}{round_}"]
                for step, flags in (("dry run", ["--dry-run"]), ("replay", state)):
                    seconds, printed = timed(cluster, "replay", *flags)
                    moved = re.search(f"oved? ([0-9,]+) of {count:,} pairs", printed)
                    assert moved and 0.08 < int(moved[1].replace(",", "")) / count < 0.12, printed
                    assert (f"move or not: {count:,}" in printed) == (change == "bank"), printed
                    speed = f"{count / seconds:7,.0f} pairs/s, {count / seconds / scoring:6,.0f} times scoring"
                    print(f"new {change}, {step:8} {seconds:5.1f} s, {speed}, {moved[1]} move", flush=True)


if __name__ == "__main__":
    main()
