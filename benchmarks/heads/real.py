"""The real pictures that set the heads' thresholds, and the others that the benchmark reports on."""

from pathlib import Path

from benchmarks.flickr import read_rows

PHOTOS = ("flickr8k", "coco")
WEB = ("news-en", "wiki-en", "blog-en", "web-zh")
TUNING, REPORTING = "val", "test"


def pictures_of(data, name, part):
    """Returns the paths of one part of a set. flickr8k has its own split, and any other set is split by picture."""
    if name == "flickr8k":
        rows = [row for row in read_rows(data / name / "captions.jsonl") if row["split"] == part]
        return sorted({Path(row["image"]) for row in rows})
    listed = next(path for kind in ("pairs", "images") if (path := data / name / f"{kind}.jsonl").exists())
    return sorted({Path(row["image"]) for row in read_rows(listed)})[part == REPORTING :: 2]


def files_of(data, name, part):
    return [path.read_bytes() for path in pictures_of(data, name, part)]
