"""INPUT arguments to one checked, counted stream of pairs, in the same order every time."""

import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from batch.inputs.delimited import open_delimited
from batch.inputs.folder import open_images
from batch.inputs.jsonl import open_jsonl
from batch.inputs.parquet import column_names, open_parquet
from batch.inputs.rows import ReadOptions, Source, find_columns
from batch.inputs.tar import open_tar
from batch.out_dir import WORK_DIR
from schemas.errors import PairsiftError
from schemas.records import Pair

log = logging.getLogger(f"pairsift.{__name__}")

Opener = Callable[[Path, ReadOptions], Source]

TABLES: dict[str, Opener] = {
    ".jsonl": open_jsonl,
    ".ndjson": open_jsonl,
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".parquet": open_parquet,
}
TARS: dict[str, Opener] = dict.fromkeys((".tar", ".tar.gz", ".tgz"), open_tar)
WHEN_NAMED: dict[str, Opener] = {".json": open_jsonl, ".txt": open_delimited}  # In a folder, these go with images.


@dataclass(frozen=True, slots=True)
class Inputs:
    sources: list[Source]

    @property
    def count(self) -> int:
        return sum(source.count for source in self.sources)

    def pairs(self) -> Iterator[Pair]:
        return (row() for source in self.sources for row in source.rows())

    def pairs_at(self, positions: Collection[int]) -> Iterator[Pair]:
        """Opens only the files, and reads only the images, that it needs."""
        start = 0
        for source in self.sources:
            if wanted := {position - start for position in positions if 0 <= position - start < source.count}:
                rows = itertools.islice(source.rows(), max(wanted) + 1)
                yield from (row() for index, row in enumerate(rows) if index in wanted)
            start += source.count


def open_inputs(paths: Sequence[Path], options: ReadOptions) -> Inputs:
    """Looks at every file first, so that one which holds no pairs is refused before any work is done."""
    sources = [source for path in paths for source in _open(path, options) if source.count]
    if not sources:
        raise PairsiftError(f"There are no pairs in {', '.join(map(str, paths))}.")
    return Inputs(sources)


def _open(path: Path, options: ReadOptions) -> Iterator[Source]:
    if path.is_dir():
        yield from _walk(path, options)
    elif not path.exists():
        raise PairsiftError(f"There is no file or folder {path}.")
    elif path.is_file() and (opener := _opener(path, TABLES | TARS | WHEN_NAMED)):
        if _describes_shard(path, options):
            log.info("Skipping %s: it only describes the shard beside it", path)
        else:
            yield opener(path, options)
    else:
        raise PairsiftError(
            f"{path} is no input. Pass a file ending in {', '.join(TABLES | TARS)}, or a folder of those or of images."
        )


def _walk(root: Path, options: ReadOptions) -> Iterator[Source]:
    def fail(error: OSError) -> None:
        raise error

    with_table: set[Path] = set()
    visited: set[Path] = set()  # Links may form a circle.
    for name, folders, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited or (folder != root and (folder / WORK_DIR).exists()):  # A run's own output.
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(child for child in folders if not child.startswith((".", "__MACOSX")))
        for path in sorted(
            folder / file for file in files if not file.startswith(".") and _opener(file, TABLES | TARS)
        ):
            if not _describes_shard(path, options):
                yield from _open(path, options)
                if _opener(path, TABLES):
                    with_table.add(folder)
        # Images at or under a table are that table's, and get their texts from it.
        yield open_images(folder, root, options, uncaptioned=with_table.isdisjoint((folder, *folder.parents)))


def _opener(path: Path | str, openers: dict[str, Opener]) -> Opener | None:
    return next((opener for suffix, opener in openers.items() if str(path).lower().endswith(suffix)), None)


def _describes_shard(path: Path, options: ReadOptions) -> bool:
    """img2dataset writes 00000.parquet and 00000_stats.json beside 00000.tar or 00000/."""
    if path.name.endswith("_stats.json"):
        return path.name.removesuffix("_stats.json").isdigit()
    if path.suffix != ".parquet" or not (path.with_suffix(".tar").exists() or path.with_suffix("").is_dir()):
        return False
    names = column_names(path)
    return "key" in names and not find_columns(tuple(names), options).image
