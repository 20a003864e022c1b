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
from batch.out_dir import ACCEPTED, VERDICTS, WORK_DIR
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
LISTS = {suffix: opener for suffix, opener in TABLES.items() if opener is not open_parquet}
TARS: dict[str, Opener] = dict.fromkeys((".tar", ".tar.gz", ".tgz"), open_tar)
READ = TABLES | TARS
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
    sources = []
    for path in paths:
        found = list(_open(path, options))
        if options.needs_text:
            _check_texts(path, found, options)
        sources += [source for source in found if source.count]
    if not sources:
        raise PairsiftError(
            f"There are no {'pairs' if options.needs_text else 'images'} in {', '.join(map(str, paths))}."
        )
    return Inputs(sources)


def _check_texts(path: Path, sources: list[Source], options: ReadOptions) -> None:
    """Images whose captions lie somewhere unexpected would all be taken for pairs with empty text."""
    unread = ", ".join([name for source in sources for name in source.passed_over][:5])
    if any(source.count for source in sources) and not any(source.has_texts for source in sources):
        first = list(itertools.islice(Inputs(sources).pairs(), 50))
        if not any(pair.text or pair.fault for pair in first):
            if unread:
                raise PairsiftError(
                    f"No image in {path} has a text beside it. If the texts are in {unread}, pass that file itself, "
                    "unpacked, with paths that lead from it to the images. If there are none, move that file away."
                )
            if options.text_column:
                raise PairsiftError(f"No JSON file beside the images in {path} has {options.text_column!r}.")
            hint = " If the JSON files have it, pass --text-column." if any(pair.metadata for pair in first) else ""
            log.warning("The images in %s have no text, so none can be accepted as it is.%s", path, hint)
    if unread:
        log.warning("Not read: %s. If that holds pairs, unpack it or name it as an INPUT.", unread)


def _open(path: Path, options: ReadOptions) -> Iterator[Source]:
    if path.is_dir():
        yield from _walk(path, options)
    elif not path.exists():
        raise PairsiftError(f"There is no file or folder {path}.")
    elif path.is_file() and (opener := _opener(path, READ | WHEN_NAMED)):
        if _describes_shard(path, options):
            log.info("Skipping %s: it only describes the shard beside it", path)
        else:
            yield opener(path, options)
    else:
        raise PairsiftError(
            f"{path} is no input. Pass a file ending in {', '.join(READ)}, or a folder of those or of images."
        )


def _walk(root: Path, options: ReadOptions) -> Iterator[Source]:
    def fail(error: OSError) -> None:
        raise error

    if (root / VERDICTS).exists() and (root / ACCEPTED).is_dir():
        raise PairsiftError(f"{root} is the output of a run. Its pairs are in {root / ACCEPTED}.")
    folders: dict[Path, Path] = {}  # By real path, since links may form a circle.
    has_table = False
    for name, children, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if folder.resolve() in folders or (folder != root and (folder / WORK_DIR).exists()):  # A run's own output.
            children.clear()
            continue
        folders[folder.resolve()] = folder
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        for path in sorted(folder / file for file in files if not file.startswith(".") and _opener(file, READ)):
            # Where only images are wanted, they are found anyway, and a list beside them may be about anything.
            if not _describes_shard(path, options) and (options.needs_text or not _opener(path, LISTS)):
                yield from _open(path, options)
                has_table |= bool(_opener(path, TABLES))
    for folder in folders.values():
        others = [entry.name for entry in folder.iterdir() if not _opener(entry.name, READ)]
        # Where there is a table, images with no text of their own are taken to be the table's.
        yield open_images(folder, root, others, options, uncaptioned=not (has_table and options.needs_text))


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
