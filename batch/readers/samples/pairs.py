"""Builds the pairs of a sample: an image with a text file and a JSON file, in a folder or a tar."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pairsift.batch.readers.source import LazyPair, Source, Unread, survey
from pairsift.batch.readers.tables.captions import Unpairable
from pairsift.batch.readers.tables.jsonl import WRONG_ENCODING, parse_object
from pairsift.batch.readers.tables.lines import LINE_CHARS
from pairsift.batch.readers.tables.rows import (
    ReadOptions,
    Row,
    find_columns,
    is_blank,
    make_pair,
    printable,
    take_captions,
)
from pairsift.schemas.limits import truncate_to_limits
from pairsift.schemas.records import Fault, Pair, Reason

PART_BYTES = LINE_CHARS + 1  # Reading this much of a text or JSON file shows whether it is too long.


class Caption(NamedTuple):
    """One pair of a sample, before its image is read."""

    stem: str
    text: Any
    rest: Row
    fault: Fault | None = None

    def pair(
        self, read_image: Callable[[], bytes | Fault] | None, options: ReadOptions, fault: Fault | None = None
    ) -> Pair:
        """`fault` is one that only the tar around the sample shows."""
        image = read_image() if read_image else Fault(Reason.MISSING_IMAGE, f"{self.stem} has a text but no image")
        if self.fault:
            pair = truncate_to_limits(
                Pair(image if isinstance(image, bytes) else None, key=self.stem, fault=self.fault)
            )
        else:
            pair = make_pair(image, self.text, self.rest, self.stem, options)
        return truncate_to_limits(replace(pair, image=pair.image or None, fault=fault)) if fault else pair


def read_captions(
    stem: str, text: bytes | None, sidecar: bytes | None, options: ReadOptions, *, is_shared: bool
) -> list[Caption]:
    """Returns at least one caption. The text file beats the JSON file, unless it is empty or --text-column is given.

    `is_shared` says that the JSON file is also that of other images.
    """
    stem = printable(stem)

    def dead(reason: Reason, detail: str) -> list[Caption]:
        return [Caption(stem, None, {}, Fault(reason, detail, b"\n".join(part for part in (text, sidecar) if part)))]

    for kind, part, reason in (("text", text, Reason.TEXT_TOO_LONG), ("JSON", sidecar, Reason.METADATA_TOO_LARGE)):
        if len(part or b"") >= PART_BYTES:
            return dead(reason, f"the {kind} of {stem} has more than {LINE_CHARS:,} bytes")
    try:
        rest = parse_object(sidecar.decode("utf-8-sig")) if sidecar else {}
        caption = None if text is None else text.decode(options.encoding).replace("\r\n", "\n").rstrip("\n")
    except ValueError as error:
        problem = WRONG_ENCODING if isinstance(error, UnicodeError) else error
        return dead(Reason.BAD_ROW, f"the text or JSON of {stem}: {problem}")
    columns = find_columns(tuple(rest), options)
    has_text = any(not is_blank(rest[name]) for name in columns.all_texts)
    if caption is not None and not (columns.text and options.text_column) and not (has_text and is_blank(caption)):
        if columns.is_text_plain and rest[columns.text[0]] == caption:
            del rest[columns.text[0]]  # img2dataset writes the caption into both files.
        return [Caption(stem, caption, rest)]
    try:
        matches = take_captions(rest, [None], columns, options)
    except Unpairable as error:
        return dead(Reason.BAD_ROW, f"the JSON of {stem}: {error}")
    if is_shared and len(matches) > 1:
        return dead(Reason.BAD_ROW, f"{stem} shares a list of captions with other images, and none is clearly its own")
    return [Caption(stem, text, rest) for _, text in matches]


def has_caption(captions: list[Caption]) -> bool:
    return any(caption.text for caption in captions)


@dataclass(slots=True)
class Findings:
    """What one pass over a tar's or a folder's samples shows, besides their pairs."""

    unread: Unread = field(default_factory=Unread)
    texts: int = 0
    texts_of_several_lines: int = 0

    def watch(self, captions: list[Caption], *, has_text_file: bool) -> Iterator[Caption]:
        for caption in captions:
            self.texts += bool(has_text_file or caption.fault or not is_blank(caption.text))
            self.texts_of_several_lines += has_text_file and "\n" in str(caption.text)
            yield caption


def open_samples(path: Path, rows: Callable[[Findings], Iterator[LazyPair]]) -> Source:
    """Checks and counts the samples of a tar or a folder."""
    found = Findings()
    count, fault = survey(rows(found))
    has_lines = found.texts_of_several_lines * 2 > found.texts
    return Source(str(path), count, lambda: rows(Findings()), fault, found.texts > 0, has_lines, found.unread)
