"""Reads the images of one directory, with the texts beside them."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from pairsift.batch.readers.image_bytes import SIGNATURE_BYTES
from pairsift.batch.readers.samples.grouping import File, Part, Sample, group, identify, key_of
from pairsift.batch.readers.samples.pairs import PART_BYTES, Findings, has_caption, open_samples, read_captions
from pairsift.batch.readers.source import LazyPair, Source, is_paperwork
from pairsift.batch.readers.tables.rows import Draft, ReadOptions, printable


class Listed:
    """The images that a folder's tables name, and their texts, as two hashes a row. Read when first asked."""

    def __init__(self, tables: Sequence[Source]) -> None:
        self._tables = tables
        self._real_folder = lru_cache(maxsize=1024)(os.path.realpath)

    def has(self, image: Path, text: str | None = None) -> bool:
        wanted = hash((self._real(image), text and text.strip()))
        at = self._hashes.searchsorted(wanted)
        return bool(at < len(self._hashes) and self._hashes[at] == wanted)

    @cached_property
    def _hashes(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        drafts = (row for table in self._tables for row in table.rows() if isinstance(row, Draft))
        rows = ((self._real(image), text) for image, text in filter(None, map(Draft.listed, drafts)))
        hashes = np.fromiter((hash((image, part)) for image, text in rows for part in (None, text.strip())), np.int64)
        hashes.sort()
        return hashes

    def _real(self, image: Path) -> tuple[str, str]:
        folder, name = os.path.split(image)
        return "" if "\0" in folder else self._real_folder(folder), name


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    root: Path  # This is the INPUT that the directory lies in.
    other_suffixes: tuple[str, ...]  # These mark tables and tars, which have readers of their own.

    def lone_json(self) -> list[Path]:
        """Returns the JSON files that belong to no image, and so may be tables."""
        if not any(entry.name.lower().endswith(".json") for entry in self.path.iterdir()):
            return []
        samples, _ = self._samples()
        lone = [sample.sidecar for sample in samples if not sample.image and sample.sidecar]
        return sorted({self.path / file.name for file in lone if not is_paperwork(file.name)})

    def source(self, tables: Collection[Path], listed: Listed | None, options: ReadOptions) -> Source:
        """`tables` are the JSON files that were read as such."""
        return open_samples(self.path, partial(self._rows, tables, listed, options))

    def _rows(
        self, tables: Collection[Path], listed: Listed | None, options: ReadOptions, found: Findings
    ) -> Iterator[LazyPair]:
        samples, unused = self._samples()
        # Where no image has a file of its kind beside it, a lone text or JSON file is no caption.
        has_texts = any(sample.image and sample.text for sample in samples)
        has_sidecars = any(sample.image and sample.sidecar for sample in samples)
        prefix = "" if self.path == self.root else f"{self.path.relative_to(self.root).as_posix()}/"
        for sample in samples:
            stem, image, text, sidecar, is_shared = sample
            path = self.path / sample.files[0].name
            if not image and (
                path in tables or is_paperwork(path.name) or not (has_texts or (has_sidecars and not text))
            ):
                continue
            captions = read_captions(prefix + stem, self._read(text), self._read(sidecar), options, is_shared=is_shared)
            # Beside a table, an image with no text of its own is the table's to give.
            if (listed or not image) and not (text or has_caption(captions)):
                continue
            for file in sample.files:
                unused.pop(file.name, None)
            read_image = partial(options.read_image, path, printable(path.name)) if image else None
            for caption in found.watch(captions, has_text_file=text is not None):
                if not (listed and isinstance(caption.text, str) and listed.has(path, caption.text)):
                    yield partial(caption.pair, read_image, options)
        for name, part in unused.items():
            # The first question to `listed` reads every table again, which a README is not worth.
            is_listed = part and part.is_image and listed and listed.has(self.path / name)
            if not (is_listed or self.path / name in tables):
                found.unread.add(name, printable(str(self.path / name)))

    def _samples(self) -> tuple[list[Sample], dict[str, Part | None]]:
        """Returns the samples, and each file's part by name. Samples with an image come first, in its name's order."""
        with os.scandir(self.path) as entries:
            names = sorted(entry.name for entry in entries if not entry.is_dir())
        by_key: dict[str, list[File]] = {}
        parts = {}
        for position, name in enumerate(name for name in names if not name.lower().endswith(self.other_suffixes)):
            if file := identify(name, position, partial(self._start, name)):
                by_key.setdefault(key_of(name), []).append(file)
            parts[name] = file.part if file else None
        samples = [sample for files in by_key.values() for sample in group(files, in_tar=False)]
        return sorted(samples, key=lambda sample: sample.image is None), parts

    def _read(self, file: File | None) -> bytes | None:
        if file is None or not (path := self.path / file.name).is_file():
            return None
        with path.open("rb") as opened:
            return opened.read(min(os.fstat(opened.fileno()).st_size, PART_BYTES))

    def _start(self, name: str) -> bytes:
        """Returns a file's first bytes, or none if it cannot be read, since it is then reported as unread."""
        with suppress(OSError):
            if (self.path / name).is_file():  # A pipe would never answer.
                with (self.path / name).open("rb") as file:
                    return file.read(SIGNATURE_BYTES)
        return b""
