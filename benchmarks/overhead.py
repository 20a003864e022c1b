"""What scoring costs beside the model, how long a lone pair waits, and what the cache of embeddings saves.

python -m benchmarks.overhead [throughput] [kafka] [latency] [cache]
"""

import gc
import io
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.cheap import CheapScorer
from benchmarks.flickr import DATA, read_rows
from benchmarks.live import pipeline
from pairsift.models.clip.engines.linear import inner
from pairsift.models.clip.scorer import Scorer
from pairsift.models.image.encoder import REMEMBERED
from pairsift.models.measure import Measurer
from pairsift.schemas.records import Pair
from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker

PAIRS, LONE_PAIRS, CACHE_PAIRS = 10_000, 200, 400
LONG_FEEDS = {"clip-b32": 1280, "siglip2-b16": 256, "clip-l14": 96}  # Over 20 s each, on two cores.


def real_pairs() -> list[Pair]:
    """At 256 px and of quality 95, as img2dataset saves them. With no `lang`, so that it has to be detected."""
    rows, files = read_rows(DATA / "flickr8k/captions.jsonl"), {}
    for path in {row["image"] for row in rows}:
        Image.open(path).resize((256, 256)).save(out := io.BytesIO(), "JPEG", quality=95)
        files[path] = out.getvalue()
    random.Random(0).shuffle(rows)
    return [Pair(files[row["image"]] + b"%d" % n, row["text"], key=str(n)) for n, row in enumerate(rows)]


def cpu_seconds() -> np.ndarray:
    """Of the workers with their decoders, and of the broker."""
    seconds = np.array([-time.thread_time(), 0])  # This thread is the crawler.
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        seconds[int(process.name() == "java")] += sum(process.cpu_times()[:2])
    return seconds


def throughput(broker: str, pairs: list[Pair]) -> None:
    scorer = CheapScorer(side=224, width=768)
    scorer.batch_size, scorer.lanes = 256, 3  # As on a GPU.
    scorer.inner = inner
    with pipeline(broker, Measurer(scorer)) as sift:
        sift(pairs[-3000:])  # Fills the decoys.
        before = cpu_seconds()
        seconds = sift(pairs[:PAIRS])
        used, cores = cpu_seconds() - before, len(os.sched_getaffinity(0))
    print(f"all but the model: {PAIRS / seconds / cores:.0f} pairs/s on each of {cores} cores, ", end="")
    print(f"{PAIRS / used[0]:.0f} a second of the workers' CPU time, {PAIRS / used[1]:.0f} of the broker's", flush=True)


def kafka(broker: str, pairs: list[Pair]) -> None:
    """On feeds long enough that the wait for the last commit does not count. The order cancels a steady drift."""
    distinct = list({pair.text: pair for pair in pairs if pair.text.isascii()}.values())
    for model, count in LONG_FEEDS.items():
        measurer, through, bare = Measurer(Scorer(model), remembered=0), [], []
        list(measurer.stream(distinct[-32:]))
        for seconds in (through, bare, bare, through):
            gc.collect()  # Earlier clients and threads.
            with pipeline(broker, measurer) if seconds is through else nullcontext() as sift:
                start = time.perf_counter()
                sift(distinct[:count]) if sift else list(measurer.stream(distinct[:count]))
                seconds.append(time.perf_counter() - start)
        runs = " and ".join(f"{one:.1f}, {two:.1f}" for one, two in (through, bare))
        print(f"{model} through Kafka: {sum(bare) / sum(through):.0%} of the bare scorer ({runs} s)", flush=True)


def latency(broker: str, pairs: list[Pair]) -> None:
    scorer, rng, model_times, waits = Scorer("clip-b32"), random.Random(0), [], []
    for pair in pairs[-20:]:
        pixels, start = scorer.preprocess.file(pair.image).pixels, time.perf_counter()
        scorer.embed_images([pixels]), scorer.embed_texts([pair.text])
        model_times.append(time.perf_counter() - start)
    with pipeline(broker, Measurer(scorer)) as sift:
        for pair in pairs[:LONE_PAIRS]:
            time.sleep(rng.uniform(0, 0.2))
            waits.append(1000 * (sift([pair]) - statistics.median(model_times)))
    print(f"a lone pair, beyond its {1000 * statistics.median(model_times):.0f} ms in the model: ", end="")
    print("median {:.0f} ms, 99th percentile {:.0f}, worst {:.0f}".format(*np.percentile(waits, [50, 99, 100])))


def cache(_: str, pairs: list[Pair]) -> None:
    scorer = Scorer("clip-b32")
    with (DATA / "alt-texts/texts.jsonl").open(encoding="utf-8") as file:
        texts = [json.loads(line)["text"] for line in file]
    counting, embedded = CheapScorer(), []
    counting.embed_texts = lambda new: embedded.extend(new) or CheapScorer.embed_texts(counting, new)
    list(Measurer(counting).stream(Pair(pairs[0].image, text) for text in texts))
    print(f"of {len(texts):,} real alt texts, {1 - len(embedded) / len(texts):.0%} were not embedded again")

    new = pairs[: CACHE_PAIRS * 3 // 4]
    feed = [*new, *itertools.islice(new, CACHE_PAIRS // 4)]
    seconds = {}
    for size in (0, REMEMBERED, 0, REMEMBERED):
        start = time.perf_counter()
        list(Measurer(scorer, size).stream(feed))
        seconds[size] = time.perf_counter() - start
    print(f"where a quarter of the pairs are repeats: {seconds[0] / seconds[REMEMBERED]:.2f} times as fast")


def main() -> None:
    parts, pairs = {part.__name__: part for part in (throughput, kafka, latency, cache)}, real_pairs()
    with tempfile.TemporaryDirectory() as name, embedded_broker(Path(name), settings=NO_FLUSH) as broker:
        for part in sys.argv[1:] or parts:
            parts[part](broker.address, pairs)


if __name__ == "__main__":
    main()
