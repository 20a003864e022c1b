"""How many copies dedup catches, and how many other pictures it drops: python -m benchmarks.copies [MODEL] [SET...]

Every pair is given a good text, so each set shows what dedup alone does with its pictures.
"""

import random
import sys
from dataclasses import replace

import numpy as np

from benchmarks.flickr import DATA
from pairsift.models.clip.scorer import Scorer
from pairsift.models.dedup.in_process import mark_copies
from pairsift.models.image.decode import decode
from pairsift.models.measure import Measurer
from pairsift.models.signals.vectors import unpack
from pairsift.schemas.policy.model import Band, DedupRules, Policy
from pairsift.schemas.records import Pair
from pairsift.schemas.routing.decide import verdict_on
from tests.copies import EDITS, banners
from tests.support import jsonl

TUNED_ON = 20  # The thresholds were set on the first pictures of each folder, and on banners of the first seeds.


def files(name):
    return sorted(path for path in (DATA / name).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def pictures(name):
    """Yields each file of a set with the name of its picture, and a label for the file."""
    if name == "news-copies":
        for row in jsonl(next((DATA / name).glob("*.jsonl"))):
            yield (DATA / name / row["image"]).read_bytes(), row["group"], row["image"]
    elif name == "edits":
        rng = random.Random(1)
        for path in (path for folder in ("coco", "flickr8k", "wiki-en") for path in files(folder)[TUNED_ON:][:20]):
            yield path.read_bytes(), path, path.name
            image = decode(path.read_bytes())[0]
            yield from ((edit(image, rng), path, f"{path.name} {edit.__name__}") for edit in EDITS)
    elif name == "banners":
        for n in range(3):  # Each has another background, since equal words on one background are copies.
            background = decode(files("coco")[TUNED_ON + n].read_bytes())[0] if n else None
            yield from ((file, file, f"banner {n} {m}") for m, file in enumerate(banners(TUNED_ON + n, background)))
    else:
        yield from ((path.read_bytes(), path, path.name) for path in files(name))


def report(measurer, name):
    rows = list({row[0]: row for row in pictures(name)}.values())
    policy = Policy(fingerprint=measurer.scorer.fingerprint, default=Band(low=-1.0, high=1.0), dedup=DedupRules())
    measured = list(measurer.stream(Pair(file, "A picture of something") for file, _, _ in rows))
    row_of = {made.id: row for made, row in zip(measured, rows, strict=True)}
    verdicts = [verdict_on(replace(made, pair=Pair(text="")), policy, 0) for made in measured]
    dropped = [(row_of[v.id], row_of[v.duplicate_of]) for v in mark_copies(verdicts, policy) if v.duplicate_of]
    wrong = [(copy[2], kept[2]) for copy, kept in dropped if copy[1] != kept[1]]
    firsts, cosines = {}, []
    for row, verdict in zip(rows, verdicts, strict=True):
        if (first := firsts.setdefault(row[1], verdict)) is not verdict:
            cosines.append(np.dot(*unpack([first.vectors, verdict.vectors])[0]))
    right = len(dropped) - len(wrong)
    caught = f"caught {right} of {len(cosines)} copies (least cosine {min(cosines or [0]):.3f}); "
    print(
        f"{name}: {caught if cosines else ''}dropped {len(wrong)} of {len(firsts)} other pictures", *wrong, flush=True
    )


def main():
    model, *names = sys.argv[1:] or ["siglip2-b16"]
    with Measurer(Scorer(model)) as measurer:
        for name in names or ("news-copies", "edits", "banners", "book-covers", "wiki-en", "flickr8k"):
            report(measurer, name)


if __name__ == "__main__":
    main()
