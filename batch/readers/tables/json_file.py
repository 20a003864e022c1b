"""Reads a JSON file: an array of rows, an object that holds one, COCO's captions, or JSON Lines under that name."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from pairsift.batch.readers.gunzip import CutShort
from pairsift.batch.readers.source import Source
from pairsift.batch.readers.tables.json_stream import JsonStream
from pairsift.batch.readers.tables.jsonl import jsonl_rows, parse_row, require_objects
from pairsift.batch.readers.tables.lines import LINE_CHARS, open_text
from pairsift.batch.readers.tables.rows import BadRow, ReadOptions, Row, find_columns
from pairsift.batch.readers.tables.table import NoPairs, Rows, Table, require_columns
from pairsift.schemas.records import Reason

ROW_KEYS = ("annotations", "images", "data")  # Where an object may keep its rows, best first.

_SHAPES = ("bbox", "segmentation", "segments_info")  # What COCO's other files have in place of captions.
_ARRAY = re.compile(r"\[\s*(?:\{|\]?$)")
_ROWS = re.compile("|".join(rf'"{key}"\s*:\s*\[\s*\{{' for key in ROW_KEYS))


def is_json(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz"))


def open_json(path: Path, options: ReadOptions) -> Source:
    folders = [path.parent, path.parent / "images"] if is_json(path) else [path.parent]  # LLaVA's paths start there.
    if not _is_document(path, options):
        table = Table(path, "line", folders, options)
        return table.source(lambda: require_objects(path, "line", jsonl_rows(path, options)))
    first = _first_rows(path, options)
    if not first:
        raise NoPairs(f"{path} has no rows. It must be an array of objects, or have one under {', '.join(ROW_KEYS)}.")
    annotation, image = first.get("annotations"), first.get("images")
    if image is not None and isinstance(annotation, dict) and not find_columns(tuple(annotation), options).image:
        if isinstance(image, dict) and annotation.keys() & _SHAPES:  # Such files are large, so they are not read first.
            require_columns(path, image | annotation, options)
        table = Table(path, "item", _coco_folders(path), options)
        return table.source(lambda: enumerate(_coco_rows(path, options), start=1))
    key = next((key for key in ROW_KEYS if key in first), None)
    return Table(path, "item", folders, options).source(lambda: _rows(path, key, options))


def _is_document(path: Path, options: ReadOptions) -> bool:
    """Whether the file is one JSON value, and not JSON Lines, which has a value on each line."""
    first = second = ""
    with open_text(path, options.encoding) as file, suppress(UnicodeError, CutShort):  # The readers explain these.
        lines = filter(str.strip, iter(lambda: file.readline(LINE_CHARS), ""))
        first = next(lines, "")
        second = next(lines, "").lstrip() if len(first) < LINE_CHARS else ""
    is_whole, first = len(first) < LINE_CHARS, first.strip()
    if _ARRAY.match(first):
        return not (first.endswith("]") and second.startswith("{"))
    if not (is_json(path) and first.startswith("{")):
        return False
    if not is_whole:
        return bool(_ROWS.search(first))
    if isinstance(row := parse_row(first), BadRow):  # The start of an indented object, or a bad first line.
        return not second.startswith("{") or first.endswith(("[", ","))
    return bool(_ROWS.search(first)) and not (second or find_columns(tuple(row), options).text)


def _first_rows(path: Path, options: ReadOptions) -> dict[str | None, Row | BadRow]:
    """Returns the first item of each array that may hold the rows, by its key. A top-level array has the key None."""
    first: dict[str | None, Row | BadRow] = {}
    for key, item in _items(path, options):
        if key in (None, *ROW_KEYS) and key not in first:
            first[key] = parse_row(item)
            if key is None or first.keys() >= {"images", "annotations"}:
                break
    return first


def _items(path: Path, options: ReadOptions) -> Iterator[tuple[str | None, str]]:
    with open_text(path, options.encoding) as file:
        yield from JsonStream(file, str(path)).items()


def _rows(path: Path, key: str | None, options: ReadOptions) -> Rows:
    rows = (parse_row(item) for own_key, item in _items(path, options) if own_key == key)
    return require_objects(path, "item", enumerate(map(_join_path, rows), start=1))


def _join_path(row: Row | BadRow) -> Row | BadRow:
    """Joins `filepath` and `filename`, in which Karpathy's splits keep an image's folder and its name."""
    if isinstance(row, dict) and "sentences" in row and "filepath" in row and "filename" in row:
        row["filename"] = f"{row.pop('filepath')}/{row['filename']}"
    return row


def _coco_folders(path: Path) -> list[Path]:
    """annotations/captions_val2017.json has its images in val2017/ or images/val2017/, beside annotations/."""
    split = path.name.partition(".")[0].rpartition("_")[2]
    roots = (path.parent, path.parent / "..")
    # The split's own folder comes first, since another may have other images of the same names.
    folders = [root / name for name in (split, f"images/{split}") for root in roots]
    return list(filter(Path.is_dir, [*folders, path.parent, *(root / "images" for root in roots)]))


def _coco_rows(path: Path, options: ReadOptions) -> Iterator[Row | BadRow]:
    """Yields each annotation with the fields of its image, and then the images that have none."""
    with closing(sqlite3.connect("", check_same_thread=False)) as images:  # It spills to disk.
        images.execute("CREATE TABLE image (id, fields, is_used DEFAULT 0, UNIQUE (id, fields))")
        for _, image in _rows(path, "images", options):
            if isinstance(image, BadRow):
                yield image
            else:
                insert = "INSERT OR IGNORE INTO image (id, fields) VALUES (?, ?)"
                images.execute(insert, (str(image.get("id")), json.dumps(image)))
        for _, row in _rows(path, "annotations", options):
            yield row if isinstance(row, BadRow) else _with_image(row, images)
        for (fields,) in images.execute("SELECT fields FROM image WHERE NOT is_used ORDER BY rowid"):
            yield json.loads(fields)


def _with_image(annotation: Row, images: sqlite3.Connection) -> Row | BadRow:
    image_id = str(annotation.get("image_id"))
    found = images.execute("SELECT fields FROM image WHERE id = ? LIMIT 2", (image_id,)).fetchall()
    if len(found) != 1:
        which, reason = ("more than one", Reason.BAD_ROW) if found else ("no", Reason.MISSING_IMAGE)
        return BadRow(f"{which} image has the id {image_id}", json.dumps(annotation).encode(), reason)
    images.execute("UPDATE image SET is_used = 1 WHERE id = ?", (image_id,))
    return {**json.loads(found[0][0]), **annotation}
