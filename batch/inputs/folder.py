"""The images of one directory, with the texts beside them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from batch.inputs.rows import ReadOptions, Source, printable
from batch.inputs.samples import PART_BYTES, Part, classify, may_hold_texts, sample_pair
from schemas.records import Pair

Sample = tuple[str, str | None, str | None, str | None]  # The stem, and the names of image, text and JSON.


def open_images(folder: Path, root: Path, others: list[str], options: ReadOptions, uncaptioned: bool) -> Source:
    """`others` are its files that no other reader takes. `uncaptioned` makes an image with no text a pair too."""

    def pair(stem: str, image: str | None, text: str | None, sidecar: str | None) -> Pair:
        key = (folder.relative_to(root) / stem).as_posix()
        data = options.read_image(folder / image, printable(image)) if image else None
        return sample_pair(key, data, _read(folder, text), _read(folder, sidecar), options)

    def samples() -> Iterator[Sample]:
        for sample in _samples(folder):
            if uncaptioned or sample[2] or (sample[3] and pair(sample[0], None, None, sample[3]).text):
                yield sample

    count, has_texts, used = 0, False, set()
    for _, _, text, sidecar in samples():
        count, has_texts = count + 1, has_texts or bool(text)
        used |= {text, sidecar}
    unread = [str(folder / name) for name in others if name not in used and may_hold_texts(name)]
    return Source(count, lambda: (partial(pair, *sample) for sample in samples()), has_texts, sorted(unread)[:5])


def _samples(folder: Path) -> Iterator[Sample]:
    parts: dict[Part, dict[str, list[str]]] = {part: {} for part in Part}
    for name in sorted(entry.name for entry in folder.iterdir() if not entry.is_dir()):
        if found := classify(name):
            parts[found[1]].setdefault(found[0], []).append(name)
    images, texts, sidecars = parts[Part.IMAGE], parts[Part.TEXT], parts[Part.JSON]
    for stem, names in images.items():
        for name in names:
            yield stem, name, _beside(name, names, texts.get(stem, [])), _beside(name, names, sidecars.get(stem, []))
    if not images.keys().isdisjoint(texts):  # Elsewhere, a lone text file is no caption.
        for stem, names in texts.items():
            if stem not in images and may_hold_texts(names[0]):
                yield stem, None, names[0], _beside(stem, [], sidecars.get(stem, []))


def _beside(image: str, namesakes: list[str], candidates: list[str]) -> str | None:
    """a.jpg.txt is for a.jpg alone; a.txt is for a.jpg and a.png alike."""
    own = [name for name in candidates if name.startswith(f"{image}.")]
    shared = [name for name in candidates if not name.startswith(tuple(f"{other}." for other in namesakes))]
    return min(own or shared, key=len, default=None)


def _read(folder: Path, name: str | None) -> bytes | None:
    if name is None or not (folder / name).is_file():
        return None
    with (folder / name).open("rb") as file:
        return file.read(PART_BYTES)
