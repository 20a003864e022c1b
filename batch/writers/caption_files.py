"""Captions image files, and builds the rows that `pairsift caption` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pairsift.models.captioning.captioner import Captioner, CaptionRequest, Draft
from pairsift.models.captioning.description import Description
from pairsift.models.text.language import language_of
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import IMAGE_BYTES, image_too_large

_EMPTY_ROW = dict.fromkeys(("image", "text", "lang", *Description.model_fields, "probabilities", "model", "error"))


def caption_files(captioner: Captioner, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
    size = captioner.vlm.batch_size
    for start in range(0, len(paths), size):
        batch = [(path, _subject(path)) for path in paths[start : start + size]]
        drafts = iter(captioner.draft([subject for _, subject in batch if isinstance(subject, CaptionRequest)]))
        for path, subject in batch:
            found = _row(next(drafts)) if isinstance(subject, CaptionRequest) else {"error": subject}
            yield _EMPTY_ROW | {"image": str(path)} | found


def _subject(path: Path) -> CaptionRequest | str:
    """Returns the image to caption, or a message that says what is wrong with the file."""
    try:
        if (size := path.stat().st_size) > IMAGE_BYTES:
            return image_too_large(size).detail
        return CaptionRequest(Picture.of(path.read_bytes()))
    except (Unreadable, OSError) as error:
        return str(error)


def _row(draft: Draft) -> dict[str, Any]:
    row = {"model": draft.model, "probabilities": draft.detection and draft.detection.probabilities}
    if not isinstance(draft.result, Description):
        return row | {"error": draft.result.value}
    text = draft.result.wordings()[0]
    return row | draft.result.model_dump() | {"text": text, "lang": language_of(draft.result.nameless(text) or text)}
