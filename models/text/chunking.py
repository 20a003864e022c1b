"""Cuts a text that is longer than the model's context into pieces that each fit."""

from collections.abc import Callable

import regex

MAX_WINDOWS = 16  # If a text has more pieces, only this many are taken, evenly spread.
MAX_CHARS = 1_000  # No context holds more, and CLIP's tokenizer is quadratic in the length of a word.

_BREAKS = [regex.compile(mark) for mark in (r"[.!?؟।] |[。！？]", r"[,;:،] |[，；、]", " ")]


def windows(text: str, fits: Callable[[str], bool], limit: int = MAX_WINDOWS) -> list[str]:
    """Halves the text, between sentences where it can, until each piece fits."""
    if len(text) < 2 or (len(text) <= MAX_CHARS and fits(text)):
        return [text]
    cut = _middle(text)
    first, second = text[:cut].strip(), text[cut:].strip()
    if limit == 1:
        return windows(first, fits, 1)
    return windows(first, fits, limit // 2) + windows(second, fits, limit - limit // 2)


def _middle(text: str) -> int:
    start, half, end = len(text) // 4, len(text) // 2, len(text) * 3 // 4
    for pattern in _BREAKS:
        if cuts := [match.end() for match in pattern.finditer(text, start, end)]:
            return min(cuts, key=lambda cut: abs(cut - half))
    return half
