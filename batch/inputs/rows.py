"""From a row of named values to a pair: which column is which, and what a bad row becomes."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from schemas.errors import PairsiftError
from schemas.limits import IMAGE_BYTES, image_too_large, sendable
from schemas.records import Fault, Pair, Reason

# The first name wins. Of two others in one file, neither does.
IMAGE_NAMES = (
    *("image", "jpg", "jpeg", "png", "webp", "img", "image_path", "img_path", "image_file", "image_name", "image_uri"),
    *("path", "file", "file_name", "file_path"),
)
TEXT_NAMES = ("text", "caption", "alt", "alt_text", "txt")
URL_NAMES = ("url", "image_url", "img_url")
LANG_NAMES = ("lang", "language")
SAMPLED_ROWS = 1000
LISTED_COLUMNS = 20
DOWNLOAD_FIRST = (
    "pairsift downloads nothing from a crawl: fetch the images with img2dataset "
    "(https://github.com/rom1504/img2dataset), and pass its output folder."
)

_URL = re.compile(r"\s*(?:[a-z][a-z0-9+]+:)?//", re.IGNORECASE)
_REFERENCE = re.compile(r"\s*(?:s3|file)://")

Row = Mapping[str, Any]
LazyPair = Callable[[], Pair]  # Reads the image. Call it before taking the next one.


def read_image(path: Path, name: str) -> bytes | Fault:
    try:
        if not path.is_file():  # Also a pipe or a device, which could be read for ever.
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


@dataclass(frozen=True, slots=True)
class Source:
    """One file or folder that has been checked and counted."""

    count: int
    rows: Callable[[], Iterator[LazyPair]]
    has_texts: bool = True  # False for images of which none has a text file.
    passed_over: Sequence[str] = ()  # Files that were not read, and might hold texts.


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns that could be the image and the text, best first, and the labels that have one."""

    image: tuple[str, ...]
    text: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]


@lru_cache(maxsize=8)  # Few, since one row's names may take megabytes.
def find_columns(names: tuple[str, ...], options: ReadOptions) -> Columns:
    folded = list(map(_fold, names))
    present = set(folded)

    def find(wanted: tuple[str, ...]) -> tuple[str, ...]:
        words = [word for word in dict.fromkeys(map(_fold, wanted)) if word in present]
        found = [name for word in words for name, own in zip(names, folded, strict=True) if own == word]
        exact = [name for name in found if name == wanted[0]]
        return tuple(exact or [name for name in found if _fold(name) == _fold(wanted[0])] or found)

    labels = {"key": ("key",), "url": URL_NAMES, "source": ("source",), "lang": LANG_NAMES, "domain": ("domain",)}
    return Columns(
        find((options.image_column,) if options.image_column else IMAGE_NAMES),
        find((options.text_column,) if options.text_column else TEXT_NAMES),
        tuple((label, found[0]) for label, wanted in labels.items() if (found := find(wanted))),
    )


def check_rows(where: Path, rows: Iterable[Row], options: ReadOptions) -> None:
    """Refuses a table whose first rows show that it holds no pairs, or leave open which column is meant."""
    names: dict[str, None] = {}
    has_text = has_image = has_local_image = has_url = False
    for row in rows:
        columns = find_columns(tuple(row), options)
        for role, found in (("image", columns.image), ("text", columns.text)):
            if len(found) > 1 and (role == "image" or options.needs_text):
                raise PairsiftError(f"{where}: {' and '.join(found)} could each be the {role}. Pass --{role}-column.")
        if len(names) < LISTED_COLUMNS:
            names |= dict.fromkeys(row)
        image = row[columns.image[0]] if columns.image else None
        is_url = isinstance(image, str) and bool(_URL.match(image)) and not _REFERENCE.match(image)
        if (
            isinstance(image, str)
            and _REFERENCE.match(image)
            and not (options.keeps_references or options.read_reference)
        ):
            raise PairsiftError(f"{where} has images in a store. `run` and `score` read those with --allow-images.")
        has_text |= bool(columns.text)
        has_image |= bool(columns.image)
        has_local_image |= bool(image) and not is_url
        has_url |= is_url or (not columns.image and "url" in dict(columns.labels))
    if has_url and not has_local_image and (has_image or not options.image_column):
        raise PairsiftError(
            f"{where} has only image URLs. {DOWNLOAD_FIRST} If a column has paths, pass --image-column."
        )
    for role, present in (("image", has_image), ("text", has_text or not options.needs_text)):
        if names and not present:
            listing = ", ".join(map(repr, list(names)[:LISTED_COLUMNS]))
            raise PairsiftError(f"{where} has no {role} column among {listing}. Name it with --{role}-column.")


def row_pair(row: Row, base: Path, options: ReadOptions) -> Pair:
    """The pair in a table's row. A path is relative to `base`."""
    columns = find_columns(tuple(row), options)
    rest = dict(row)
    image = rest.pop(columns.image[0]) if columns.image else None
    text = rest.pop(columns.text[0], None) if columns.text else None
    path = reference = None
    if isinstance(image, Mapping):  # As Hugging Face's datasets store an image.
        path = _string(image.get("path"))
        image = image.get("bytes") or path
    if isinstance(image, str) and _REFERENCE.match(image) and (options.keeps_references or options.read_reference):
        path = reference = image.strip()
        image = options.read_reference(reference) if options.read_reference else None
    elif isinstance(image, str) and image.strip():
        path, image = image, _load(base, image.strip(), options)
    elif not isinstance(image, bytes):
        image = _no_image(rest)
    if path and "key" in dict(columns.labels):
        rest[columns.image[0]] = path
    pair = make_pair(image, text, rest, path or None, options)
    return sendable(replace(pair, image_uri=reference)) if reference else pair


def make_pair(image: bytes | Fault | None, text: Any, rest: Row, default_key: str | None, options: ReadOptions) -> Pair:
    """`rest` has the labels and the metadata."""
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
    return sendable(pair)


def bad_row(where: str, problem: str, data: bytes, reason: Reason = Reason.BAD_ROW) -> Pair:
    where = printable(where)
    return sendable(Pair(key=where, fault=Fault(reason, f"{where}: {problem}", data)))


def printable(name: str) -> str:
    """A file's name need not be UTF-8, but a record's strings must."""
    return name.encode(errors="backslashreplace").decode()


def _load(base: Path, name: str, options: ReadOptions) -> bytes | Fault:
    if _URL.match(name):
        return Fault(Reason.NO_IMAGE, f"the image is a URL. {DOWNLOAD_FIRST}")
    image = options.read_image(base / name, name)
    if isinstance(image, Fault) and "\\" in name:  # A list made on Windows.
        return options.read_image(base / name.replace("\\", "/"), name)
    return image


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
