"""The images of one directory, with the texts beside them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from batch.inputs.jsonl import LINE_CHARS
from batch.inputs.rows import ReadOptions, Source, printable, read_image
from batch.inputs.samples import Part, classify, sample_pair
from schemas.records import Pair

Sample = tuple[str, str | None, str | None, str | None]  # The stem, and the names of image, text and JSON.


def open_images(folder: Path, root: Path, options: ReadOptions, uncaptioned: bool) -> Source:
    """`uncaptioned` says whether an image with no text beside it is a pair, with empty text."""

    def pair(stem: str, image: str | None, text: str | None, sidecar: str | None) -> Pair:
        key = (folder.relative_to(root) / stem).as_posix()
        data = read_image(folder / image, printable(image)) if image else None
        return sample_pair(key, data, _read(folder, text), _read(folder, sidecar), options)

    count = sum(1 for _ in _samples(folder, uncaptioned))
    return Source(count, lambda: (partial(pair, *sample) for sample in _samples(folder, uncaptioned)))


def _samples(folder: Path, uncaptioned: bool) -> Iterator[Sample]:
    parts: dict[Part, dict[str, list[str]]] = {part: {} for part in Part}
    for name in sorted(entry.name for entry in folder.iterdir() if not entry.is_dir()):
        if found := classify(name):
            parts[found[1]].setdefault(found[0], []).append(name)
    images, texts, sidecars = parts[Part.IMAGE], parts[Part.TEXT], parts[Part.JSON]
    for stem, names in images.items():
        if uncaptioned or stem in texts or stem in sidecars:
            for name in names:
                yield stem, name, _beside(name, texts.get(stem)), _beside(name, sidecars.get(stem))
    if not images.keys().isdisjoint(texts):  # Elsewhere, a lone text file is a README or a licence.
        for stem, names in texts.items():
            if stem not in images and stem.lower() not in ("readme", "license", "licence"):
                yield stem, None, names[0], _beside(stem, sidecars.get(stem))


def _beside(image: str, names: list[str] | None) -> str | None:
    """a.jpg.txt is for a.jpg alone; a.txt is for a.jpg and a.png alike."""
    return min(names, key=lambda name: (not name.startswith(f"{image}."), len(name))) if names else None


def _read(folder: Path, name: str | None) -> bytes | None:
    if name is None or not (folder / name).is_file():
        return None
    with (folder / name).open("rb") as file:
        return file.read(LINE_CHARS)
