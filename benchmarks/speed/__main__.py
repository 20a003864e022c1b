"""pairsift, from `raw` to the committed route, against clip-retrieval: the same shards, weights and cores, in turns.

    python -m benchmarks.speed

It installs clip-retrieval in an environment of its own. Each tool stays loaded between its runs.
"""

import argparse
import io
import itertools
import json
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.flickr import DATA, read_rows
from benchmarks.memory import Meter
from pairsift.models.clip.presets import PRESETS
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.embedded.jars import cache_dir

PAIRS = {"clip-b32": 320, "siglip2-b16": 96, "clip-l14": 32}  # About 40 s of the peer's, on two cores.
TRIAL_PAIRS = 64
NEEDED_SETTINGS = {"siglip2-b16": {"use_jit": False}}  # TorchScript cannot compile it.
FIRST_SETTINGS = {"batch_size": 16, "num_prepro_workers": 1, "use_jit": False}
OTHER_SETTINGS = [
    {"batch_size": 4},
    {"batch_size": 64},
    {"num_prepro_workers": 0},
    {"use_jit": True},
]


class Tool:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process, self._log, self.memory = process, log, Meter(process.pid)

    def run(self, **request: Any) -> dict[str, Any]:
        with self.memory:
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline() or sys.exit(self._log.read_text()[-3000:]))


@contextmanager
def started(log: Path, *command: object) -> Iterator[Tool]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with log.open("w") as errors, subprocess.Popen(list(map(str, command)), stderr=errors, text=True, **pipes) as child:
        yield Tool(child, log)


def install_peer(folder: Path) -> Path:
    if not (folder / "bin/clip-retrieval").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", "uv"], check=True)
        wanted = ["clip-retrieval==2.45.0", "setuptools<70"]
        subprocess.run([folder / "bin/uv", "pip", "install", "-q", "--python", folder, *wanted], check=True)
    return folder / "bin/python"


def photo_sets(data: Path) -> dict[str, list[dict[str, Any]]]:
    """No image or text comes twice, so that no cache can help."""

    def distinct(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        rows = list({row["image"]: row for row in rows}.values())
        return list({Path(row["image"]).read_bytes(): row for row in {r["text"]: r for r in rows}.values()}.values())

    coco, web = (distinct(read_rows(data / name / "pairs.jsonl")) for name in ("coco", "web-zh"))
    return {
        "small": distinct([row for row in read_rows(data / "flickr8k/captions.jsonl") if row["lang"] == "en"]),
        "full-size": [row for both in itertools.zip_longest(coco, web) for row in both if row],
    }


def write_shard(path: Path, rows: list[dict[str, Any]]) -> dict[str, Any]:
    with tarfile.open(path, "w") as tar:
        for number, row in enumerate(rows):
            for suffix, data in (("jpg", Path(row["image"]).read_bytes()), ("txt", row["text"].encode())):
                header = tarfile.TarInfo(f"{number:06d}.{suffix}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))
    return {"shard": path, "pairs": len(rows)}


def peer_rate(peer: Tool, shard: dict[str, Any], single: dict[str, Any], settings: dict[str, Any]) -> float:
    """Less the time for a shard of one pair, which leaves out what each of its runs spends on starting."""
    start_up = min(peer.run(**single, **settings)["seconds"] for _ in range(2))
    return (shard["pairs"] - 1) / (peer.run(**shard, **settings)["seconds"] - start_up)


def best_settings(peer: Tool, model: dict[str, Any], shard: dict[str, Any], single: dict[str, Any]) -> dict[str, Any]:
    """Changes one at a time, and keeps each change that gains."""
    best, fastest = FIRST_SETTINGS, 0.0
    for change in [{}, *OTHER_SETTINGS]:
        rate = peer_rate(peer, shard, single, best | change | model)
        print(f"clip-retrieval with {best | change}: {rate:.2f} pairs/s", flush=True)
        if rate > fastest:
            best, fastest = best | change, rate
    return best


def compare(peer: Tool, ours: dict[str, Tool], broker: str, rounds: int, *peer_run: dict[str, Any]) -> Iterator[str]:
    shard, theirs, results = peer_run[0], [], defaultdict(list)
    for _ in range(rounds):
        theirs.append(peer_rate(peer, *peer_run))
        # Through Kafka and bare, in an order that cancels a steady drift of the machine's speed.
        for (model, tool), address in itertools.product(ours.items(), (broker, None, None, broker)):
            results[model, address].append(tool.run(model=model, broker=address, **shard))
    for model, tool in ours.items():
        through, bare = (
            [shard["pairs"] / mean(run["seconds"] for run in runs[at : at + 2]) for at in range(0, len(runs), 2)]
            for runs in (results[model, broker], results[model, None])
        )
        shares = sorted(a / b for a, b in zip(through, bare, strict=True))
        ratios, last = sorted(a / b for a, b in zip(through, theirs, strict=True)), results[model, broker][-1]
        peak = max(run["peak"] for address in (broker, None) for run in results[model, address])
        yield (
            f"{model} in {last['type']}: {median(through):.2f} pairs/s against {median(theirs):.2f}, "
            f"{median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f}); "
            f"{median(shares):.0%} of the bare scorer ({shares[0]:.0%} to {shares[-1]:.0%}); "
            f"{median(run['rate'] for run in results[model, broker]) / peak:.0%} of {peak / 1e9:.0f} GFLOPS; "
            f"{tool.memory.peak / 1e9:.1f} GB against {peer.memory.peak / 1e9:.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--photos", nargs="+", choices=["small", "full-size"], default=["small", "full-size"])
    parser.add_argument("--peer", type=Path, default=cache_dir() / "benchmarks/peer", help="its environment")
    parser.add_argument("--peer-settings", type=json.loads, help="as JSON, in place of a search on the first model")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--scale", type=float, default=1, help="times as many pairs")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    python, sets, settings = install_peer(arguments.peer), photo_sets(arguments.data), arguments.peer_settings

    with tempfile.TemporaryDirectory() as name, embedded_broker(Path(name, "kafka"), settings=NO_FLUSH) as broker:
        folder = Path(name)
        single = write_shard(folder / "single.tar", sets["small"][-1:])
        for model in arguments.models:
            weights = PRESETS[model].open_clip_name
            fixed = {"model": weights} | NEEDED_SETTINGS.get(model, {})
            with ExitStack() as stack:
                peer = stack.enter_context(started(folder / "peer.log", python, Path(__file__).with_name("peer.py")))
                ours = {
                    twin: stack.enter_context(started(folder / twin, sys.executable, "-m", "benchmarks.speed.ours"))
                    for twin, preset in PRESETS.items()
                    if preset.open_clip_name == weights
                }
                for twin, tool in ours.items():
                    tool.run(model=twin, broker=broker.address, **single)
                if not settings:  # In a process apart, or the models of all settings would count as its memory.
                    trial = write_shard(folder / "trial.tar", sets["small"][-TRIAL_PAIRS:])
                    with started(folder / "trial.log", python, Path(__file__).with_name("peer.py")) as searching:
                        settings = best_settings(searching, fixed, trial, single)
                for photos in arguments.photos:
                    shard = write_shard(folder / f"{photos}.tar", sets[photos][: round(PAIRS[model] * arguments.scale)])
                    peer_run = shard, single, settings | fixed
                    for line in compare(peer, ours, broker.address, arguments.rounds, *peer_run):
                        print(f"{shard['pairs']} {photos} photos, {line}", flush=True)
        print(f"the broker: {Meter(broker.process.pid).now() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
