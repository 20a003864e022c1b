"""The images of one directory, with the texts beside them."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from batch.inputs.grouping import File, Sample, group, identify, key_of
from batch.inputs.image_bytes import SIGNATURE_BYTES
from batch.inputs.rows import ReadOptions, printable
from batch.inputs.samples import PART_BYTES, Findings, read_captions
from batch.inputs.source import LazyPair, Source, is_paperwork, survey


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
        rows = ((self._real(image), text) for table in self._tables for image, text in table.listed())
        hashes = np.fromiter((hash((image, part)) for image, text in rows for part in (None, text.strip())), np.int64)
        hashes.sort()
        return hashes

    def _real(self, image: Path) -> tuple[str, str]:
        folder, name = os.path.split(image)
        return "" if "\0" in folder else self._real_folder(folder), name


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    root: Path  # The INPUT that it lies in.
    has_reader: Callable[[str], bool]  # Whether a file of this name is a table or a tar.

    def lone_json(self) -> list[Path]:
        """The JSON files that are for no image, and so may be tables."""
        if not any(entry.name.lower().endswith(".json") for entry in self.path.iterdir()):
            return []
        samples, _ = self._samples()
        lone = [sample.sidecar for sample in samples if not sample.image and sample.sidecar]
        return sorted({self.path / file.name for file in lone if not is_paperwork(file.name)})

    def source(self, tables: Collection[Path], listed: Listed | None, options: ReadOptions) -> Source:
        """`tables` are the JSON files that were read as such."""
        found = Findings()
        count, fault = survey(self._rows(tables, listed, options, found))
        return found.source(self.path, count, fault, lambda: self._rows(tables, listed, options, Findings()))

    def _rows(
        self, tables: Collection[Path], listed: Listed | None, options: ReadOptions, found: Findings
    ) -> Iterator[LazyPair]:
        samples, extra = self._samples()
        # Where no image has a file of its kind beside it, a lone text or JSON file is no caption.
        has_texts = any(sample.image and sample.text for sample in samples)
        has_sidecars = any(sample.image and sample.sidecar for sample in samples)
        prefix = "" if self.path == self.root else f"{self.path.relative_to(self.root).as_posix()}/"
        unused = {file.name for sample in samples for file in sample[1:] if file}.union(extra)
        for stem, image, text, sidecar in samples:
            names = [file.name for file in (image, text, sidecar) if file]
            path = self.path / names[0]
            if not image and (
                path in tables or is_paperwork(names[0]) or not (has_texts or (has_sidecars and not text))
            ):
                continue
            captions = read_captions(prefix + stem, self._read(text), self._read(sidecar), options)
            # Beside a table, an image with no text of its own is the table's to give.
            if (listed or not image) and not (text or captions[0].text):
                continue
            unused.difference_update(names)
            read_image = partial(options.read_image, path, printable(names[0])) if image else None
            for caption in found.watch(captions, has_text_file=text is not None):
                if not (listed and isinstance(caption.text, str) and listed.has(path, caption.text)):
                    yield partial(caption.pair, read_image, options)
        for path in (self.path / name for name in sorted(unused)):
            if path not in tables and not (listed and listed.has(path)):
                found.unread.add(path.name, printable(str(path)))

    def _samples(self) -> tuple[list[Sample], list[str]]:
        """Those with an image first, by its name, and then the names of the files that are in no sample."""
        with os.scandir(self.path) as entries:
            names = sorted(entry.name for entry in entries if not entry.is_dir() and not self.has_reader(entry.name))
        by_key: dict[str, list[File]] = {}
        samples, extra = [], []
        for position, name in enumerate(names):
            if file := identify(name, position, partial(self._start, name)):
                by_key.setdefault(key_of(name), []).append(file)
            else:
                extra.append(name)
        for files in by_key.values():
            found, left = group(files, in_tar=False)
            samples += found
            extra += [file.name for file in left]
        return sorted(samples, key=lambda sample: sample.image is None), extra

    def _read(self, file: File | None) -> bytes | None:
        if file is None or not (path := self.path / file.name).is_file():
            return None
        with path.open("rb") as opened:
            return opened.read(min(os.fstat(opened.fileno()).st_size, PART_BYTES))

    def _start(self, name: str) -> bytes:
        """Nothing if it cannot be read, since it is then named as unread."""
        with suppress(OSError):
            if (self.path / name).is_file():  # A pipe would never answer.
                with (self.path / name).open("rb") as file:
                    return file.read(SIGNATURE_BYTES)
        return b""
