"""The prompts: Jinja templates, each of which a file of the same name in the user's folder replaces."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
import langcodes
from jinja2.sandbox import SandboxedEnvironment

from pairsift.models.captioning.cast import Cast, Character
from pairsift.models.vlm.base import Picture, Prompt
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.words import language_code

SHIPPED = Path(__file__).with_name("prompts")
PROMPT_CHARS = 8_000
CRAWLED_CHARS = 500

# Control tokens are spelled with these, and a tokenizer obeys them wherever they stand.
_ESCAPES = str.maketrans({character: f"\\u{ord(character):04x}" for character in "<>[]"})


def quoted(text: str) -> str:
    """Quotes a stranger's text for a prompt, so that it cannot spell a control token."""
    return json.dumps(text, ensure_ascii=False).translate(_ESCAPES)


class Prompts:
    def __init__(self, folder: Path | None = None, lang: str = "en", shows_references: bool = True) -> None:
        self.shows_references = shows_references
        self.lang = language_code(lang) or lang
        self._language = langcodes.Language.get(lang.strip()).display_name()
        paths = {path.name: path for path in SHIPPED.iterdir()}
        if folder:
            own = {path.name.lower(): path for path in folder.iterdir() if path.suffix.lower() == ".txt"}
            if not own or own.keys() - paths.keys():
                raise PairsiftError(f"The .txt files in {folder} must be some of: {', '.join(sorted(paths))}.")
            paths |= own
        self._paths, self._templates = paths, {}
        environment = SandboxedEnvironment(undefined=jinja2.StrictUndefined)
        for name, path in paths.items():
            try:
                self._templates[name] = environment.from_string(path.read_text(encoding="utf-8-sig"))
            except (jinja2.TemplateError, UnicodeDecodeError) as error:
                raise PairsiftError(f"The prompt {path} is not a template in UTF-8: {error}") from error
        for names in ([], ["a name"]):  # A mistake shows now, not after the scoring.
            self.caption(names, "a text")

    def detection(self, cast: Cast, picture: Picture) -> Prompt:
        """Returns the detector's prompt. The references come first, where a server's prefix cache can serve them."""
        parts: list[str | Picture] = []
        for character in cast.characters if self.shows_references else ():
            parts += [*character.references, self._about("reference.txt", character) + "\n"]
        return [*parts, self._render("picture.txt"), picture]

    def questions(self, cast: Cast) -> list[str]:
        return [self._about("detect.txt", character) for character in cast.characters]

    def detection_files(self) -> dict[str, Path]:
        return {name: path for name, path in self._paths.items() if name != "caption.txt"}

    def caption(self, names: Sequence[str], crawled_text: str) -> str:
        crawled = quoted(crawled_text[:CRAWLED_CHARS])
        return self._render("caption.txt", names=list(names), language=self._language, crawled_text=crawled)

    def _about(self, name: str, character: Character) -> str:
        return self._render(name, name=character.name, description=character.description)

    def _render(self, file: str, /, **values: object) -> str:
        try:
            text = self._templates[file].render(values).strip()
        except jinja2.TemplateError as error:
            known = ", ".join(values) or "no variables"
            raise PairsiftError(f"The prompt {self._paths[file]} fails: {error}. It can use {known}.") from error
        if not 0 < len(text) <= PROMPT_CHARS:
            raise PairsiftError(f"The prompt {self._paths[file]} must come to 1 to {PROMPT_CHARS:,} characters.")
        return text
