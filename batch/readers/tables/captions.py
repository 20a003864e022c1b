"""Matches captions with images where a row has lists, Data-Juicer's tokens or LLaVA's conversation."""

import ast
import json
import re
from typing import Any

MAX_PAIRS = 1000  # This limits one row, since each pair repeats the row's metadata.
CAPTION_FIELDS = ("raw", "caption", "text")  # A caption may be an object with one of these, as in Karpathy's splits.

_END_OF_CHUNK = "<|__dj__eoc|>"
_IMAGE_TOKEN = re.compile(r"<__dj__image>|<image>")
_TOKEN = re.compile(r"<__dj__(?:image|audio|video)>|<image>")
_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
# The commas are required, since Python would join the strings of NumPy's ['x' 'y'] into one.
_PYTHON_LIST = re.compile(rf"\[{_STRING}(?:, ?{_STRING}){{,{MAX_PAIRS - 1}}}\]")


class Unpairable(ValueError):
    """A row's images and captions cannot be paired. The message says why."""


def match_captions(images: list[Any], text: Any) -> tuple[list[tuple[Any, Any]], bool]:
    """Returns each image with each of its captions, and whether `text` holds more than those captions."""
    if isinstance(text, str) and ("<__dj__image>" in text or _END_OF_CHUNK in text):
        matches, has_more = _match_chunks(images, text)
    else:
        captions, has_more = _list_captions(text if isinstance(text, list) else [text])
        if len(images) == 1 or len(captions) == 1:
            matches = [(image, caption) for image in images for caption in captions]
        elif len(images) == len(captions):
            matches = list(zip(images, captions, strict=True))
        else:
            raise Unpairable(f"{len(images):,} images cannot be paired with {len(captions):,} captions")
    if len(matches) > MAX_PAIRS:
        raise Unpairable(f"the row has {len(matches):,} pairs, and the limit is {MAX_PAIRS:,}")
    return matches, has_more


def parse_list(cell: Any) -> Any:
    """Parses a CSV cell that spells out a list, as JSON or as pandas does. Any other value is returned as it is."""
    if not isinstance(cell, str) or not re.match(r"""\[\s*["'\]]""", cell):
        return cell
    try:
        try:
            values = json.loads(cell)
        except ValueError:
            if not _PYTHON_LIST.fullmatch(cell):
                raise
            values = ast.literal_eval(cell)
        json.dumps(values, ensure_ascii=False).encode()  # Half an emoji fits in no record.
    except (ValueError, SyntaxError, RecursionError):
        raise Unpairable("a list in a cell must be valid JSON, or a Python list of strings") from None
    return values


def _list_captions(items: list[Any]) -> tuple[list[Any], bool]:
    """Returns at least one caption, and whether `items` hold more than the captions."""
    if turns := [item for item in items if isinstance(item, dict) and "from" in item]:
        answers = [turn.get("value") for turn in turns if turn["from"] == "gpt"]
        if len(answers) != 1:
            raise Unpairable(f"the conversation has {len(answers):,} answers, and only a single one is a caption")
        return answers, True
    captions = list(map(_caption, items))
    return captions or [None], captions != items


def _caption(item: Any) -> Any:
    return next((item[name] for name in CAPTION_FIELDS if name in item), item) if isinstance(item, dict) else item


def _match_chunks(images: list[Any], text: str) -> tuple[list[tuple[Any, Any]], bool]:
    """Pairs each chunk of Data-Juicer's text with as many of the images, in turn, as it has image tokens."""
    chunks = [(len(_IMAGE_TOKEN.findall(chunk)), _TOKEN.sub("", chunk).strip()) for chunk in text.split(_END_OF_CHUNK)]
    captions = [caption for count, caption in chunks for _ in range(count)]
    if not captions:
        whole = " ".join(caption for _, caption in chunks if caption)
        return [(image, whole) for image in images], False
    if len(captions) != len(images):
        raise Unpairable(f"the text has {len(captions):,} image tokens for {len(images):,} images")
    return list(zip(images, captions, strict=True)), any(caption for count, caption in chunks if not count)
