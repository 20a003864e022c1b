"""The values that the API takes and returns."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from pairsift.batch.readers.tables.lines import SURROGATE
from pairsift.batch.readers.tables.rows import ReadOptions, make_pair, printable, read_image
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.verdict_rows import signal_values, verdict_row
from pairsift.models.image.decode import to_eight_bit, turn_upright
from pairsift.schemas import records
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES
from pairsift.schemas.records import Fault, Reason, Route
from pairsift.schemas.routing.needs import LABELS
from pairsift.schemas.wire.codec import id_of

StrPath = str | os.PathLike[str]

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its text. The image is a file's bytes, a file's path, or a PIL image.

    `key` is your own name for the pair, and comes back in its verdict. `lang` and `domain` choose the policy's band.
    `metadata` holds further columns, which are stored with the pair as JSON.
    """

    image: bytes | StrPath | Image.Image = field(repr=False)
    text: str
    key: str | None = None
    url: str | None = None
    source: str | None = None
    lang: str | None = None
    domain: str | None = None
    metadata: Mapping[str, Any] | None = None
    _image: bytes | Path | Fault = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise PairsiftError(f'A pair\'s text must be a str, not {type(self.text).__name__}. For no text, pass "".')
        if not isinstance(self.metadata, Mapping | None):
            raise PairsiftError(f"A pair's metadata must be a dict, not {type(self.metadata).__name__}.")
        object.__setattr__(self, "_image", _bytes_or_path(self.image))

    @property
    def id(self) -> str:
        """The id of this pair's verdict, which is a hash of the image's bytes and the text."""
        return id_of(self._record())

    def _record(self) -> records.Pair:
        """Reads the image, and builds the pair as the readers of files would from a row with these columns."""
        image, key = self._image, None
        if isinstance(image, Path):
            image = read_image(image, key := printable(str(image)))
        labels = {name: _encodable(str(value)) for name in LABELS if (value := getattr(self, name)) is not None}
        columns = {str(name): value for name, value in (self.metadata or {}).items()}
        return make_pair(image, _encodable(self.text), columns | labels, key, ReadOptions())


def pair_records(pairs: Iterable[Pair]) -> Iterator[records.Pair]:
    if isinstance(pairs, Pair):
        raise PairsiftError("Pass a list of pairs, even if it holds only one.")
    for pair in pairs:
        if not isinstance(pair, Pair):
            raise PairsiftError(f"Each pair must be a pairsift.Pair(image, text), not {type(pair).__name__}.")
        yield pair._record()


def _bytes_or_path(image: object) -> bytes | Path | Fault:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        return _encode(image)  # This cannot wait, because the caller may close or change the image.
    raise PairsiftError(f"A pair's image must be bytes, a path or a PIL image, not {type(image).__name__}.")


def _encode(image: Image.Image) -> bytes | Fault:
    """Saves the image upright as a PNG, which loses nothing, or as a JPEG if the PNG would be over the size limit."""
    try:
        upright = turn_upright(image.copy())
        if upright.mode == "F" or (upright.mode == "I" and np.asarray(upright).max() > 255):
            upright = to_eight_bit(upright)
        if upright.mode not in PNG_MODES:
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.save(file := io.BytesIO(), "PNG", compress_level=1)
        if file.tell() > IMAGE_BYTES and upright.mode in ("L", "RGB"):
            upright.save(file := io.BytesIO(), "JPEG", quality=95)
    except MemoryError:
        raise
    except Exception as error:  # Pillow reads a file only when its pixels are needed, and raises nearly every type.
        return Fault(Reason.BROKEN_IMAGE, f"the PIL image cannot be read: {error}")
    return file.getvalue()


def _encodable(text: str) -> str:
    """Replaces half an emoji, which UTF-8 cannot hold, as the reader of JSON Lines does."""
    return SURROGATE.sub("\ufffd", text)


@dataclass(frozen=True, slots=True)
class Verdict:
    """Where a pair went, and why. A dead pair has no `score`, and its `detail` says what was wrong with it.

    `failed` has the reasons of all the rules that it failed. It has a `margin` only under a policy with a bank.
    If it was re-captioned, `original_text` is set, and `text`, `lang`, `score` and `margin` are the new caption's.
    If cleaning changed its text, `uncleaned_text` is the one that was crawled.
    A `near_duplicate` has the id of the pair that is kept instead in `duplicate_of`.
    """

    id: str
    key: str | None
    text: str
    lang: str
    score: float | None
    margin: float | None
    route: Route
    reason: Reason
    failed: tuple[Reason, ...]
    detail: str | None
    duplicate_of: str | None
    original_text: str | None
    uncleaned_text: str | None
    signals: Mapping[str, float | str | None] = field(hash=False)
    _record: records.Verdict = field(repr=False)

    @classmethod
    def _of(cls, record: records.Verdict) -> Self:
        row: dict[str, Any] = verdict_row(record) | {"route": record.route, "reason": record.reason}
        row |= {"failed": record.failed, "signals": signal_values(record), "_record": record}
        return cls(**{name: row[name] for name in cls.__dataclass_fields__})

    def to_dict(self) -> dict[str, Any]:
        """Returns every column of this verdict, as in verdicts.parquet."""
        return verdict_row(self._record)


@dataclass(frozen=True, slots=True)
class Summary:
    """The counts of a finished run. `noise_rate` is the estimated share of mismatches in the feed, if it is known."""

    out: Path
    submitted: int
    duplicates: int
    routes: Mapping[Route, int]
    reasons: Mapping[Reason, int]
    retention: float | None
    noise_rate: float | None

    @classmethod
    def _of(cls, out: Path, tally: Tally) -> Self:
        counts: dict[str, Any] = tally.summary() | {"out": out}
        return cls(**{name: counts[name] for name in cls.__dataclass_fields__})
