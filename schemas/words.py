"""Normalises strangers' text: into words that policies and measurements agree on, and into a form safe to print."""

import re
import unicodedata
from functools import cache, lru_cache

import langcodes
import regex

UNDETERMINED = "und"
PHRASE_CHARS = 200
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")  # Scripts that put no spaces between words.

_NO_LANGUAGE = ("mul", "mis", "zxx", "unk", "na", "nan", "nil")  # The last four are more often missing values.
# Tables for `bytes.translate`, which lower the case of what they keep and turn all else into spaces.
_ASCII_LETTERS, _ASCII_LETTERS_AND_DIGITS = (
    bytes(ord(c.lower() if c.isascii() and keeps(c) else " ") for c in map(chr, range(256)))
    for keeps in (str.isalpha, str.isalnum)
)
_HOST = regex.compile(r"(?:\w+://)?(?:[\w-]++\.)++(?:\p{L}[\w-]+|(?<=(?:\d+\.){3})\d+)\.?(?::\d+)?(?:/\S*)?")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@lru_cache(maxsize=1024)
def language_code(tag: str) -> str | None:
    """Normalises a language tag: `zh-CN`, `ZH`, `zho` and `cmn` all give `zh`. Returns None if it names no language."""
    if tag.strip().lower() in _NO_LANGUAGE:
        return None
    try:
        code = langcodes.Language.get(tag.strip()).prefer_macrolanguage().language
    except ValueError:
        return None
    is_known = code and code.isalpha() and langcodes.tag_is_valid(code)  # Private tags, such as x-abc, have no end.
    return code if is_known and code not in _NO_LANGUAGE else None


def crawled_language(tag: str | None) -> str | None:
    """Returns the language that a crawler's tag names, or None.

    `all` and `any` are codes of small languages, which a policy may name, but a crawler means the English words.
    """
    code = language_code(tag) if tag else None
    return None if code in ("all", "any") else code


def subject(domain: str | None) -> str | None:
    """Returns the subject that a pair's `domain` names, or None for a host name, which many crawls mean by that
    word."""
    name = (domain or "").strip()
    return domain if name and not _HOST.fullmatch(name) else None


def split_words(text: str, *, digits: bool = False, unspaced_chars: int | None = None) -> list[str]:
    """Returns the case-folded words of a text. A word is a run of letters with their accents, and all else separates.

    With `digits`, numbers count as letters: `R2-D2` gives `r2` and `d2` instead of `r` and `d`.

    Chinese, Japanese and Thai put no spaces between words, so by default a whole clause is one word. `unspaced_chars`
    cuts their text into pieces of that many characters: pass 1 to compare the vocabularies of two texts, and 2, which
    is about the length of a word there, to count words.
    """
    if text.isascii():  # The same result, three times as fast.
        return text.encode().translate(_ASCII_LETTERS_AND_DIGITS if digits else _ASCII_LETTERS).decode().split()
    return _word_pattern(digits, unspaced_chars).findall(text.casefold())


@cache
def _word_pattern(digits: bool, unspaced_chars: int | None) -> regex.Pattern[str]:
    letter = r"[\p{L}\p{M}\p{N}]" if digits else r"[\p{L}\p{M}]"
    if unspaced_chars is None:
        return regex.compile(f"{letter}+")
    return regex.compile(f"{UNSPACED.pattern}{{1,{unspaced_chars}}}|[{letter}--{UNSPACED.pattern}]+", regex.V1)


def phrase(text: str) -> str | None:
    """Returns a short text as lower-case words, so that `[Photo #2]` matches `photo`. Returns None for a long text."""
    if len(text) > PHRASE_CHARS:
        return None
    return " ".join(split_words(unicodedata.normalize("NFKC", text)))


def word_set(words: str) -> frozenset[str]:
    """Makes a set from a long list of words that the source writes with spaces between them."""
    return frozenset(words.split())


def quote_if_reserved(name: str, *labels: str) -> str:
    """Quotes a crawler's name if it could be taken for one of pairsift's own `labels`. Two names never become one."""
    return f'"{name}"' if name.strip('"') in labels else name


def escape_controls(text: str) -> str:
    """Escapes what a terminal obeys or a reader takes for a line's end. The escapes are JSON's, so JSON stays JSON."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
