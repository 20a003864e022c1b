"""The JSON description that the captioner writes: its schema, the checks on it, and the captions made from it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import regex
from pydantic import BaseModel, ConfigDict, ValidationError

from pairsift.models.text.language import language_of
from pairsift.schemas.records import TextFlag
from pairsift.schemas.words import UNSPACED, split_words

SHOTS = ["close-up", "medium shot", "wide shot"]
SCENE_CLAUSES, ACTION_CLAUSES = 4, 2
MIN_ACTION_WORDS = 4

_STUTTER = regex.compile(r"(\p{L}{1,3})\1{7}")
_CODE = regex.compile(r"[{}<>\p{Cc}\ufffd]")
_PICTURE = r"(?:image|picture|photograph|photo|scene)"
_SEEN = r"(?:(?:we|i|you|one) (?:can )?see|there (?:is|are)) "
_FILLER = regex.compile(
    rf"^(?:(?:in|on) (?:this|the) {_PICTURE}(?:, *| (?={_SEEN}|we can see|(?:an?|the) ))"
    rf"|{_SEEN}(?=an? |the |some |two )"
    rf"|(?:this|the) {_PICTURE} (?:shows|depicts|features|captures|displays|contains|is of|is(?= an? )) "
    rf"|(?:(?:this|it) is )?an? {_PICTURE} of |(?:we|i|you) can see\b *"
    r"|(?:这张|这幅|该)?(?:图片|照片|图像)中?(?:显示|展示|描绘)(?:了|的是)?)+"
    r"| (?:in|of) this (?:image|picture)(?=\.?$)|(?<!middle|center|side|front) in the image(?=\.?$)",
    regex.I,
)
_UNFINISHED = regex.compile(r"\b(?:an?|the|and|or|of|their|its|with|while|is|are)[\s.]*$|,$")


class Description(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    characters: tuple[str, ...]
    scene: str
    actions: str
    camera: str

    def wordings(self) -> list[str]:
        """Returns the plain caption and, if that includes the actions, also the scene alone."""
        scene, actions = _sentence(self.scene), _sentence(self.actions)
        said, more = set(_words(scene)), _words(actions)
        adds = len(more) >= MIN_ACTION_WORDS and sum(word not in said for word in more) > len(more) / 2
        adds = adds and not _is_unfinished(self.actions)
        return [self._named(text) for text in ([f"{scene} {actions}", scene] if adds else [scene])]

    def nameless(self, text: str) -> str | None:
        """Removes the names from one of the wordings. Returns None if the description has no names."""
        if not self.characters:
            return None
        for name in sorted(self.characters, key=len, reverse=True):
            text = _mention(name).sub("", text.removeprefix(self._lead))
        return " ".join(text.split())

    @property
    def _lead(self) -> str:
        return f"{', '.join(self.characters)}: "

    def _named(self, text: str) -> str:
        return text if all(_mention(name).search(text) for name in self.characters) else self._lead + text


def schema_for(names: Sequence[str]) -> dict[str, Any]:
    """Returns the JSON schema of a description.

    The detector decides who is in the picture, so `characters` is fixed. It comes last, so that the names do not steer
    how the text begins.
    """
    properties = {
        "scene": _one_sentence(SCENE_CLAUSES, names),
        "actions": _one_sentence(ACTION_CLAUSES, names),
        "camera": {"enum": SHOTS},
        "characters": {"const": list(names)},
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _one_sentence(clauses: int, names: Sequence[str]) -> dict[str, Any]:
    """Returns the schema of one sentence with at most `clauses` clauses.

    Left free, a small model writes until it loops. A limit on the length would cut it off in mid-word instead.
    """
    dotted = sorted({word for name in names for word in re.findall(r"[^\W_]+[.,]", name)})  # Dr. Who
    letter = "|".join(
        [r'[^"\\\x00-\x1f.,;。，；]', r"[0-9][.,][0-9]", *(f"{word[:-1]}[{word[-1]}]" for word in dotted)]
    )
    return {"type": "string", "pattern": f"^({letter})+([,，]({letter})+){{0,{clauses - 1}}}[.。]?$"}


def read_description(text: str, names: Sequence[str]) -> Description | TextFlag:
    """Parses a model's answer, or returns why it is unusable. A server is not trusted to have kept to the schema."""
    try:
        found = Description.model_validate_json(text)
    except ValidationError:
        return TextFlag.MALFORMED
    has_letter = any(map(str.isalpha, scene := _sentence(found.scene)))
    if names and len(set(_words(found.nameless(scene) or ""))) < 2:  # "Fred and Velma" describes nothing.
        return TextFlag.MALFORMED
    if found.characters != tuple(names) or found.camera not in SHOTS or not has_letter:
        return TextFlag.MALFORMED
    if is_looping(found.scene) or is_looping(found.actions):
        return TextFlag.LOOPING
    if _CODE.search(found.scene + found.actions):
        return TextFlag.MALFORMED
    return TextFlag.CUT_OFF if _is_unfinished(found.scene) else found


def names_in(text: str, names: Sequence[str]) -> list[str]:
    """Returns the names that a text mentions. The longest is sought first, so that Mary Jane is not also taken for
    Mary."""
    found = []
    for name in sorted(names, key=len, reverse=True):
        text, mentions = _mention(name).subn(" ", text)
        found += [name] * bool(mentions)
    return found


def is_looping(text: str) -> bool:
    """Tells whether a phrase follows itself, a word or two come three times running, or a long run comes three
    times."""
    words = _words(text)
    unit = 2 if UNSPACED.search(text) else 1  # In such scripts each character is an item, and a word has about two.
    for size in range(1, len(words) // 2 + 1):
        times = 2 if size > 2 * unit else 2 + unit
        if any(words[at : at + size] * times == words[at : at + size * times] for at in range(len(words) - size + 1)):
            return True
    runs = Counter(zip(*(words[shift:] for shift in range(7 * unit)), strict=False))
    return max(runs.values(), default=0) >= 3 or bool(_STUTTER.search(text))


def _is_unfinished(text: str) -> bool:
    """Tells whether an English text breaks off. In German and French, `an` and `or` can end a good sentence."""
    return bool(_UNFINISHED.search(text.strip())) and language_of(text) == "en"


def _sentence(text: str) -> str:
    text = _FILLER.sub("", " ".join(text.split())).strip(" ,")
    first = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if first.islower() else text  # Not iPhone.
    return text if not text or regex.search(r"\p{Sentence_Terminal}$", text) else f"{text}."


def _words(text: str) -> list[str]:
    return split_words(text, digits=True, unspaced_chars=1)


def _mention(name: str) -> regex.Pattern[str]:
    return regex.compile(rf"(?<!\p{{Latin}}){regex.escape(name)}(?!\p{{Latin}})", regex.I)
