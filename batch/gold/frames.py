"""Reads the images of any input, with or without texts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq

from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.samples.grouping import Part, classify
from pairsift.batch.readers.tables.rows import ReadOptions, printable, read_image
from pairsift.batch.writers.out_dir import VERDICTS
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.records import Fault, Reason, Route


@dataclass(frozen=True, slots=True)
class Frame:
    name: str  # Error messages name the frame by this.
    data: bytes | Fault
    path: Path | None = None  # It is None for an image inside a tar, a table or a topic.

    @classmethod
    def at(cls, path: Path, name: str | None = None) -> "Frame":
        return cls(name or printable(str(path)), read_image(path, printable(str(path))), path)

    def picture(self) -> Picture:
        """Decodes the frame in the same way as a worker does for a detector."""
        if isinstance(self.data, Fault):
            raise PairsiftError(f"{self.name}: {self.data.detail}.")
        try:
            return Picture.of(self.data)
        except Unreadable as error:
            raise PairsiftError(f"{self.name}: {error.fault.detail}.") from error


@dataclass(frozen=True, slots=True)
class Frames:
    count: int
    read: Callable[[], Iterator[Frame]]


def open_frames(paths: Sequence[Path], options: ReadOptions) -> Frames:
    """Opens and counts the frames in `paths`, each of which is an INPUT or an image file."""
    files = [path for path in paths if path.is_file() and (kind := classify(path.name)) and kind[1] is Part.IMAGE]
    opened: list[Path] = []

    def remembering(path: Path, name: str) -> bytes | Fault:
        opened.append(path)
        return read_image(path, name)

    others = sorted(set(paths) - set(files))
    inputs = open_inputs(others, replace(options, needs_text=False, read_image=remembering)) if others else None

    def read() -> Iterator[Frame]:
        yield from map(Frame.at, files)
        opened.clear()
        for pair in inputs.pairs() if inputs else ():
            yield Frame(pair.key or "a row", pair.image or pair.fault or b"", opened[-1] if opened else None)
            opened.clear()

    return Frames(len(files) + (inputs.count if inputs else 0), read)


def picture_ids(folder: Path, only_accepted: bool) -> set[str]:
    """Returns the ids of an output folder's pairs whose images are not blocked, junk or too small."""
    routes = [Route.ACCEPT] if only_accepted else [Route.ACCEPT, Route.RECAPTION, Route.DROP]
    unfit = [Reason.BLOCKED, Reason.JUNK_IMAGE, Reason.SMALL_IMAGE]
    table = pq.read_table(
        folder / VERDICTS, columns=["id"], filters=[("route", "in", routes), ("reason", "not in", unfit)]
    )
    return set(table["id"].to_pylist())
