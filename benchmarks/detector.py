"""The whole loop on scooby-doo, through the commands that users run. The public labels stand in for labelling.

python -m benchmarks.detector DATA WORK [STEP...]     steps: train evaluate captions sampling scale
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from pairsift.batch.detector.dataset import Labelled, extract_features
from pairsift.batch.detector.probe import fit_probe
from pairsift.batch.evaluation import metrics
from pairsift.batch.evaluation.resampling import Paired
from pairsift.batch.gold.choose import choose, coverage
from pairsift.batch.gold.features import FeatureExtractor, embeddings, near_any
from pairsift.batch.gold.labels import read_entries, read_labelled, write_rows
from pairsift.models.captioning.cast import load_cast
from pairsift.streams.embedded.jars import cache_dir

GOLD_FRAMES, TEST_FRAMES, CAPTIONED_FRAMES = 310, 300, 50
POOL_FRAMES, SEEDS = 1500, 8
MANY_FRAMES = 100_000


def pairsift(*arguments: object) -> str:
    started = time.monotonic()
    command = [sys.executable, "-m", "pairsift", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"{time.monotonic() - started:.0f} s: pairsift {' '.join(command[3:9])}", flush=True)
    return output


class Loop:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.cast = data, work, data / "scooby-doo/characters.toml"
        work.mkdir(parents=True, exist_ok=True)

    def frames(self) -> Labelled:
        """By name, which is a hash."""
        cast = load_cast(self.cast)
        labels = read_labelled(self.data / "scooby-doo/labels.jsonl", cast.names)
        found = extract_features(labels, cast, FeatureExtractor(cache_dir()), lambda *_: None)
        return found.part(np.argsort([label.image.name for label in found.labels]))

    def train(self) -> None:
        gold = self.work / "gold.jsonl"
        print(pairsift("gold", "sample", self.data / "scooby-doo/images", "--size", GOLD_FRAMES, "--out", gold))
        frames, names = self.frames(), {entry.image.name for entry in read_entries(gold, None, "utf-8")}
        chosen = np.flatnonzero([label.image.name in names for label in frames.labels])
        others = np.flatnonzero(~near_any(frames.looks, frames.looks[chosen]))
        print(f"{len(others)} frames are not nearly the same as a gold frame")
        for name, rows in (("labels", chosen), ("test", others[-TEST_FRAMES:])):
            lines = [{"image": str(label.image), "characters": label.characters} for label in frames.part(rows).labels]
            write_rows(self.work / f"{name}.jsonl", lines)
        for method in ("probe", "lora"):
            options = ["--method", method, "--characters", self.cast, "--out", self.work / method]
            print(pairsift("detector", "train", self.work / "labels.jsonl", *options))

    def evaluate(self) -> None:
        photos = sorted((self.data / "coco/images").iterdir())
        write_rows(self.work / "coco.jsonl", [{"image": str(photo), "characters": []} for photo in photos])
        for method, more in (("probe", []), ("lora", ["--against", "untrained"])):
            for name in ("coco", "test"):
                options = ["--adapter", self.work / method, *more, "--html", self.work / f"{name}-{method}.html"]
                print(pairsift("detector", "eval", self.work / f"{name}.jsonl", *options))

    def captions(self) -> None:
        test = self.work / "test.jsonl"
        images = [entry.image for entry in read_entries(test, None, "utf-8")][:CAPTIONED_FRAMES]
        files = {self.work / "with.jsonl": ["--adapter", self.work / "lora"], self.work / "without.jsonl": []}
        for file, options in files.items():
            command = [sys.executable, "-m", "pairsift", "caption", *images, *options]
            file.write_bytes(subprocess.run(command, stdout=subprocess.PIPE).stdout)  # Some may get no caption.
        print(pairsift("judge", *files, "--labels", test, "--characters", self.cast))

    def sampling(self) -> None:
        """The probe, on all that is sampled from one pool, against frames that are near none in that pool."""
        frames = self.frames()
        pool, rest = frames.part(np.arange(POOL_FRAMES)), frames.part(np.arange(POOL_FRAMES, len(frames.labels)))
        test = rest.part(np.flatnonzero(~near_any(rest.looks, pool.looks)))
        print(f"{len(test.labels)} test frames")

        def measure(rows: np.ndarray) -> tuple[float, float]:
            vectors = embeddings(pool.looks[rows])
            found = fit_probe(vectors, pool.truth[rows], vectors[:0]).probabilities(embeddings(test.looks)) >= 0.5
            f1 = metrics.FIGURES["macro_f1"](metrics.counts(test.truth, found).sum(0))
            return float(f1), coverage(pool.looks, rows).mean

        for size in (30, 100, 310):
            clustered = np.array([measure(choose(pool.looks, size, seed).chosen) for seed in range(SEEDS)])
            drawn = (np.random.default_rng(seed).permutation(POOL_FRAMES)[:size] for seed in range(SEEDS))
            random = np.array(list(map(measure, drawn)))
            gap = Paired(clustered, random).difference(lambda sums: sums[..., 0] / SEEDS)
            for name, found in (("clustered", clustered), ("random", random)):
                (f1, near), spread = found.mean(0), found[:, 0].std(ddof=1)
                print(f"{size} {name}: macro F1 {f1:.3f} ± {spread:.3f}, coverage {near:.3f}")
            print(gap, flush=True)

    def scale(self) -> None:
        """Each made-up look lies near a real frame, a little towards another."""
        looks, random = self.frames().looks, np.random.default_rng(0)
        many = looks[random.integers(len(looks), size=MANY_FRAMES)]
        many += 0.3 * looks[random.integers(len(looks), size=MANY_FRAMES)]
        many += 0.005 * random.standard_normal(many.shape, np.float32)
        many /= np.linalg.norm(embeddings(many), axis=1, keepdims=True)
        started = time.monotonic()
        choice = choose(many, GOLD_FRAMES, 0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        seconds, clusters = round(time.monotonic() - started), int(choice.clusters.max()) + 1
        print(json.dumps({"seconds": seconds, "clusters": clusters, "peak_gb": round(peak, 1)}))


if __name__ == "__main__":
    loop = Loop(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
    for step in sys.argv[3:] or ("train", "evaluate", "captions", "sampling", "scale"):
        getattr(loop, step)()
