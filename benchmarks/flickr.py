"""Writes a split of flickr8k as JSON Lines. The shipped policies are calibrated on its val split.

python -m benchmarks.flickr val.jsonl
"""

import argparse
import json
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path("../shared/data")
LANGUAGES = ("en", "de", "fr", "cs", "ar", "zh")


def read_rows(path: Path) -> list[dict[str, Any]]:
    whole_path = cache(lambda image: str((path.parent / image).resolve()))
    with path.open(encoding="utf-8") as file:
        return [row | {"image": whole_path(row["image"])} for row in map(json.loads, file)]


def flickr_rows(data: Path, split: str, photos: int = 1000, captions: int = 2) -> list[dict[str, Any]]:
    """The first photos by name, with their first captions in each language."""
    rows = [row for row in read_rows(data / "flickr8k/captions.jsonl") if row["split"] == split]
    chosen, taken, kept = set(sorted({row["image"] for row in rows})[:photos]), Counter[tuple[str, str]](), []
    for row in rows:
        taken[row["image"], row["lang"]] += 1
        if row["image"] in chosen and taken[row["image"], row["lang"]] <= captions:
            kept.append(row)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--captions", type=int, default=2, help="for each photo and language")
    arguments = parser.parse_args()
    rows = flickr_rows(arguments.data, arguments.split, arguments.photos, arguments.captions)
    arguments.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
