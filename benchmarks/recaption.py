"""Re-captioning through `pairsift run`, on photos whose text is junk.

    python -m benchmarks.recaption photos [--split val] [-- RUN FLAGS]
    python -m benchmarks.recaption cast [-- RUN FLAGS]

`photos` asks whether the new captions are valid, accepted and specific. `cast` scores the detector on scooby-doo.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
import pyarrow.parquet as pq

from pairsift.models.captioning.description import schema_for
from pairsift.models.clip.presets import DEFAULT_MODEL
from pairsift.models.clip.scorer import Scorer
from pairsift.models.image.decode import decode

JUNK = ["IMG_2041.JPG", "Click to enlarge", "", "https://example.com/p/1", "image"]

Row = dict[str, Any]


def rows_of(path: Path) -> list[Row]:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def recaptioned(images: list[Path], flags: list[str]) -> list[Row]:
    """Each image's verdict, in order."""
    with tempfile.TemporaryDirectory() as name:
        pairs, out = Path(name, "pairs.jsonl"), Path(name, "out")
        rows = [{"image": str(image.resolve()), "text": text} for image, text in zip(images, itertools.cycle(JUNK))]
        pairs.write_text("".join(json.dumps(row) + "\n" for row in rows))
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "pairsift", "run", pairs, "--out", out, "--rules", "match", *flags],
            check=True,
            stdout=sys.stderr,
        )
        print(f"{len(images)} pictures in {time.perf_counter() - start:.0f} s")
        verdicts = {row["key"]: row for row in pq.read_table(out / "verdicts.parquet").to_pylist()}
    found = [verdicts[row["image"]] for row in rows]
    print("outcomes:", dict(Counter(" ".join(filter(None, (v["route"], v["reason"], v["detail"]))) for v in found)))
    return found


def detected(verdict: Row) -> list[str]:
    odds = json.loads(verdict["detection"])["probabilities"] if verdict["detection"] else {}
    return [name for name, probability in odds.items() if probability >= 0.5]


def report_validity(verdicts: list[Row]) -> None:
    def is_valid(verdict: Row) -> bool:
        validator = jsonschema.Draft202012Validator(schema_for(detected(verdict)))
        return bool(verdict["generated_json"]) and validator.is_valid(json.loads(verdict["generated_json"]))

    written = [verdict for verdict in verdicts if verdict["generated_text"] is not None]
    print(f"valid against the schema, with the detected names alone: {sum(map(is_valid, written))} of {len(written)}")


def photos(data: Path, count: int, split: str, flags: list[str]) -> None:
    names = sorted({row["image"] for row in rows_of(data / "flickr8k/captions.jsonl") if row["split"] == split})
    images = [data / "flickr8k" / name for name in names[:count]]
    verdicts = recaptioned(images, flags)
    report_validity(verdicts)
    scorer = Scorer(DEFAULT_MODEL)
    pixels = [scorer.preprocess(decode(image.read_bytes())[0]) for image in images]
    vectors = np.concatenate([scorer.embed_images(pixels[at : at + 32]) for at in range(0, count, 32)])
    best = (scorer.embed_texts([verdict["text"] for verdict in verdicts]) @ vectors.T).argmax(axis=1)
    accepted = np.array([verdict["route"] == "accept" for verdict in verdicts])
    right = (best == np.arange(count)) & accepted
    print(f"accepted: {accepted.sum()} of {count}; accepted, and finding its own photo first: {right.sum()}")


def cast(data: Path, count: int, flags: list[str]) -> None:
    folder = data / "scooby-doo"
    labels = sorted(rows_of(folder / "labels.jsonl"), key=lambda row: row["image"])[:count]  # Named by hash.
    flags = ["--characters", str(folder / "characters.toml"), *flags]
    verdicts = recaptioned([folder / row["image"] for row in labels], flags)
    report_validity(verdicts)
    seen = [(row, verdict) for row, verdict in zip(labels, verdicts, strict=True) if verdict["detection"]]
    names = list(json.loads(seen[0][1]["detection"])["probabilities"])
    truth = np.array([[name in row["characters"] for name in names] for row, _ in seen])
    odds = np.array([list(json.loads(verdict["detection"])["probabilities"].values()) for _, verdict in seen])
    for title, found in (("detector", odds >= 0.5), ("yes to all", np.ones_like(truth))):
        hits = (found & truth).sum(axis=0)
        precision, recall = hits / np.maximum(found.sum(axis=0), 1), hits / truth.sum(axis=0)
        f1 = 2 * hits / (found.sum(axis=0) + truth.sum(axis=0))
        print(
            f"{title}, {len(seen)} frames: precision {precision.mean():.2f}, recall {recall.mean():.2f}, "
            f"macro F1 {f1.mean():.2f}, {(found != truth).sum(axis=1).mean():.2f} mistakes a frame"
        )
    areas = [(odds[truth[:, n], n][:, None] > odds[~truth[:, n], n]).mean() for n in range(len(names))]
    print(f"mean AUC {np.mean(areas):.2f}; probabilities from {odds.min():.2f} to {odds.max():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["photos", "cast"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--pictures", type=int, default=100)
    parser.add_argument("--split", default="test")
    own = list(itertools.takewhile(lambda argument: argument != "--", sys.argv[1:]))
    arguments, flags = parser.parse_args(own), sys.argv[len(own) + 2 :]
    if arguments.what == "photos":
        photos(arguments.data, arguments.pictures, arguments.split, flags)
    else:
        cast(arguments.data, arguments.pictures, flags)


if __name__ == "__main__":
    main()
