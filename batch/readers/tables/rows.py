"""Turns a row of named values into pairs. It finds which column is which, and makes a bad row a dead pair."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from pairsift.batch.readers.image_bytes import inline_image
from pairsift.batch.readers.tables.captions import Unpairable, match_captions, parse_list
from pairsift.schemas.limits import IMAGE_BYTES, image_too_large, truncate_to_limits
from pairsift.schemas.records import Fault, Pair, Reason

# The first name wins. Of two others in one file, neither does.
IMAGE_NAMES = (
    *("image", "jpg", "jpeg", "png", "webp", "img", "image_path", "img_path", "image_file", "image_name", "image_uri"),
    *("path", "file", "file_name", "file_path"),
)
TEXT_NAMES = ("text", "caption", "alt", "alt_text", "txt")
# These count only where none of the names above does.
IMAGE_LIST_NAMES = ("images", "image_paths", "file_names")
INLINE_IMAGE_NAMES = ("image_base64", "base64", "image_bytes")
TEXT_LIST_NAMES = ("captions", "sentences", "conversations")
URL_NAMES = ("url", "image_url", "img_url")
LANG_NAMES = ("lang", "language")
DOWNLOAD_FIRST = (
    "pairsift downloads nothing from a crawl: fetch the images with img2dataset "
    "(https://github.com/rom1504/img2dataset), and pass its output folder."
)

URL = re.compile(r"\s*(?:[a-z][a-z0-9+]+:)?//", re.IGNORECASE)
REFERENCE = re.compile(r"\s*(?:s3|file)://")

Row = Mapping[str, Any]


def read_image(path: Path, name: str) -> bytes | Fault:
    try:
        if not path.is_file():  # This also refuses a pipe or a device, which could be read for ever.
            return Fault(Reason.MISSING_IMAGE, f"there is no file {name}")
        if (size := path.stat().st_size) > IMAGE_BYTES:
            return image_too_large(size)
        with path.open("rb") as file:
            return file.read(size)  # It may grow meanwhile.
    except OSError as error:
        return Fault(Reason.MISSING_IMAGE, f"cannot read {name}: {error.strerror}")


@dataclass(frozen=True, slots=True)
class ReadOptions:
    image_column: str | None = None
    text_column: str | None = None
    encoding: str = "utf-8-sig"
    needs_text: bool = True
    keeps_references: bool = False  # Whether a pair may be sent with an image_uri, for a worker to read.
    read_reference: Callable[[str], bytes | Fault] | None = None
    read_image: Callable[[Path, str], bytes | Fault] = read_image

    @property
    def takes_references(self) -> bool:
        return self.keeps_references or self.read_reference is not None


@dataclass(frozen=True, slots=True)
class BadRow:
    """What stands in a file where a row should."""

    problem: str
    data: bytes = b""
    reason: Reason = Reason.BAD_ROW


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns that could be the image and the text, best first, and the labels that have one."""

    image: tuple[str, ...]
    text: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]
    all_texts: tuple[str, ...]  # `text`, then those that stand in where it is empty.
    lists: tuple[str, ...]  # Those whose names say that they hold lists.
    is_text_plain: bool  # Whether `text` is among TEXT_NAMES.


@lru_cache(maxsize=8)  # The cache is small, since one row's names may take megabytes.
def find_columns(names: tuple[str, ...], options: ReadOptions) -> Columns:
    folded = list(map(_fold, names))
    present = set(folded)

    def every(wanted: tuple[str, ...]) -> tuple[str, ...]:
        words = [word for word in dict.fromkeys(map(_fold, wanted)) if word in present]
        return tuple(name for word in words for name, own in zip(names, folded, strict=True) if own == word)

    def find(wanted: tuple[str, ...]) -> tuple[str, ...]:
        found = every(wanted)
        exact = [name for name in found if name == wanted[0]]
        return tuple(exact or [name for name in found if _fold(name) == _fold(wanted[0])] or found)

    if options.image_column:
        image = find((options.image_column,))
    else:
        image = find(IMAGE_NAMES) or find(IMAGE_LIST_NAMES + INLINE_IMAGE_NAMES)
    if options.text_column:
        text = all_texts = find((options.text_column,))
    else:
        # Elsewhere than in open_clip's table, a title is as likely to be the page's.
        text = find(TEXT_NAMES) or find(TEXT_LIST_NAMES) or (find(("title",)) if "filepath" in present else ())
        all_texts = tuple(dict.fromkeys(text + every(TEXT_NAMES + TEXT_LIST_NAMES)))
    labels = {"key": ("key",), "url": URL_NAMES, "source": ("source",), "lang": LANG_NAMES, "domain": ("domain",)}
    return Columns(
        image,
        text,
        tuple((label, found[0]) for label, wanted in labels.items() if (found := find(wanted))),
        all_texts,
        every(IMAGE_LIST_NAMES + TEXT_LIST_NAMES),
        bool(text and find(TEXT_NAMES)),
    )


def is_blank(value: Any) -> bool:
    return not (value.strip() if isinstance(value, str) else value != [] and _string(value))


@dataclass(frozen=True, slots=True)
class Draft:
    """One pair of a table's row. Calling it reads the image, and gives the pair."""

    image: Any  # As in the row, or a Fault.
    text: Any
    rest: Row
    image_column: str | None
    folders: Sequence[Path]  # A path starts in the first of these that has the file.
    options: ReadOptions

    def __call__(self) -> Pair:
        (image, path), rest, options, reference = self._cell(), self.rest, self.options, None
        if isinstance(image, str) and REFERENCE.match(image) and options.takes_references:
            path = reference = image.strip()
            image = options.read_reference(reference) if options.read_reference else None
        elif isinstance(image, str) and (name := image.strip()):
            inline = inline_image(name)
            path, image = (image, self._load(name)) if inline is None else (path, inline)
        elif not isinstance(image, bytes | Fault):
            image = _no_image(rest)
        if path and self.image_column and "key" in dict(find_columns(tuple(rest), options).labels):
            rest = {**rest, self.image_column: path}
        pair = make_pair(image, self.text, rest, path or None, options)
        return truncate_to_limits(replace(pair, image_uri=reference)) if reference else pair

    def listed(self) -> tuple[Path, str] | None:
        """Returns the image file that the row names, and its text."""
        image, path = self._cell()
        name = (image if isinstance(image, str) and inline_image(image.strip()) is None else path or "").strip()
        return (self._locate(name), _string(self.text)) if name else None

    def _cell(self) -> tuple[Any, str | None]:
        if not isinstance(self.image, dict):
            return self.image, None
        path = _string(self.image.get("path"))  # Hugging Face's datasets store an image this way.
        return self.image.get("bytes") or path, path

    def _load(self, name: str) -> bytes | Fault:
        if URL.match(name):
            return Fault(Reason.NO_IMAGE, f"the image is a URL. {DOWNLOAD_FIRST}")
        return self.options.read_image(self._locate(name), name)

    def _locate(self, name: str) -> Path:
        spellings = dict.fromkeys((name, name.replace("\\", "/")))  # A list that was made on Windows has backslashes.
        paths = [folder / spelling for folder in self.folders for spelling in spellings]
        return paths[0] if len(paths) == 1 else next(filter(os.path.isfile, paths), paths[0])


def split_row(row: Row, folders: Sequence[Path], options: ReadOptions) -> list[Draft]:
    """Returns a draft for each image with each of its captions, and always at least one."""
    columns, rest = find_columns(tuple(row), options), dict(row)
    name = columns.image[0] if columns.image else None
    try:
        cell = None if name is None else rest.pop(name)
        images = parse_list(cell) if name in columns.lists else cell
        matches = take_captions(rest, (images or [None]) if isinstance(images, list) else [images], columns, options)
    except Unpairable as error:
        return [Draft(Fault(Reason.BAD_ROW, str(error)), None, row, None, folders, options)]
    return [Draft(image, caption, rest, name, folders, options) for image, caption in matches]


def take_captions(
    row: dict[str, Any], images: list[Any], columns: Columns, options: ReadOptions
) -> list[tuple[Any, Any]]:
    """Pairs each image with each caption in the best column that is not blank. What it leaves in `row` is metadata."""
    filled = [name for name in columns.all_texts if not is_blank(row.get(name))]
    name = next(iter([*filled, *columns.text]), None)
    text = row.get(name) if name and options.needs_text else None
    matches, has_more = match_captions(images, parse_list(text) if name in columns.lists else text)
    if columns.text and columns.text[0] != name:
        row.pop(columns.text[0], None)
    if name and not has_more:
        row.pop(name, None)
    return matches


def make_pair(image: bytes | Fault | None, text: Any, rest: Row, default_key: str | None, options: ReadOptions) -> Pair:
    """Builds a pair, whose labels and metadata come from the row's other columns in `rest`."""
    metadata = dict(rest)
    labels = {
        label: _string(metadata.pop(name)) or None
        for label, name in find_columns(tuple(rest), options).labels
        if not isinstance(rest[name], list | Mapping)
    }
    fault = image if isinstance(image, Fault) else None
    if isinstance(text, list | Mapping):
        fault = Fault(Reason.BAD_ROW, f"the text is a {type(text).__name__}: give each caption a row of its own")
        metadata["text"], text = text, ""
    try:
        encoded = to_json(metadata, inf_nan_mode="null", bytes_mode="base64", fallback=str).decode()
    except PydanticSerializationError:
        fault, encoded = Fault(Reason.BAD_ROW, "the metadata is nested too deeply"), None
    pair = Pair(
        image=image if isinstance(image, bytes) else None,
        text=_string(text),
        key=labels.get("key") or default_key,
        url=labels.get("url"),
        source=labels.get("source"),
        lang=labels.get("lang"),
        domain=labels.get("domain"),
        metadata=encoded if metadata else None,
        fault=fault,
    )
    return truncate_to_limits(pair)


def bad_row(where: str, problem: str, data: bytes, reason: Reason = Reason.BAD_ROW) -> Pair:
    where = printable(where)
    return truncate_to_limits(Pair(key=where, fault=Fault(reason, f"{where}: {problem}", data)))


def printable(name: str) -> str:
    """Makes a file's name valid UTF-8, which a name need not be but a record's strings must."""
    return name.encode(errors="backslashreplace").decode()


def _no_image(row: Row) -> Fault:
    if str(row.get("status")).startswith("failed"):  # img2dataset keeps a row for each failure.
        return Fault(Reason.DOWNLOAD_FAILED, f"{row['status']}: {row.get('error_message')}")
    return Fault(Reason.NO_IMAGE, "the row has neither an image's path nor its bytes")


def _string(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _fold(name: str) -> str:
    return "".join(name.casefold().replace("_", "").replace("-", "").split())
