"""A sample: an image with a text file and a JSON file of the same name, in a folder or a tar."""

import re
from enum import StrEnum

from batch.inputs.jsonl import parse_object
from batch.inputs.lines import LINE_CHARS
from batch.inputs.rows import ReadOptions, find_columns, make_pair, printable
from schemas.limits import sendable
from schemas.records import Fault, Pair, Reason

PART_BYTES = LINE_CHARS + 1  # As much of a text or JSON file as shows that it is too long.

_IMAGE = r"jpe?g|jfif|png|webp|gif|avif|bmp|tiff?|ppm|pgm|ico|mpo|apng|avifs|svg|heic"
_NAME = re.compile(
    # a.b.jpg goes with a.b.txt, a.b.jpg.txt and a.b.caption.txt.
    rf"(?P<stem>.+?)(?:\.(?:{_IMAGE}|image|caption|text|meta|metadata))?"
    rf"\.(?:(?P<image>{_IMAGE})|(?P<text>txt|text|caption)|(?P<json>json))",
    re.IGNORECASE | re.DOTALL,
)
_DATA = re.compile(
    r"(?!\.|readme|licen[cs]e|\d+_stats\.json).*\.(?:txt|jsonl?|ndjson|csv|tsv|parquet|xlsx?|gz|zst|bz2|xz|zip)",
    re.IGNORECASE,
)


class Part(StrEnum):
    IMAGE = "image"
    TEXT = "text"
    JSON = "json"


def classify(name: str) -> tuple[str, Part] | None:
    """The sample that a file belongs to, and as what. None for hidden files and all other kinds."""
    match = _NAME.fullmatch(name)
    if match is None or name.rpartition("/")[2].startswith("."):
        return None
    return match["stem"], Part(str(match.lastgroup))


def may_hold_texts(name: str) -> bool:
    return bool(_DATA.fullmatch(name.rpartition("/")[2]))


def sample_pair(
    stem: str, image: bytes | Fault | None, text: bytes | None, sidecar: bytes | None, options: ReadOptions
) -> Pair:
    stem = printable(stem)

    def dead(reason: Reason, detail: str) -> Pair:
        data = b"\n".join(part for part in (text, sidecar) if part)
        return sendable(Pair(image if isinstance(image, bytes) else None, key=stem, fault=Fault(reason, detail, data)))

    for kind, part, reason in (("text", text, Reason.TEXT_TOO_LONG), ("JSON", sidecar, Reason.METADATA_TOO_LARGE)):
        if len(part or b"") >= PART_BYTES:
            return dead(reason, f"the {kind} of {stem} has more than {LINE_CHARS:,} bytes")
    try:
        rest = parse_object(sidecar.decode("utf-8-sig")) if sidecar else {}
        caption = None if text is None else text.decode(options.encoding).replace("\r\n", "\n").rstrip("\n")
    except ValueError as error:
        problem = (
            "the encoding is wrong (save it as UTF-8, or pass --encoding)" if isinstance(error, UnicodeError) else error
        )
        return dead(Reason.BAD_ROW, f"the text or JSON of {stem}: {problem}")
    names = find_columns(tuple(rest), options).text
    if names and (caption in (None, rest[names[0]]) or options.text_column):
        caption = rest.pop(names[0])
    if image is None:
        image = Fault(Reason.MISSING_IMAGE, f"{stem} has a text but no image")
    return make_pair(image, caption, rest, stem, options)
