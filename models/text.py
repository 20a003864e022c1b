"""Junk text, by rule. Such text scores middling against any image, so no band can catch it."""

import html
import re
from collections import Counter
from pathlib import Path

import regex

from schemas.records import TextFlag
from schemas.words import phrase

JUDGED_CHARS = 2_000

# `regex` only where `re` will not do: it hands the interpreter to another thread in every call, which is slow.
_TAG = re.compile(r"</?[a-z][a-z0-9]*(?:\s[^<>=]*=[^<>]*)?\s*/?>", re.I)
_LETTER = regex.compile(r"\p{L}")
_WORD = regex.compile(r"[\p{L}\p{M}]+")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")

_URL = re.compile(
    r"(?:(?:https?|ftp|file):)?//\S+|data:\S+|www\.\S+|[a-z0-9.-]+\.(?:com|net|org|info|io|cn|de|ru|uk|jp|fr)(?:/\S*)?",
    re.I,
)
_SUFFIX = re.compile(r"\.(?:jpe?g|jfif|png|gif|webp|avif|bmp|tiff?|svg|heic|psd)(?:\?\S*|\s*\([^()]*\))?$", re.I)
_CAMERA = re.compile(
    r"_?(?:img|imgp|dsc[fn]?|dji|pxl|mvimg|gopr|cimg|sam|pict|mg|p|mmexport|fb[ _]img|微信图片|微信截图|qq图片|qq截图)"
    r"[ _-]?e?\d{3}(?:[\s\d_().-]|wa|hdr|copy|edit|edited|scaled|min)*"
    r"|(?:screen ?shot|whatsapp image|bildschirmfoto)[ _-]\d{4}(?:[\s\d_().:-]|at|um|am|pm)*",
    re.I,
)
_TOKEN = re.compile(r"[A-Za-z0-9_.+%~/\\()-]+")
_MODEL_NAME = re.compile(r"\d{4}-[A-Z][a-z]{2,}|[A-Z][a-z]{2,}(?:-\d{1,3}){1,2}")  # 1969-Mustang, Boeing-747-400
_TEMPLATE = regex.compile(
    r"\{\{.*\}\}|\{%.*|.*%\}|\$?\{[\w. ]+\}|<[%?].*|%[\w]+%|\[object \w+\]|[a-z_]{2,}(?:\.[a-z_]{3,})+"
)
_CAMEL = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_LIST_MARK = re.compile(r"(?<!\d),|,(?!\d)|[|;、，；،]")
_GLUE = re.compile(
    "an?|the|and|or|of|in|on|at|with|is|are|was|were|to|from|by|as|his|her|their|its|who|while|"
    "der|die|das|ein|eine[mnr]?|und|mit|im|auf|les?|la|une?|des|et|du|dans|sur|avec|el|los|las|y|con|en"
)
_PARTICLE = re.compile("[着著了在是をがは]")


def _vocabulary() -> tuple[frozenset[str], frozenset[str]]:
    lines = Path(__file__).with_name("placeholders.txt").read_text(encoding="utf-8").splitlines()
    alone, beside = (
        " ".join(line for line in lines if not line.startswith("#")).removeprefix(" [alone]").split("[with]")
    )
    return frozenset(alone.casefold().split()), frozenset(beside.casefold().split())


_ALONE, _WITH = _vocabulary()
_RUN_TOGETHER = regex.compile(
    r"\L<entries>|[a-z]+|.", entries=[word for word in _ALONE | _WITH if UNSPACED.match(word)]
)


def shown_text(text: str) -> str:
    """The start of a text as a browser shows it, without tags or entities."""
    return " ".join(_TAG.sub(" ", html.unescape(" ".join(text.split())[:JUDGED_CHARS])).split())


def junk_flag(text: str) -> TextFlag | None:
    text = shown_text(text)
    if not _LETTER.search(text):
        return TextFlag.EMPTY
    bare = text.strip("\"'“”[]<> ")
    if _URL.fullmatch(bare):
        return TextFlag.URL
    if _is_file_name(bare):
        return TextFlag.FILE_NAME
    if _TEMPLATE.fullmatch(text) or _is_placeholder(text):
        return TextFlag.PLACEHOLDER
    if _is_keyword_heap(text):
        return TextFlag.KEYWORDS
    return None


def _is_file_name(text: str) -> bool:
    if _SUFFIX.search(text):
        return text.count(" ") < 6  # A longer one is a description that happens to end in a suffix.
    if _CAMERA.fullmatch(text):
        return True
    if not _TOKEN.fullmatch(text):
        return False
    if _MODEL_NAME.fullmatch(text):
        return False
    # One token with no suffix. A product's name (F-16, RTX4090) has few digits and few joints.
    digits, joints = sum(map(str.isdigit, text)), sum(map(text.count, "_-+%/"))
    return digits >= 6 or (digits >= 4 and text[0].isdigit()) or (digits > 0 and ("_" in text or joints >= 3))


def _is_placeholder(text: str) -> bool:
    short = phrase(_CAMEL.sub(" ", text) if " " not in text else text)
    if not short:
        return False
    if short == "n a" or short.startswith("lorem ipsum") or (len(text) == 1 and text.isascii()):
        return True
    return any(_says_nothing(words) for words in {short, short if " " in text else phrase(text) or ""})


def _says_nothing(short: str) -> bool:
    words = short.split()
    if not short.isascii() and UNSPACED.search(short):
        words = [part for word in words for part in (_RUN_TOGETHER.findall(word) if UNSPACED.search(word) else [word])]
    if words[:1] in (["a"], ["an"], ["the"]) and words[-1] not in ("image", "photo", "picture"):
        return False  # "A new home", "The main menu": the everyday sense of the word.
    return any(word in _ALONE for word in words) and all(word in _ALONE or word in _WITH for word in words)


def _is_keyword_heap(text: str) -> bool:
    """Many short items with no grammar between them, the same words over and over, or hashtags alone."""
    tokens = text.split()
    if len(tokens) >= 4 and sum(token.startswith("#") for token in tokens) >= 0.8 * len(tokens):
        return True
    words = _WORD.findall(text.casefold())
    if sum(bool(_GLUE.fullmatch(word)) for word in words) + len(_PARTICLE.findall(text)) > 0.1 * len(words):
        return False
    content = [word for word in words if len(word) > 2]
    repeats = 1 - len(set(content)) / len(content) if content else 0
    if len(content) >= 8 and (repeats >= 0.55 or max(Counter(content).values()) >= max(4, len(content) / 4)):
        return True
    items = [item for item in _LIST_MARK.split(text) if _LETTER.search(item)]
    if len(tokens) >= 8 and all(UNSPACED.match(token) and len(token) > 1 for token in tokens):
        items = tokens  # Spaces list keywords here. A sentence split into words has one-character particles.
    short = sum(_length(item) <= 3 for item in items)
    return (len(items) >= 6 and short >= 0.8 * len(items)) or (len(items) >= 4 and repeats >= 0.35)


def _length(item: str) -> float:
    """In words, two characters making one in scripts without spaces."""
    return len(UNSPACED.findall(item)) / 2 + len(UNSPACED.sub(" ", item).split())
