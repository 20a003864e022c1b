"""pairsift, end to end through Kafka, against clip-retrieval: the same shard, model and cores, in one run.

    python -m benchmarks.speed --peer PEER_VENV/bin/clip-retrieval

Each tool runs on a short shard and a long one. The difference leaves out start-up, which is printed apart.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

SHORT = 64
Tool = Callable[[Path, Path, int], float]


def write_shard(path: Path, flickr: Path, count: int) -> None:
    """No photo comes twice, so that no cache can help."""
    with (flickr / "captions.jsonl").open(encoding="utf-8") as file:
        rows = {row["image"]: row["text"] for row in map(json.loads, file) if row["lang"] == "en"}
    if count > len(rows):
        sys.exit(f"There are only {len(rows)} photos.")
    with tarfile.open(path, "w") as tar:
        for number, (image, text) in enumerate(list(rows.items())[:count]):
            for suffix, data in (("jpg", (flickr / image).read_bytes()), ("txt", text.encode())):
                header = tarfile.TarInfo(f"{number:06d}.{suffix}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))


def timed(*command: object) -> float:
    start = time.perf_counter()
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def pairsift(shard: Path, out: Path, count: int) -> float:
    seconds = timed(sys.executable, "-m", "cli", "run", shard, "--model", "clip-b32", "--no-recaption", "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    assert sum(summary["routes"].values()) == count and not summary["routes"]["dead"]
    return seconds


def clip_retrieval(program: Path) -> Tool:
    def run(shard: Path, out: Path, count: int) -> float:
        model = "open_clip:ViT-B-32-quickgelu/openai"
        settings = [
            "--input_format",
            "webdataset",
            "--clip_model",
            model,
            "--batch_size",
            32,
            "--num_prepro_workers",
            1,
        ]
        seconds = timed(program, "inference", "--input_dataset", shard, "--output_folder", out, *settings)
        for kind in ("img_emb", "text_emb"):
            assert sum(len(np.load(path)) for path in (out / kind).glob("*.npy")) == count
        return seconds

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True, help="the clip-retrieval program")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--pairs", type=int, default=1600, help="in the long shard")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    tools = {"pairsift": pairsift, "clip-retrieval": clip_retrieval(arguments.peer)}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (SHORT, arguments.pairs):
            write_shard(folder / f"{count}.tar", arguments.data / "flickr8k", count)
        for tool, run in tools.items():  # Downloads and cold caches do not count.
            run(folder / f"{SHORT}.tar", folder / f"{tool}-warm-up", SHORT)
        ratios = []
        for round_ in range(arguments.rounds):
            per_pair = {}
            for tool, run in tools.items():
                short, long = (
                    run(folder / f"{n}.tar", folder / f"{tool}-{round_}-{n}", n) for n in (SHORT, arguments.pairs)
                )
                per_pair[tool] = (long - short) / (arguments.pairs - SHORT)
                start_up = short - SHORT * per_pair[tool]
                print(f"{tool:15} {per_pair[tool] * 1000:6.1f} ms a pair, {start_up:3.0f} s to start")
            ratios.append(per_pair["clip-retrieval"] / per_pair["pairsift"])
    print(
        f"pairsift is {statistics.median(ratios):.2f} times as fast (rounds: {', '.join(f'{r:.2f}' for r in ratios)})"
    )


if __name__ == "__main__":
    main()
