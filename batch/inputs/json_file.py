"""A JSON file: an array of rows, an object that holds one, COCO's captions, or JSON Lines under that name."""

import itertools
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from batch.inputs.gunzip import CutShort
from batch.inputs.json_stream import JsonStream
from batch.inputs.jsonl import open_jsonl, parse_row, require_objects
from batch.inputs.lines import LINE_CHARS, open_text
from batch.inputs.rows import BadRow, ReadOptions, Row, find_columns
from batch.inputs.source import Source
from batch.inputs.table import NoPairs, Rows, Table, require_columns
from schemas.records import Reason

ROW_KEYS = ("annotations", "images", "data")  # Where an object may keep its rows, best first.

_SHAPES = ("bbox", "segmentation", "segments_info")  # What COCO's other files have in place of captions.
_ARRAY = re.compile(r"\[\s*(?:\{|\]?$)")
_ROWS = re.compile("|".join(rf'"{key}"\s*:\s*\[\s*\{{' for key in ROW_KEYS))


def open_json(path: Path, options: ReadOptions) -> Source:
    start = _document_start(path, options)
    if start is None:
        return open_jsonl(path, options)
    folders = [path.parent, path.parent / "images"]  # LLaVA's paths start in the second.
    if start == "[":
        return Table(path, "item", lambda: _rows(path, None, options), folders, options).source()
    first: dict[str | None, Row | BadRow] = {}
    for key, item in _items(path, options):
        if key in ROW_KEYS and key not in first:
            first[key] = parse_row(item)
            if "images" in first and "annotations" in first:
                break
    key = next((key for key in ROW_KEYS if key in first), None)
    if key is None:
        raise NoPairs(f"{path} has no rows. It must be an array of objects, or have one under {', '.join(ROW_KEYS)}.")
    annotation, image = first.get("annotations"), first.get("images")
    if image is not None and isinstance(annotation, dict) and not find_columns(tuple(annotation), options).image:
        if isinstance(image, dict) and annotation.keys() & _SHAPES:  # Such files are large, so they are not read first.
            require_columns(path, image | annotation, options)
        return Table(path, "item", lambda: _coco_rows(path, options), folders + _coco_folders(path), options).source()
    return Table(path, "item", lambda: _rows(path, key, options), folders, options).source()


def _document_start(path: Path, options: ReadOptions) -> str | None:
    """The bracket that opens the file's one JSON value. None for JSON Lines, which has a value on each line."""
    first = second = ""
    with open_text(path, options.encoding) as file, suppress(UnicodeError, CutShort):  # The readers explain these.
        lines = filter(str.strip, iter(lambda: file.readline(LINE_CHARS), ""))
        first = next(lines, "")
        second = next(lines, "").lstrip() if len(first) < LINE_CHARS else ""
    is_whole, first = len(first) < LINE_CHARS, first.strip()
    if _ARRAY.match(first):
        return None if first.endswith("]") and second.startswith("{") else "["
    if not path.name.lower().endswith((".json", ".json.gz")) or not first.startswith("{"):
        return None
    if not is_whole:
        return "{" if _ROWS.search(first) else None
    if isinstance(row := parse_row(first), BadRow):
        return None if second.startswith("{") and not first.endswith(("[", ",")) else "{"
    return "{" if _ROWS.search(first) and not (second or find_columns(tuple(row), options).text) else None


def _items(path: Path, options: ReadOptions) -> Iterator[tuple[str | None, str]]:
    with open_text(path, options.encoding) as file:
        yield from JsonStream(file, str(path)).items()


def _rows(path: Path, key: str | None, options: ReadOptions) -> Rows:
    rows = (parse_row(item) for own_key, item in _items(path, options) if own_key == key)
    return require_objects(path, "item", enumerate(map(_join_path, rows), start=1))


def _join_path(row: Row | BadRow) -> Row | BadRow:
    """Karpathy's splits have an image's folder in `filepath`, and its name in `filename`."""
    if isinstance(row, dict) and "sentences" in row and "filepath" in row and "filename" in row:
        row["filename"] = f"{row.pop('filepath')}/{row['filename']}"
    return row


def _coco_folders(path: Path) -> list[Path]:
    """annotations/captions_val2017.json has its images in val2017/ or images/val2017/, beside annotations/."""
    split = path.name.partition(".")[0].rpartition("_")[2]
    roots = (path.parent, path.parent / "..")
    folders = [root / name for name in (split, f"images/{split}", "images") for root in roots]
    return [folder for folder in folders if folder.is_dir()]


def _coco_rows(path: Path, options: ReadOptions) -> Rows:
    """Each annotation with the fields of its image, and then the images that have none."""
    with closing(sqlite3.connect("", check_same_thread=False)) as images:  # It spills to disk.
        images.execute("CREATE TABLE image (id UNIQUE, fields, is_used DEFAULT 0)")
        numbers = itertools.count(1)
        for _, image in _rows(path, "images", options):
            if isinstance(image, BadRow):
                yield next(numbers), image
                continue
            fields = json.dumps(image)
            insert = "INSERT OR IGNORE INTO image (id, fields) VALUES (?, ?)"
            if not images.execute(insert, (str(image.get("id")), fields)).rowcount:
                yield next(numbers), BadRow("an earlier image has the same id", fields.encode())
        for _, row in _rows(path, "annotations", options):
            yield next(numbers), row if isinstance(row, BadRow) else _with_image(row, images)
        for (fields,) in images.execute("SELECT fields FROM image WHERE NOT is_used ORDER BY rowid"):
            yield next(numbers), json.loads(fields)


def _with_image(annotation: Row, images: sqlite3.Connection) -> Row | BadRow:
    image_id = str(annotation.get("image_id"))
    found = images.execute("SELECT fields, is_used FROM image WHERE id = ?", (image_id,)).fetchone()
    if found is None:
        return BadRow(f"no image has the id {image_id}", json.dumps(annotation).encode(), Reason.MISSING_IMAGE)
    if not found[1]:
        images.execute("UPDATE image SET is_used = 1 WHERE id = ?", (image_id,))
    return {**json.loads(found[0]), **annotation}
