"""Recognises texts that are a file's name, with or without its suffix."""

import re

from pairsift.schemas.words import word_set

_SUFFIX = re.compile(r"\.(?:jpe?g|jfif|png|gif|webp|avif|bmp|tiff?|svg|heic|psd)(?:\?\S*|\s*\([^()]*\))?$", re.I)
MAX_SPACES = 5  # A longer text may be a description that happens to hold a file's name.

# The names that cameras, phones, drawing programs and stock agencies give.
_AUTOMATIC = re.compile(
    r"_?(?:img|imgp|dsc[fn]?|dji|pxl|mvimg|gopr|cimg|sam|pict|mg|p|mmexport|fb[ _]img|微信图片|微信截图|qq图片|qq截图)"
    r"[ _-]?e?\d{3}(?:[\s\d_().-]|wa|hdr|copy|edit|edited|scaled|min)*"
    r"|_?(?:img|dsc[fn]?)[ _-]?\d{4,}+(?:[ _-]+[^ _-]++){1,2}"
    r"|(?:screen ?shot|whatsapp image|bildschirmfoto)[ _-]\d{4}(?:[\s\d_().:-]|at|um|am|pm)*"
    r"|(?:group|frame|rectangle|ellipse|vector|asset|layer|artboard|mask group|middel|recurso|fichier|risorsa|ресурс"
    r"|zeichenfläche|mesa de trabajo|plan de travail|tavola disegno|prancheta|tekengebied|монтажная область)"
    r"[ _-]\d(?:[\s\d_()-]|copy|min|@\dx)*"
    r"|(?:shutterstock|adobe ?stock|istock(?:photo)?|getty ?images|depositphotos|fotolia|dreamstime|pexels)"
    r"(?:[ _-][^ _-]++){0,3}?[ _-]?\d{5}[\w ()-]{0,20}"
    r"|(?:[^ ]++ ){1,3}(?-i:(?=[a-z]*[A-Z\d])(?![A-Z][a-z]+ ))[\w-]{11} unsplash(?: scaled)?[\s\d()]*",
    re.I,
)
# A screenshot's name in any language: a few words, the date, and the time with dots, since a name cannot hold colons.
_DATED = re.compile(
    r"\D{0,30}(?:\d{4}[ .-]\d\d?[ .-]\d\d?|\w{3} \d\d?, \d{4},)\D{1,10}\d\d?[._ -]?\d\d[._ -]?\d\d(?:[\s\d()]|[ap]m)*",
    re.I,
)
_SENTENCES = re.compile(r"[^\W\d][.,;:] ")
_DIGIT = re.compile(r"\d")
_COPY_MARK = re.compile(r" ?\(\d{1,3}\)$| (?:- )?(?:copy|kopie|copie|copia|cópia|копия)(?: \d+)?$", re.I)
_INNER_UNDERSCORE = re.compile(r"[^\W_]_(?=[^\W_])")

_TOKEN = re.compile(r"[\w.+%~/\\()\[\]@-]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")  # A whole sentence is one token in these scripts.
_MODEL_NAME = re.compile(r"\d{4}-[A-Z][a-z]{2,}|[A-Z][a-z]{2,}(?:-\d{1,3}){1,2}")  # 1969-Mustang, Boeing-747-400
_COMPOUND = re.compile(r"[A-ZÄÖÜ][^\W\d]+-(?:Logo|Icon|Foto|Bild|Banner|Button)")  # As German writes them: BMW-Logo.
_CAMERA_COUNTER = re.compile(r"(?=[A-Z]{1,2}\d[A-Z])[A-Z\d]{4}\d{4}(?:-\w{1,6})?")  # DCF: four characters, four digits.
_VARIANT = re.compile(r"@\dx|[_-]\d{2,4}x\d{2,4}|[a-z]{3}-0\d+$|\.(?:original|width-\d+|max-\d+)")
_KIND_CHANGE = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])|[A-Z](?=[A-Z][a-z])")
_PART = re.compile(r"[^\W\d_]+")
# Web designers' words for a file's role or version.
_ASSET_WORDS = word_set(
    "bg background img image images pic logo logos icon icons ico icono icone ikon banner thumb thumbnail thmb header "
    "footer hero slider btn button sprite avatar favicon placeholder mockup screenshot teaser overlay divider feature "
    "featured nav arrow chevron badge scaled cropped resized compressed edited min copy final rgb cmyk png jpg jpeg "
    "svg webp transparent removebg unsplash pexels bild foto imagen afbeelding visuel"
)
# What joins the parts of a real word or name: mother-in-law, merry-go-round, Aix-en-Provence.
_JOINING_WORDS = word_set(
    "a an and or n o of in on to the by for at up upon under me my it go no de du des la le les en et sur sous am im "
    "der den aan do da di del al el y e на"
)


def is_file_name(text: str) -> bool:
    spaces = text.count(" ")
    if spaces > 2 * MAX_SPACES:  # Not even a screenshot's name has as many.
        return False
    if _SUFFIX.search(text):
        return spaces <= MAX_SPACES or not _SENTENCES.search(text)
    if _AUTOMATIC.fullmatch(text) or (_DIGIT.search(text) and _DATED.fullmatch(text)):
        return True
    if spaces > MAX_SPACES:
        return False
    stem = _COPY_MARK.sub("", text) if spaces else text
    if stem.endswith(("@1x", "@2x", "@3x", "[1]")) and spaces <= 1:
        return True
    if " " in stem:
        return (
            "_" in stem and len(_INNER_UNDERSCORE.findall(stem)) >= max(2, stem.count(" ")) and not _is_unspaced(stem)
        )
    return bool(_TOKEN.fullmatch(stem)) and not _is_unspaced(stem) and _is_stem(stem)


def _is_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_UNSPACED.search(text))


def _is_stem(token: str) -> bool:
    """Tells whether one word is a file's name without its suffix.

    A product's name (F-16, RTX4090, Coca-Cola) has few digits, few separators, and none of the words that files have.
    """
    if _INNER_UNDERSCORE.search(token) and not token.startswith("@"):
        return True
    if _VARIANT.search(token) or _CAMERA_COUNTER.fullmatch(token):
        return True
    parts = token.lower().split("-")
    if _COMPOUND.fullmatch(token):
        return False
    if len(parts) > 1 and not _ASSET_WORDS.isdisjoint(_PART.findall(token.lower())):
        return True
    if _MODEL_NAME.fullmatch(token):
        return False
    digits, joints = sum(map(str.isdigit, token)), sum(map(token.count, "_-+%/"))
    if digits >= 6 or (digits >= 4 and token[0].isdigit()) or (digits > 0 and ("_" in token or joints >= 3)):
        return True
    if not (token.isupper() or token.islower()) and len(_KIND_CHANGE.findall(token)) >= max(5, len(token) / 3):
        return True  # A random id.
    if _JOINING_WORDS.isdisjoint(parts[1:-1]):
        return len(parts) >= (3 if token.islower() and len(parts[0]) > 1 else 4)
    return len(parts) >= (5 if token.islower() else 6)
