"""Writing systems, by their ISO 15924 codes: which one a text is in, and which ones a language is written in."""

from functools import cache, lru_cache
from importlib.resources import files
from xml.etree import ElementTree

import langcodes
import regex

LATIN, HAN, HIRAGANA, KATAKANA, HANGUL, UNLISTED = "Latn", "Hani", "Hira", "Kana", "Hang", "Zzzz"
EAST_ASIAN = frozenset({HAN, HIRAGANA, KATAKANA, HANGUL})

# The language that a text in each script is most often in.
MAIN_LANGUAGE = {
    "Latn": "en", "Cyrl": "ru", "Arab": "ar", "Deva": "hi", "Beng": "bn", "Hebr": "he", "Grek": "el", "Thai": "th",
    "Armn": "hy", "Geor": "ka", "Ethi": "am", "Khmr": "km", "Laoo": "lo", "Mymr": "my", "Sinh": "si", "Taml": "ta",
    "Telu": "te", "Knda": "kn", "Mlym": "ml", "Gujr": "gu", "Guru": "pa", "Orya": "or", "Tibt": "bo", "Thaa": "dv",
}  # fmt: skip

_LISTED = EAST_ASIAN | MAIN_LANGUAGE.keys()
# ISO 15924 has codes for mixtures and styles, which no character has.
_MIXTURES = {"Hans": {HAN}, "Hant": {HAN}, "Jpan": {HAN, HIRAGANA, KATAKANA}, "Kore": {HANGUL}, "Aran": {"Arab"}}
_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalpha())
_LETTER = regex.compile(
    r"(?=[\p{L}\p{M}])(?![\p{Common}\p{Inherited}])(?:"
    + "".join(rf"(?P<{script}>\p{{Script={script}}})|" for script in sorted(_LISTED))
    + rf"(?P<{UNLISTED}>.))"
)


@lru_cache(maxsize=16_384)
def script_of(character: str) -> str | None:
    """Returns a character's script, or None for digits, punctuation and whatever else all scripts share."""
    return match.lastgroup if (match := _LETTER.match(character)) else None


def count_scripts(text: str) -> dict[str, int]:
    """Counts a text's letters in each script."""
    if text.isascii():
        letters = len(text.encode().translate(None, _NOT_LETTERS))
        return {LATIN: letters} if letters else {}
    scripts = list(map(script_of, text))
    return {script: scripts.count(script) for script in dict.fromkeys(scripts) if script}


def main_script(counts: dict[str, int]) -> str:
    """Returns the script that a text is mainly in. HAN stands for all of EAST_ASIAN.

    Other scripts outweigh Latin, since their texts quote names in it. One East Asian character says as much as several
    letters.
    """
    if counts.keys() <= {LATIN}:
        return LATIN
    weights = dict[str, int]()
    for script, count in counts.items():
        name, weight = (HAN, 4) if script in EAST_ASIAN else (script, 1 if script == LATIN else 2)
        weights[name] = weights.get(name, 0) + count * weight
    return max(weights, key=weights.__getitem__)


@lru_cache(maxsize=1024)
def scripts_for(tag: str) -> frozenset[str]:
    """Returns the scripts of a valid language tag, including one that it names (`hi-Latn`). The set may be empty."""
    language = langcodes.Language.get(tag.strip()).prefer_macrolanguage()
    named = _cldr_scripts().get(language.language or "", set()) | ({language.script} if language.script else set())
    parts = {part for script in named for part in _MIXTURES.get(script, {script})}
    return frozenset(part if part in _LISTED else UNLISTED for part in parts)


@cache
def _cldr_scripts() -> dict[str, set[str]]:
    """Reads each language's scripts from Unicode's CLDR.

    Latin is left out where it is only a second way to write a language, as for Hindi: a Latin text on such a page is
    far more often English.
    """
    usual, secondary = dict[str, set[str]](), dict[str, set[str]]()
    with (files("language_data") / "data" / "supplementalData.xml").open("rb") as file:
        for entry in ElementTree.parse(file).iterfind("languageData/language[@scripts]"):
            (secondary if entry.get("alt") else usual)[entry.attrib["type"]] = set(entry.attrib["scripts"].split())
    return secondary | {lang: scripts | (secondary.get(lang, set()) - {LATIN}) for lang, scripts in usual.items()}
