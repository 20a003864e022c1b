"""Measures how many copies a block of a picture catches, and how many other pictures it takes by mistake.

Usage: python -m benchmarks.takedowns DATA [MODEL]
"""

import hashlib
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.embeddings import Store, print_table
from pairsift.models.blocked_pictures import BlockedPictures, copies_block
from pairsift.models.image.decode import decode
from pairsift.models.image.thumbnail import thumbnail_of
from pairsift.models.signals.vectors import pack
from tests import copies

EDITED = slice(50, 66)  # The bounds were chosen on the pictures before these, and on the banners of lower seeds.
BANNER_SEEDS = range(20, 26)
DISTINCT = {"flickr8k": 1000, "coco": None, "wiki-en": None, "book-covers": None, "blog-en": None}


def main(data: str, model: str = "siglip2-b16") -> None:
    store, rng = Store(model), random.Random(1)

    def vectors_of(paths):
        thumbnails = (thumbnail_of(decode(path.read_bytes())[0]) for path in paths)
        rows = store.images(list(map(str, paths)))
        return [
            pack(store.policy.fingerprint, row, row, thumbnail) for row, thumbnail in zip(rows, thumbnails, strict=True)
        ]

    def saved(files):
        paths = [Path(tempfile.gettempdir(), "pairsift-takedowns", hashlib.sha256(file).hexdigest()) for file in files]
        paths[0].parent.mkdir(exist_ok=True)
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        return paths

    def matches(original, others):
        """Returns which are taken when they are stored already, and which when they come after the block."""
        block = copies_block("0" * 64, original)
        return [BlockedPictures([block], at_hand).matches(others) for at_hand in ({block: original}, {})]

    def pictures(name):
        found = (path for path in sorted(Path(data, name).rglob("*")) if path.suffix in (".jpg", ".jpeg", ".png"))
        return list({path.read_bytes(): path for path in found}.values())

    paths = [path for name in ("coco", "flickr8k", "wiki-en") for path in pictures(name)[EDITED]]
    originals, rows = vectors_of(paths), []
    for edit in copies.EDITS:
        edited = vectors_of(saved([edit(decode(path.read_bytes())[0], rng) for path in paths]))
        found = [matches(original, [copy]) for original, copy in zip(originals, edited, strict=True)]
        rows.append([edit.__name__, str(len(found)), *(str(sum(bool(f[when][0]) for f in found)) for when in (0, 1))])
    print_table("Copies that are taken", ["edit", "copies", "if stored", "if they come later"], rows)

    sets = {name: [pictures(name)[:limit]] for name, limit in DISTINCT.items()}
    sets["banners"], rows = [saved(copies.banners(seed)) for seed in BANNER_SEEDS], []
    for name, groups in sets.items():
        wrong = [0, 0]
        for group in groups:
            vectors = vectors_of(group)
            for n, original in enumerate(vectors):
                for when, found in enumerate(matches(original, vectors)):
                    others = [group[at] for at, match in enumerate(found) if match and at != n]
                    wrong[when] += bool(others)
                    if others:
                        print(when, group[n], *others, file=sys.stderr)
        rows.append([name, str(sum(map(len, groups))), *map(str, wrong)])
    print_table("Blocks that take another picture", ["set", "blocks", "if stored", "if it comes later"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
