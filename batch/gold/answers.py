"""Holds the labels of a gold set while it is being labelled, and saves them after each answer."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pairsift.batch.gold.labels import CHARACTERS, JSON_LINES, Label, read_labels, relative, write_rows
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import exclusive_lock


class Answers:
    """The labels so far. Rows that are in `out` already keep all their columns, even if the gold set lacks them."""

    def __init__(self, frames: list[Label], earlier: list[Label], out: Path) -> None:
        self.frames, self._out, self._lock = frames, out, threading.Lock()
        self._written = self._on_disk()
        self._keys = [frame.image.resolve() for frame in frames]
        self._rows = {label.image.resolve(): label for label in earlier}
        for key, frame in zip(self._keys, frames, strict=True):
            if frame.characters is not None and (key not in self._rows or self._rows[key].characters is None):
                self._rows[key] = frame
        self._names = {label.image.resolve(): relative(label.image, out) for label in [*frames, *earlier]}

    def given(self) -> list[tuple[str, ...] | None]:
        rows = self._rows
        return [rows[key].characters if key in rows else None for key in self._keys]

    def give(self, index: int, names: tuple[str, ...]) -> None:
        with self._lock:
            if self._on_disk() != self._written:
                raise PairsiftError(f"{self._out.name} has been changed by another program. Start gold label again.")
            key = self._keys[index]
            rows = self._rows | {key: replace(self._rows.get(key, self.frames[index]), characters=names)}
            lines = ({"image": self._names[key], CHARACTERS: row.characters, **row.rest} for key, row in rows.items())
            write_rows(self._out, lines)
            self._rows, self._written = rows, self._on_disk()

    def _on_disk(self) -> bytes | None:
        return self._out.read_bytes() if self._out.exists() else None


@contextmanager
def open_answers(gold: Path, out: Path, cast: Sequence[str], encoding: str) -> Iterator[Answers]:
    if out.suffix.lower() not in JSON_LINES:
        raise PairsiftError(f"Labels are written as JSON Lines. Name the file {out.stem}.jsonl.")
    if not (frames := read_labels(gold, cast, encoding)):
        raise PairsiftError(f"{gold} has no frames.")
    if missing := next((frame for frame in frames if not frame.image.is_file()), None):
        raise PairsiftError(f"{missing.where}: there is no file {str(missing.image)!r}.")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with exclusive_lock(out.with_name(f".{out.name}.lock"), f"Another pairsift is writing to {out} now."):
        earlier = read_labels(out, cast) if out.exists() else []
        if earlier and out != gold.resolve() and all(label.characters is None for label in earlier):
            raise PairsiftError(f"{out} holds something other than labels. Choose another --out.")
        yield Answers(frames, earlier, out)
