"""Turns the INPUT arguments into one checked, counted stream of pairs, in the same order every time."""

import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pairsift.batch.readers.patterns import expand
from pairsift.batch.readers.samples.folder import Folder, Listed
from pairsift.batch.readers.samples.tar import open_tar
from pairsift.batch.readers.source import Source, Unread
from pairsift.batch.readers.tables.delimited import open_delimited
from pairsift.batch.readers.tables.json_file import is_json, open_json
from pairsift.batch.readers.tables.parquet import column_names, open_parquet
from pairsift.batch.readers.tables.rows import ReadOptions, find_columns, printable
from pairsift.batch.readers.tables.stdin import open_stdin
from pairsift.batch.readers.tables.table import NoPairs
from pairsift.batch.writers.out_dir import ACCEPTED, VERDICTS, WORK_DIR
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Pair, Reason

log = logging.getLogger(__name__)

Opener = Callable[[Path, ReadOptions], Source]

TEXT_TABLES: dict[str, Opener] = {
    ".jsonl": open_json,
    ".ndjson": open_json,
    ".csv": open_delimited,
    ".tsv": open_delimited,
}
LISTS = TEXT_TABLES | {f"{suffix}.gz": opener for suffix, opener in TEXT_TABLES.items()} | {".json.gz": open_json}
TARS: dict[str, Opener] = dict.fromkeys((".tar", ".tar.gz", ".tgz"), open_tar)
READ = LISTS | {".parquet": open_parquet} | TARS
WHEN_NAMED: dict[str, Opener] = {".json": open_json, ".txt": open_delimited}  # In a folder, these go with images.
NAMED_FILES = 5  # Warnings of one kind name at most this many files.
# Files whose pairs are all dead are refused from this many pairs and this share of all. Less is one bad shard.
REFUSED_PAIRS, REFUSED_SHARE = 100, 0.1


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
    """Checks every file first, so that one which holds no pairs is refused before any work is done.

    A path may be a brace pattern, or `-` for JSON Lines on stdin.
    """
    sources: list[Source] = []
    unread = Unread()
    try:
        for path in paths:
            for source in _open_input(path, options):
                unread.update(source.unread)
                sources += [source] if source.count else []
    finally:  # This warns once for all INPUTs, which may be thousands of shards. It may also explain a refusal.
        if str(unread):
            log.warning(
                "Not read, as part of no pair: %s. If that holds pairs, unpack it or name it as an INPUT.", unread
            )
    if not sources:
        kind = "pairs" if options.needs_text else "images"
        raise PairsiftError(f"There are no {kind} in {', '.join(map(str, paths))}.")
    _check_dead(sources)
    if has_lines := [source.name for source in sources if source.has_lines]:
        log.warning(
            "Most text files in %s have several lines, and each file is read as one caption. "
            'For a pair a line, put the lines in a .json beside the image, as {"captions": [...]}.',
            has_lines[0],
        )
    return Inputs(sources)


def _open_input(path: Path, options: ReadOptions) -> list[Source]:
    strays: list[NoPairs] = []
    if path == Path("-"):
        sources = [open_stdin(options)]
    else:
        sources = [source for named in expand(path) for source in _open(named, options, strays)]
    if options.needs_text:
        _check_texts(path, sources, strays, options)
    _warn([f"Left out: {stray}" for stray in strays])
    return sources


def _warn(messages: list[str]) -> None:
    for message in messages[:NAMED_FILES]:
        log.warning("%s", printable(message))
    if len(messages) > NAMED_FILES:
        log.warning("The same holds for %s more files.", f"{len(messages) - NAMED_FILES:,}")


def _check_dead(sources: list[Source]) -> None:
    """Refuses files that would give nothing but dead records, unless they are a small part of a valid crawl."""
    dead = [(source, source.common_fault) for source in sources if source.common_fault]
    if len(dead) < len(sources):  # Failed downloads are a fact of the crawl, and no mistake that could be mended.
        suspect = [(source, fault) for source, fault in dead if fault.reason is not Reason.DOWNLOAD_FAILED]
        count = sum(source.count for source, _ in suspect)
        refused = suspect if count >= max(REFUSED_PAIRS, REFUSED_SHARE * Inputs(sources).count) else []
    else:
        refused = dead
    messages = [
        f"Every pair in {source.name} ({source.count:,}) would be dead as {fault.reason}. The first: {fault.detail}"
        for source, fault in refused or dead
    ]
    if refused:
        hint = " A table's paths start in its own folder." if refused[0][1].reason is Reason.MISSING_IMAGE else ""
        raise PairsiftError(f"{messages[0].rstrip('.')}.{hint} Mend it, or leave it out.")
    _warn(messages)


def _check_texts(path: Path, sources: list[Source], strays: list[NoPairs], options: ReadOptions) -> None:
    """Checks for images whose captions lie somewhere unexpected, which would all pass for pairs with empty text."""
    if any(source.count and source.has_texts for source in sources):
        return
    if strays:
        raise PairsiftError(f"{strays[0]} Nothing else in {path} has a text. If it has none, move that file away.")
    first = list(itertools.islice(Inputs(sources).pairs(), 50))
    if first and not any(pair.fault for pair in first):
        if unread := next(filter(None, (source.unread.possible_texts() for source in sources)), None):
            raise PairsiftError(
                f"No image in {path} has a text beside it. If the texts are in {unread}, pass that file itself, "
                "unpacked, with paths that lead from it to the images. If there are none, move that file away."
            )
        if options.text_column:
            raise PairsiftError(f"No JSON file beside the images in {path} has {options.text_column!r}.")
        hint = " If the JSON files have it, pass --text-column." if any(pair.metadata for pair in first) else ""
        log.warning("The images in %s have no text, so none can be accepted as it is.%s", path, hint)


def _open(path: Path, options: ReadOptions, strays: list[NoPairs]) -> Iterator[Source]:
    if path.is_dir():
        yield from _open_folder(path, options, strays)
    elif path.is_file() and (opener := _opener(path, READ | WHEN_NAMED)):
        if _describes_shard(path, options):
            log.info("Skipping %s: it only describes the shard beside it", path)
        else:
            yield opener(path, options)
    elif not path.exists():
        raise PairsiftError(f"There is no file or folder {path}.")
    else:
        suffixes = ", ".join([*TEXT_TABLES, ".json", ".parquet", *TARS])
        raise PairsiftError(f"{path} is no input. Pass a file ending in {suffixes}, or a folder of those or of images.")


def _open_folder(root: Path, options: ReadOptions, strays: list[NoPairs]) -> Iterator[Source]:
    """Yields a folder's tables and tars, and then its images. `strays` gets the tables that hold no pairs."""
    folders: list[Folder] = []
    tables: dict[Path, Source] = {}
    for path, files in _walk(root):
        folders.append(folder := Folder(path, root, tuple(READ)))
        by_stem: dict[str, Path] = {}
        named = sorted(path / name for name in files if not name.startswith(".") and _opener(name, READ))
        for file in named + (folder.lone_json() if options.needs_text else []):
            # Where only images are wanted, they are found anyway, and a list beside them may be about anything.
            if _describes_shard(file, options) or (not options.needs_text and _opener(file, LISTS)):
                continue
            stem = Path(file.name.removesuffix(".gz")).stem
            if _opener(file, TARS):
                yield from _open(file, options, strays)
            elif stem in by_stem and tables[by_stem[stem]].count and file.suffix.lower() in (".gz", ".json"):
                strays.append(NoPairs(f"{file} is taken for a copy of {by_stem[stem].name}. If not, rename it."))
            elif table := _open_table(file, options, strays):
                by_stem[stem], tables[file] = file, table
                yield table
    listed = Listed(list(tables.values())) if tables and options.needs_text else None
    for folder in folders:
        yield folder.source(tables, listed, options)


def _open_table(file: Path, options: ReadOptions, strays: list[NoPairs]) -> Source | None:
    """Opens a file that was found in a folder. Returns None if it turns out not to be a table of pairs."""
    is_lone = file.suffix.lower() == ".json"  # If it is no table, Folder reads it as a sample or names it as unread.
    try:
        table = next(_open(file, options, strays))
    except PairsiftError as error:
        if not (isinstance(error, NoPairs) or is_json(file)):  # Any program's settings may be JSON.
            raise
        if not (is_lone and isinstance(error, NoPairs)):
            strays.append(NoPairs(str(error)))
        return None
    # A sample's JSON whose image is gone looks like a small table whose pairs are all dead.
    return None if is_lone and table.count < (REFUSED_PAIRS if table.common_fault else 1) else table


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yields each directory with the names of its files."""

    def fail(error: OSError) -> None:
        raise error

    if (root / VERDICTS).exists() and (root / ACCEPTED).is_dir():
        raise PairsiftError(f"{root} is the output of a run. Its pairs are in {root / ACCEPTED}.")
    seen: set[Path] = set()  # These are real paths, since links may form a circle.
    for name, children, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or (
            folder != root and (folder / WORK_DIR).exists()
        ):  # The latter is a run's output.
            children.clear()
            continue
        seen.add(folder.resolve())
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        yield folder, files


def _opener(path: Path | str, openers: dict[str, Opener]) -> Opener | None:
    name = str(path).lower()
    return next((opener for suffix, opener in openers.items() if name.endswith(suffix)), None)


def _describes_shard(path: Path, options: ReadOptions) -> bool:
    """Recognises the 00000.parquet and 00000_stats.json that img2dataset writes beside 00000.tar or 00000/."""
    if path.name.endswith("_stats.json"):
        return path.name.removesuffix("_stats.json").isdigit()
    if path.suffix != ".parquet" or not (path.with_suffix(".tar").exists() or path.with_suffix("").is_dir()):
        return False
    names = column_names(path)
    return "key" in names and not find_columns(tuple(names), options).image
