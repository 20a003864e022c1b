"""Groups files into samples. A sample is an image, with the text file and the JSON file that are named for it.

As in WebDataset, a file's key is its name up to the first dot, and only files of one key can belong together. But
people also put dots in names (`v1.2.jpg`), so within a key, files that share their whole stem are matched first.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from pairsift.batch.readers.image_bytes import is_image

MAX_FIELDS = 100  # More files with one key are no sample, but names that begin alike.

_IMAGE = r"jpe?g|jpe|jfif|png|webp|gif|avif|bmp|tiff?|ppm|pgm|ico|mpo|apng|avifs|svg|hei[cf]|jxl"
_NAME = re.compile(
    # a.b.jpg goes with a.b.txt, a.b.jpg.txt and a.b.caption.txt.
    rf"(?P<stem>.+?)(?:\.(?:{_IMAGE}|image|caption|text|meta|metadata))?"
    rf"\.(?:(?P<image>{_IMAGE})|(?P<text>txt|text|caption)|(?P<json>json))",
    re.IGNORECASE | re.DOTALL,
)
_FIELD = re.compile(r"\.[a-z][a-z_-]*\d{0,2}", re.IGNORECASE)  # `.input` or `.cam0`, and not the `.2` of v1.2.
_MASK = re.compile(r"\.(?:\w+_)?(?:seg|segmentation|masks?|depth|normals?|labels?|alpha)\d*", re.IGNORECASE)


class Part(StrEnum):
    IMAGE = "image"
    TEXT = "text"
    JSON = "json"
    UNNAMED_IMAGE = "unnamed image"  # Only its bytes show that it is one.

    @property
    def is_image(self) -> bool:
        return self in (Part.IMAGE, Part.UNNAMED_IMAGE)


class File(NamedTuple):
    name: str
    stem: str
    part: Part
    position: int  # This is its position in the tar, or in the sorted folder.


class Sample(NamedTuple):
    stem: str
    image: File | None
    text: File | None
    sidecar: File | None
    shares_sidecar: bool = False  # Whether images of other stems have the same JSON file.

    @property
    def files(self) -> list[File]:
        return [file for file in (self.image, self.text, self.sidecar) if file]


def classify(name: str) -> tuple[str, Part] | None:
    """Returns a file's stem and the part that its suffix names, or None for a hidden file or any other suffix."""
    match = _NAME.fullmatch(name)
    if match is None or is_hidden(name):
        return None
    return match["stem"], Part(str(match.lastgroup))


def identify(name: str, position: int, read_start: Callable[[], bytes]) -> File | None:
    """Returns None for a file that cannot be part of a sample. Its bytes are read only if its name does not tell."""
    if found := classify(name):
        return File(name, *found, position)
    if is_hidden(name) or not is_image(read_start()):
        return None
    stem, dot, suffix = name.rpartition(".")
    return File(name, stem if _FIELD.fullmatch(dot + suffix) else name, Part.UNNAMED_IMAGE, position)


def is_hidden(name: str) -> bool:
    return name.rpartition("/")[2].startswith(".")


def key_of(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + file.partition(".")[0]


def turns(files: list[File]) -> Iterator[list[File]]:
    """Splits one key's files wherever a name comes again, as it does in tars that were joined."""
    times = Counter(file.name for file in files)
    aliases = _image_aliases(files, times) if len(times) < len(files) else {}
    turn: dict[str, File] = {}
    for file in files:
        if (slot := aliases.get(file.name, file.name)) in turn:
            yield list(turn.values())
            turn = {}
        turn[slot] = file
    yield list(turn.values())


def _image_aliases(files: list[File], times: Counter[str]) -> dict[str, str]:
    """Gives one name to the images that take turns with a text, as 1.jpg and 1.png do in `1.jpg 1.txt 1.png 1.txt`.

    Where a text has two images or more each time that it comes, they are of one sample, and keep their names.
    """
    images = [file for file in files if file.part.is_image]
    texts = [file for file in files if not file.part.is_image]
    paired = {file.stem for file in images} & {file.stem for file in texts}
    slot = {file.name: f"{file.stem}/" if file.stem in paired else "/" for file in files}  # No file is named so.
    counts = Counter(slot[image.name] for image in images)
    single = {slot[text.name] for text in texts if counts[slot[text.name]] < 2 * times[text.name]}
    return {image.name: slot[image.name] for image in images if slot[image.name] in single}


def group(files: Sequence[File], *, in_tar: bool) -> list[Sample]:
    """Returns the samples among the files of one key. Some files may be in none."""
    key = key_of(files[0].name)
    parts = {file.part: file for file in files if file.stem == key}
    if len(parts) == len(files) and Part.IMAGE in parts and Part.UNNAMED_IMAGE not in parts:  # This is the usual case.
        return [Sample(key, parts[Part.IMAGE], parts.get(Part.TEXT), parts.get(Part.JSON))]
    samples = _Key(key, files, in_tar=in_tar).samples()
    # With neither an image's name nor a text, a file is more likely a backup or a camera's raw file than a sample.
    return [sample for sample in samples if [file.part for file in sample.files] != [Part.UNNAMED_IMAGE]]


def unused(files: Sequence[File], samples: list[Sample]) -> list[File]:
    used = {file for sample in samples for file in sample.files}
    return [file for file in files if file not in used]


class _Key:
    """The files of one key. Each image first takes the text and JSON of its own stem, and the rest then find images."""

    def __init__(self, key: str, files: Sequence[File], *, in_tar: bool) -> None:
        self._key, self._files, self._in_tar = key, files, in_tar
        by_part: dict[Part, dict[str, list[File]]] = {part: {} for part in Part}
        for file in files:
            by_part[file.part].setdefault(file.stem, []).append(file)
        self._images = by_part[Part.UNNAMED_IMAGE] | by_part[Part.IMAGE]
        self._texts, self._sidecars = by_part[Part.TEXT], by_part[Part.JSON]
        stems = [stem for stem in self._images if not self._is_extra(stem)] or list(self._images)
        self._by_stem = {stem: list(map(self._with_own_files, self._images[stem])) for stem in stems}
        self._own = [sample for samples in self._by_stem.values() for sample in samples]
        self._textless = [sample for sample in self._own if not sample.text]

    def samples(self) -> list[Sample]:
        further = [sample for text in self._unused(Part.TEXT, self._own) for sample in self._of_text(text)]
        captioned = {sample.image for sample in further}
        for sidecar in self._unused(Part.JSON, self._own + further):
            stem = sidecar.stem
            is_table = stem == self._key and len(self._files) > MAX_FIELDS  # train.json lists train.1.jpg and so on.
            owners = [] if is_table else self._owners(stem)
            is_of_a_sample = self._own and (self._is_field(stem) or (stem == self._key and self._in_tar))
            if not (owners or is_of_a_sample):
                further.append(Sample(stem, None, None, sidecar))
            is_shared = len({owner.stem for owner in owners}) > 1
            for owner in owners:
                if not (owner.text or owner.sidecar or owner.image in captioned):
                    further.append(owner._replace(sidecar=sidecar, shares_sidecar=is_shared))
                    captioned.add(owner.image)
        return [sample for sample in self._own if sample.text or sample.image not in captioned] + further

    def _with_own_files(self, image: File) -> Sample:
        namesakes = self._images[image.stem]
        text, sidecar = (_beside(image, namesakes, files) for files in (self._texts, self._sidecars))
        return Sample(image.stem, image, text, sidecar)

    def _of_text(self, text: File) -> list[Sample]:
        own = _beside(text, [], self._sidecars)
        shared = own or next(iter(self._sidecars.get(self._key, ())), None)
        samples = []
        for owner in self._owners(text.stem):
            stem = text.stem if owner.stem in (self._key, text.stem) else self._key
            samples.append(Sample(stem, owner.image, text, owner.sidecar or shared))
        return samples or [Sample(text.stem, None, text, own)]

    def _owners(self, stem: str) -> list[Sample]:
        """Returns the images that a text or JSON file belongs to, when it is no image's first choice."""
        if stem in self._by_stem:
            return self._by_stem[stem]
        if stem == self._key:  # In a folder, train.json is more likely to list train.1.jpg than to be its caption.
            return [sample for sample in self._textless if self._in_tar or self._is_field(sample.stem)]
        if self._key in self._by_stem:
            return [sample for sample in self._by_stem[self._key] if self._is_field(stem) or not sample.text]
        if not self._is_field(stem) or len(self._files) > MAX_FIELDS or len(self._textless) < len(self._own):
            return []
        fields = [sample for sample in self._own if self._is_field(sample.stem)]
        return fields if len(fields) == 1 or len(self._texts) <= 1 else []  # Else nothing shows which is for which.

    def _unused(self, part: Part, samples: list[Sample]) -> list[File]:
        return [file for file in unused(self._files, samples) if file.part is part]

    def _is_field(self, stem: str) -> bool:
        return bool(_FIELD.fullmatch(stem, len(self._key)))

    def _is_extra(self, stem: str) -> bool:
        """Says whether the image is a mask, or in a tar any further view, beside the sample's own picture."""
        if stem in self._texts or stem in self._sidecars:
            return False
        is_view = self._in_tar and self._key in self._images and self._is_field(stem)
        return is_view or bool(_MASK.fullmatch(stem, len(self._key)))


def _beside(image: File, namesakes: list[File], by_stem: dict[str, list[File]]) -> File | None:
    """Finds an image's own text or JSON file. a.jpg.txt is for a.jpg alone; a.txt is for a.jpg and a.png alike."""
    candidates = by_stem.get(image.stem, [])
    if candidates and len(namesakes) + len(candidates) > 2:
        others = tuple(f"{other.name}." for other in namesakes if other.name != other.stem)
        own = [file for file in candidates if file.name.startswith(f"{image.name}.")]
        candidates = own or [file for file in candidates if not file.name.startswith(others)]
    return min(candidates, key=lambda file: len(file.name), default=None)
