"""Recognises junk text by rules. Such text gets a middling score against any image, so no band can catch it."""

import html
import re
from collections import Counter
from pathlib import Path

import regex

from pairsift.models.text.file_names import is_file_name
from pairsift.schemas.records import TextFlag
from pairsift.schemas.words import PHRASE_CHARS, UNSPACED, phrase, split_words, word_set

JUDGED_CHARS = 2_000

# `regex` is used only where `re` will not do: it releases the interpreter's lock in every call, which is slow.
_TAG = re.compile(r"</?[a-z][a-z0-9]*(?:\s[^<>=]*=[^<>]*)?\s*/?>", re.I)
_LETTER = regex.compile(r"\p{L}")

_URL = re.compile(
    r"(?:(?:https?|ftp|file):)?//\S+|data:\S+|www\.\S+|[a-z0-9.-]+\.(?:com|net|org|info|io|cn|de|ru|uk|jp|fr)(?:/\S*)?",
    re.I,
)
_TEMPLATE = re.compile(
    r"\{\{.*\}\}|\{%.*|.*%\}|\$?\{[\w.\[\] ]+\}|<[%?].*|%+\w+%+|#\w+#|\[object \w+\]|[a-z_]{2,}(?:\.[a-z_]{3,})+"
)
# Instagram generates this text for a picture whose owner wrote nothing.
_POSTED_BY = re.compile(
    r"Photo (?:shared )?by .{1,150} on [A-Z][a-z]+ \d\d, \d{4}(?: tagging @.*|\.(?: (?:May be|Image may) .*)?)"
)
_CAMEL = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_LIST_MARK = re.compile(r"[,|;、，；،](?!(?<=\d,)\d)")  # Not the comma in 1,000.
_GLUE = word_set(
    "a an the and or of in on at with is are was were to from by as his her their its who while der die das ein eine "
    "einem einen einer und mit im auf le les la un une des et du dans sur avec el los las y con en"
)
_PARTICLE = re.compile("[着著了在是をがは]")


def _sections() -> dict[str, list[str]]:
    """Returns the lines of placeholders.txt, grouped by the heading that they stand under."""
    sections, lines = dict[str, list[str]](), list[str]()
    for line in Path(__file__).with_name("placeholders.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            lines = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            lines.append(line)
    return sections


def _letters(text: str) -> str:
    """Keeps only a text's letters, since sites differ in their spaces and punctuation."""
    return (phrase(text) or "").replace(" ", "")


_SECTIONS = _sections()
_ALONE, _WITH = (word_set(" ".join(_SECTIONS[name]).casefold()) for name in ("alone", "with"))
_CHARACTERS = frozenset(" ".join(_ALONE | _WITH))
_WHOLE, _STARTS, _ENDS = (
    tuple(_letters(entry) for line in _SECTIONS[name] for entry in line.split("|"))
    for name in ("whole", "start", "end")
)
_RUN_TOGETHER = regex.compile(
    r"\L<entries>|[a-z]+|.", entries=[word for word in _ALONE | _WITH if UNSPACED.match(word)]
)


def shown_text(text: str) -> str:
    """Returns the start of a text as a browser shows it, without tags or entities."""
    text = " ".join(text.split())[:JUDGED_CHARS]
    return " ".join(_TAG.sub(" ", html.unescape(text)).split()) if "<" in text or "&" in text else text.rstrip()


def junk_flag(text: str) -> TextFlag | None:
    """Returns the kind of junk that a text is, or None for a real caption."""
    text = shown_text(text)
    if not _LETTER.search(text):
        return TextFlag.EMPTY
    bare = text.strip("\"'“”[]<> ")
    if " " not in bare and _URL.fullmatch(bare):
        return TextFlag.URL
    if is_file_name(bare):
        return TextFlag.FILE_NAME
    if _TEMPLATE.fullmatch(text) or _is_placeholder(text):
        return TextFlag.PLACEHOLDER
    if _is_keyword_heap(text):
        return TextFlag.KEYWORDS
    return None


def _is_placeholder(text: str) -> bool:
    short = phrase(_CAMEL.sub(" ", text) if " " not in text else text)
    if short is None:
        return _has_stock_phrase(text, _letters(text[:PHRASE_CHARS]), _letters(text[-PHRASE_CHARS:]))
    if (letters := short.replace(" ", "")) in _WHOLE or _has_stock_phrase(text, letters, letters):
        return True
    if short == "n a" or (len(text) == 1 and text.isascii()):
        return True
    return _says_nothing(short) or (" " not in text and _says_nothing(phrase(text) or ""))


def _has_stock_phrase(text: str, start: str, end: str) -> bool:
    return start.startswith(_STARTS) or end.endswith(_ENDS) or bool(_POSTED_BY.fullmatch(text))


def _says_nothing(short: str) -> bool:
    if not _CHARACTERS.issuperset(short):  # Spares most texts in other scripts the slow split below.
        return False
    words = short.split()
    if not short.isascii() and UNSPACED.search(short):
        words = [part for word in words for part in (_RUN_TOGETHER.findall(word) if UNSPACED.search(word) else [word])]
    if words[:1] in (["a"], ["an"], ["the"]) and words[-1] not in ("image", "photo", "picture"):
        return False  # "A new home", "The main menu": the everyday sense of the word.
    return not _ALONE.isdisjoint(words) and all(word in _ALONE or word in _WITH for word in words)


def _is_keyword_heap(text: str) -> bool:
    """Tells whether a text is many short items with no grammar, the same words over and over, or only hashtags."""
    tokens = text.split()
    if "#" in text and len(tokens) >= 4 and sum(token.startswith("#") for token in tokens) >= 0.8 * len(tokens):
        return True
    words = split_words(text)
    if sum(map(_GLUE.__contains__, words)) + len(_PARTICLE.findall(text)) > 0.1 * len(words):
        return False
    content = [word for word in words if len(word) > 2]
    repeats = 1 - len(set(content)) / len(content) if content else 0
    if len(content) >= 8 and (repeats >= 0.55 or max(Counter(content).values()) >= max(4, len(content) / 4)):
        return True
    items = [item for item in _LIST_MARK.split(text) if _LETTER.search(item)]
    if len(tokens) >= 8 and all(UNSPACED.match(token) and len(token) > 1 for token in tokens):
        items = tokens  # Spaces list keywords here. A sentence split into words has one-character particles.
    if len(items) >= 4 and repeats >= 0.35:
        return True
    return len(items) >= 6 and sum(_length(item) <= 3 for item in items) >= 0.8 * len(items)


def _length(item: str) -> float:
    """Estimates a length in words. In scripts without spaces, two characters count as one word."""
    return len(UNSPACED.findall(item)) / 2 + len(UNSPACED.sub(" ", item).split())
