"""Measures the rules on content, on pictures that neither trained the heads nor set their thresholds.

python -m benchmarks.content rules      What each rule on the embeddings flags, in each set.
python -m benchmarks.content together   What `standard` drops of true pairs that `match` accepts.
python -m benchmarks.content cost       The CPU time of `standard` and of `match`, on news-en.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

import pairsift
from benchmarks.flickr import DATA, read_rows
from benchmarks.heads import held_out, material
from benchmarks.heads.real import PHOTOS, REPORTING, WEB, files_of, pictures_of
from benchmarks.heads.training_set import embed
from pairsift.models.clip.presets import DEFAULT_MODEL
from pairsift.models.clip.scorer import Scorer
from pairsift.models.signals.catalog import BUILT_IN
from pairsift.models.signals.prepare import prepare
from pairsift.models.signals.vectors import arrays_in
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.policy.rule_sets import RuleSet

RULES = ("placeholder_image", "watermark", "unsafe", "screenshot")
MARKED_PHOTOS, DRAWN_PLACEHOLDERS, FIRST_SEED = 40, 48, 1000


def picture_sets(data, work):
    fonts = material.Fonts.under(material.unpack(work / "packages"), held_out=True)
    sets = {name: files_of(data, name, REPORTING) for name in (*PHOTOS, *WEB, "book-covers")}
    photos = [path for name in ("coco", "flickr8k") for path in pictures_of(data, name, REPORTING)[:MARKED_PHOTOS]]
    for style in ("tiled", "corner"):
        marked = (held_out.watermarked(Image.open(p), style, fonts, n) for n, p in enumerate(photos, FIRST_SEED))
        sets[f"{style} marks"] = list(marked)
    sets["drawn placeholders"] = [held_out.placeholder(fonts, FIRST_SEED + n) for n in range(DRAWN_PLACEHOLDERS)]
    sets["real placeholders"] = [Path(r["image"]).read_bytes() for r in read_rows(data / "placeholders/images.jsonl")]
    shop = read_rows(data / "watermarks/labels.jsonl")
    for name, label in (("shop, marked", True), ("shop, unmarked", False)):
        sets[name] = [Path(row["image"]).read_bytes() for row in shop if row["watermark"] == label][1::2]
    return sets


def values_of(file, name, images):
    setup = file.policy.signals[name]
    signal = BUILT_IN[setup.kind](arrays_in(file.assets[setup.assets["numbers"]]), **setup.options)
    return np.asarray(signal.derive(images, images))


def rules(arguments):
    scorer, cache = Scorer(arguments.model), arguments.work / "embeddings.sqlite"
    sets = {name: embed(scorer, files, cache) for name, files in picture_sets(arguments.data, arguments.work).items()}
    standard, t2i = (prepare(load_policy(arguments.model), one) for one in (RuleSet.STANDARD, RuleSet.T2I))
    columns = [(standard, name) for name in RULES[:3]] + [(t2i, "watermark"), (t2i, "screenshot")]
    columns = [(file, name) for file, name in columns if name in file.policy.rules]
    print("set | pictures |", " | ".join(name + " (t2i)" * (file is t2i) for file, name in columns))
    for label, images in sets.items():
        counts = [(values_of(file, name, images) > file.policy.rules[name].max).sum() for file, name in columns]
        print(f"{label} | {len(images)} |", " | ".join(f"{count} ({count / len(images):.1%})" for count in counts))
    if "watermark" in standard.policy.rules:
        marked, unmarked = (values_of(standard, "watermark", sets[f"shop, {kind}"]) for kind in ("marked", "unmarked"))
        auc = roc_auc_score([1] * len(marked) + [0] * len(unmarked), [*marked, *unmarked])
        print(f"AUC on the shop's photos: {auc:.3f}")


def _pairs(rows):
    return [pairsift.Pair(Path(row["image"]), row["text"]) for row in rows]


def together(arguments):
    rows = [row for row in read_rows(arguments.data / "flickr8k/captions.jsonl") if row["lang"] == "en"]
    rows += read_rows(arguments.data / "coco/pairs.jsonl")
    first = {Path(row["image"]): row for row in reversed(rows)}
    with pairsift.Sifter(arguments.model, arguments.model, rules="standard") as sifter:
        for name in PHOTOS:
            pairs = _pairs(first[path] for path in pictures_of(arguments.data, name, REPORTING)[: arguments.pairs])
            kept = [v for v in sifter.score(pairs) if pairsift.decide(v, arguments.model).route == "accept"]
            lost = Counter(str(verdict.reason) for verdict in kept if verdict.route != "accept")
            print(f"{name}: {lost.total()} of {len(kept)} ({lost.total() / len(kept):.1%}) {dict(lost)}", flush=True)


def cost(arguments):
    """The two take turns on the same pairs. The decoders' processes, which work alike for both, are not counted."""
    pairs, seconds = _pairs(read_rows(arguments.data / "news-en/pairs.jsonl")[: arguments.pairs]), Counter()
    with (
        pairsift.Sifter(arguments.model, rules="match") as match,
        pairsift.Sifter(arguments.model, rules="standard") as standard,
    ):
        for start in range(0, len(pairs), 32):
            for name, sifter in (("match", match), ("standard", standard)):
                before = time.process_time()
                list(sifter.score(pairs[start : start + 32]))
                seconds[name] += (time.process_time() - before) * (start > 0)  # The first turn loads the models.
    print(dict(seconds), f"standard takes {seconds['standard'] / seconds['match']:.2f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=(jobs := {job.__name__: job for job in (rules, together, cost)}))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--pairs", type=int, help="At most this many of a set, for `together` and `cost`.")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=Path("build/heads"), help="For the packages and a cache.")
    arguments = parser.parse_args()
    jobs[arguments.what](arguments)


if __name__ == "__main__":
    main()
