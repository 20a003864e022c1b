"""The pairs of a sample: an image with a text file and a JSON file, in a folder or a tar."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from batch.inputs.captions import Unpairable, match_captions
from batch.inputs.jsonl import WRONG_ENCODING, parse_object
from batch.inputs.lines import LINE_CHARS
from batch.inputs.rows import ReadOptions, Row, find_columns, is_blank, make_pair, printable, text_column
from batch.inputs.source import LazyPair, Source, Unread
from schemas.limits import sendable
from schemas.records import Fault, Pair, Reason

PART_BYTES = LINE_CHARS + 1  # As much of a text or JSON file as shows that it is too long.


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
            pair = sendable(Pair(image if isinstance(image, bytes) else None, key=self.stem, fault=self.fault))
        else:
            pair = make_pair(image, self.text, self.rest, self.stem, options)
        return sendable(replace(pair, image=pair.image or None, fault=fault)) if fault else pair


def read_captions(stem: str, text: bytes | None, sidecar: bytes | None, options: ReadOptions) -> list[Caption]:
    """At least one. The text file comes before the JSON file, unless it is empty or --text-column is given."""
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
    name = text_column(rest, find_columns(tuple(rest), options)) if rest else None
    if name is None:
        return [Caption(stem, caption, rest)]
    if caption == rest[name]:
        del rest[name]
    elif caption is None or options.text_column or (is_blank(caption) and not is_blank(rest[name])):
        try:
            matches, has_more = match_captions([None], rest[name] if options.needs_text else None)
        except Unpairable as error:
            return dead(Reason.BAD_ROW, f"the JSON of {stem}: {error}")
        if not has_more:
            del rest[name]
        return [Caption(stem, text, rest) for _, text in matches]
    return [Caption(stem, caption, rest)]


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

    def source(self, path: Path, count: int, fault: Fault | None, rows: Callable[[], Iterator[LazyPair]]) -> Source:
        has_lines = self.texts_of_several_lines * 2 > self.texts
        return Source(str(path), count, rows, fault, self.texts > 0, has_lines, self.unread)
