"""Cleans a crawled text of markup, broken encodings, contact details and stock agencies' labels.

Every pattern is bounded or anchored, so that time grows in line with a text's length.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

import ftfy
import ftfy.fixes

from pairsift.models.text.junk import junk_flag
from pairsift.schemas.records import TextFlag

MAX_PASSES = 8  # Real texts settle in three.
LABEL_CHARS = 160  # A stock agency's label is looked for only this near to the end.

_INLINE = "a|abbr|b|big|cite|code|del|em|font|i|ins|mark|nobr|s|small|span|strike|strong|sub|sup|u|wbr"
_BLOCK = (
    "article|blockquote|body|br|center|dd|div|dl|dt|figcaption|figure|h[1-6]|hr|html|iframe|img|li|meta|o:p|ol|p|pre|"
    "section|table|tbody|td|th|thead|tr|ul"
)
# Only HTML's own tags count, with attributes only if one has a value, so `List<String>` and `a<b and c>d` stay.
_TAG_END = r"(?:\s*+/?>|\s++[\w:-]++\s*+=[^<>]*+(?:>|\Z))"
_INLINE_TAG = re.compile(rf"</?(?:{_INLINE}){_TAG_END}", re.I)
_BLOCK_TAG = re.compile(rf"<(script|style)\b[^<>]*+>[^<]*+</\1>|<!--[^<>]*+>|</?(?:{_BLOCK}){_TAG_END}", re.I)
_ESCAPED_AGAIN = re.compile("&(?:amp;)++")

# "100%acrylic", "10%20%" and Turkish "%20 indirim" are not encoded.
_IS_ENCODED = re.compile(r"[a-z]%(?:2[0-9a-f]|3[a-f])|\d%20[a-z]|%[c-f][0-9a-f]%[89ab][0-9a-f]", re.I)
_ENCODED = re.compile("(?:%[0-9a-f]{2})++", re.I)
_C1_CONTROL = re.compile("[\x80-\x9f]")

# A bare host such as Amazon.com is a name, and stays. Chinese, Japanese and Korean may follow a URL without a space.
_URL = re.compile(
    r"(?:(?:https?|ftp)://|(?<![a-z0-9.-])(?:www\.(?=\w)|(?:[a-z0-9-]{1,63}+\.){1,4}(?-i:com|net|org|ly)/(?=\w)))"
    r"""(?:[.,;:!?')\]]*+(?:\(\w++\)|[^\s<>".,;:!?')\]\u2018-\u2026\u3000-\ud7ff\uff00-\uffef]))++""",
    re.I,
)
_EMAIL = re.compile(
    r"(?:mailto:)?(?<![\w.+-])[\w.+-]{1,64}+@(?:[\w-]{1,63}+\.){1,5}(?!png|jpe?g|gif|webp|svg)"
    r"(?:[a-z]{2,12}|[A-Z]{2,3}|Com)\b",
    re.ASCII,
)
_DIGITS = r"\(?\d(?:[ .()-]{0,2}\d)"
# A number counts only after a word such as "phone", or in a form that prices, dates and part numbers do not have.
_PHONE = re.compile(
    r"(?:(?:\b(?:tel|tél|telefon|teléfono|тел|fax|whatsapp|call(?: us)?(?: at| on)?|(?:tele)?phone(?= ?:))\b"
    rf"|电话|電話|热线|手机(?=[:：号])号?)[ .:：]{{0,3}}(?!(?:19|20)\d\d[ .-])\+?{_DIGITS}{{6,14}}"
    r"|(?<![a-z0-9#/+.-])(?:"
    rf"\+(?![\d .]{{0,12}}(?:\.\d{{5}}| 000\b)){_DIGITS}{{9,14}}"  # International, but no coordinate or round sum.
    r"|(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([.-])[2-9]\d\d\1)\d{4}"  # North America.
    r"|0[1-9]\d \d{4} \d{4}|0[1-9]\d{2,3} \d{3} ?\d{3,4}|0[1-9](?:[ .]\d\d){4}"  # Britain and France.
    r"|(?<=[\u4e00-\u9fff：，])(?:1[3-9]\d{9}|0\d{2,3}-\d{7,8})"  # China.
    r"))(?![a-z0-9]|[./-]\d)",
    re.I,
)

_AGENCY = (
    r"(?:getty images|shutterstock|istock(?:photo)?|alamy(?: stock photo| live news)?|dreamstime|depositphotos|123rf|"
    r"adobe stock|fotolia|bigstock|vectorstock|freepik)(?:\.com)?"
)
_STOCK = (
    r"(?:(?:editorial|premium|high-res|royalty[ -]free) ){0,2}(?:stock[ -]?(?:photo(?:s|graphy)?|images?|pictures?|"
    r"illustrations?|illustratie|vector(?:s| image)?|vektor(?:grafik)?|footage|"
    r"video(?:s| footage)?|foto(?:grafie)?)|foto (?:de )?stock)"
)
_NUMBER = r"(?:[ :#-]{1,3}(?:(?:image|id)[ :]{1,2})?\d{5,12})?"
_SEPARATOR = r"[-–—|:/©]"
_STOCK_PREFIX = re.compile(rf"{_STOCK} ?[-–—|:] ", re.I)
_STOCK_SUFFIX = re.compile(
    # After an article or a preposition, the words are part of the sentence.
    rf"(?:(?: ?{_SEPARATOR} ?|(?<!\ba)(?<!\ban|\bof|\bin)(?<!\bthe|\band|\bfor)(?<!\bthis|\bwith) )"
    rf"(?:{_STOCK}|royalty[ -]free (?:vector )?(?:images?|photos?)|stock photo - images|"
    r"stock (?:videos|pictures|photos, pictures) & royalty-free (?:footage|photos & images|images))"
    rf"| {_SEPARATOR} ?{_AGENCY}| ?\((?:[^()]{{0,100}}(?:[/:©] ?| via ))?{_AGENCY}\)){_NUMBER}\.?\s*\Z",
    re.I,
)
# Most texts have none of these, which spares them all the patterns above.
_SUSPECT = re.compile(r"[^ -~]|[<&%@/]|\d\d|www\.|stock|royalty|getty|alamy|dreamstime|depositphotos|fotolia|freepik")


def clean_text(text: str) -> str:
    """Returns the cleaned text. A text with nothing to clean is returned as it is, with its own spacing.

    So is one that is only a URL or a file name, which the rules for junk must still recognise.
    """
    for _ in range(MAX_PASSES):  # One step can uncover work for another, as `&lt;b&gt;` does.
        cleaned = _first_change(text) if _SUSPECT.search(text.lower()) else text
        if cleaned == text or _is_url_or_file_name(text):
            return text
        text = " ".join(cleaned.split())
    return ""  # It is encoded many times over, and could hide anything.


def cleaned_or_none(text: str) -> str | None:
    """Returns the cleaned text if it differs, which is what `Measurements.cleaned_text` holds."""
    return None if (cleaned := clean_text(text)) == text else cleaned


def _is_url_or_file_name(text: str) -> bool:
    """A sentence that is URL-encoded looks like a file name too, but only until it is decoded."""
    flag = junk_flag(text)
    return flag is TextFlag.URL or (flag is TextFlag.FILE_NAME and junk_flag(_url_decoded(text)) is flag)


def _first_change(text: str) -> str:
    """Applies the first group of steps that changes the text. Nothing is removed from a text that is still encoded."""
    for steps in _GROUPS:
        cleaned = text
        for step in steps:
            cleaned = step(cleaned)
        if cleaned != text:
            return cleaned
    return text


def _without_markup(text: str) -> str:
    text = ftfy.fixes.unescape_html(_ESCAPED_AGAIN.sub("&", text))
    return _BLOCK_TAG.sub(" ", _INLINE_TAG.sub("", text))


def _without_controls(text: str) -> str:
    return _C1_CONTROL.sub("", ftfy.fixes.remove_control_chars(ftfy.fixes.remove_terminal_escapes(text)))


def _without_mojibake(text: str) -> str:
    return text if text.isascii() else ftfy.fix_encoding(text)


def _without_contacts(text: str) -> str:
    cleaned = _PHONE.sub(" ", _URL.sub(" ", _EMAIL.sub(" ", text) if "@" in text else text))
    if cleaned == text:
        return text
    cleaned = " ".join(cleaned.split()).replace("( )", "").replace("[ ]", "").replace("< >", "")
    return re.sub(" +(?=[.,](?: |$))", "", cleaned).strip(" -–—|:,，：")


def _url_decoded(text: str) -> str:
    def decoded(run: re.Match[str]) -> str:
        with suppress(UnicodeDecodeError):
            return unquote(run[0], errors="strict")
        return run[0]

    return _ENCODED.sub(decoded, text) if "%" in text and _IS_ENCODED.search(text) else text


def _without_stock_label(text: str) -> str:
    if suffix := _STOCK_SUFFIX.search(text, max(1, len(text) - LABEL_CHARS)):
        text = text[: suffix.start()].rstrip(" ,")
    return text[prefix.end() :] if (prefix := _STOCK_PREFIX.match(text)) else text


# URLs go before the decoding of `%20`, which would cut them in two.
_GROUPS: tuple[tuple[Callable[[str], str], ...], ...] = (
    (_without_markup, _without_mojibake, _without_controls),
    (_without_contacts, _url_decoded, _without_stock_label),
)
