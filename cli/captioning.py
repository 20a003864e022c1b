"""The options of re-captioning, and the captioner that they describe."""

import math
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import option
from schemas.policy_file import PolicyFile
from schemas.words import language_code

if TYPE_CHECKING:
    from models.captioning.captioner import Captioner
    from models.vlm.base import Vlm

Characters = Annotated[Path | None, option("--characters", "A cast, whose names captions may use.", metavar="FILE")]
VlmName = Annotated[
    str | None,
    option("--vlm", "A model on Hugging Face or in a folder, or a name on --vlm-url. Default: by the device."),
]
VlmUrl = Annotated[str | None, option("--vlm-url", "A vLLM server to use, as http://HOST:8000/v1.", metavar="URL")]
VlmKey = Annotated[str | None, option("--vlm-api-key", "Its key. Better set as PAIRSIFT_VLM_API_KEY.", metavar="KEY")]
DetectorName = Annotated[str | None, option("--detector", "The detector's model or LoRA adapter. Default: --vlm.")]
DetectorUrl = Annotated[str | None, option("--detector-url", "Its server. Default: --vlm-url.", metavar="URL")]
DetectorKey = Annotated[str | None, option("--detector-api-key", "The key for --detector-url.", metavar="KEY")]
Concurrency = Annotated[int, option("--concurrency", "Requests to a server at a time.", min=1, max=1024)]
PromptDir = Annotated[Path | None, option("--prompts", "A folder of files that replace prompts.", metavar="DIR")]
CaptionLang = Annotated[str, option("--caption-lang", "The language to ask for, as a code.", metavar="LANG")]
CONCURRENCY = 32
PATIENCE_S = 60  # Of a command that somebody waits for. A worker waits for ever.


@dataclass(frozen=True, slots=True)
class VlmChoice:
    name: str | None = None
    url: str | None = None
    api_key: str | None = field(default=None, repr=False)


class CaptionChoice:
    """The files are read at once, so that a mistake in them comes before any download or any scoring."""

    def __init__(
        self,
        writer: VlmChoice,
        detector: VlmChoice,
        characters: Path | None,
        prompts: Path | None,
        lang: str,
        concurrency: int,
        device: str | None,
    ) -> None:
        from models.captioning.cast import load_cast
        from models.captioning.prompting import Prompts

        if not language_code(lang):
            raise typer.BadParameter("--caption-lang takes a language code, such as en or zh.")
        if (detector.name or detector.url) and not characters:
            raise typer.BadParameter("a detector needs a cast: pass --characters.")
        if detector.url in (None, writer.url):  # Only then may it have the captioner's key.
            detector = VlmChoice(detector.name or writer.name, writer.url, detector.api_key or writer.api_key)
        self._writer, self._detector, self._concurrency, self._device = writer, detector, concurrency, device
        self._cast = load_cast(characters) if characters else None
        self._prompts = Prompts(prompts, lang)

    def captioner(self, stop: threading.Event, patience_s: float = math.inf, every_source: bool = False) -> "Captioner":
        from models.captioning.captioner import Captioner
        from models.captioning.detector import Detector

        writer = self._open(self._writer, stop, patience_s)
        if self._cast is None:
            return Captioner(writer, self._prompts)
        looker = writer if self._detector == self._writer else self._open(self._detector, stop, patience_s)
        cast = replace(self._cast, sources=frozenset()) if every_source else self._cast
        return Captioner(writer, self._prompts, Detector(looker, cast, self._prompts))

    def check(self, policy: PolicyFile) -> None:
        """A wrong language, name or key is better told before hours of scoring than after."""
        policy.require_readable(self._prompts.lang)
        for choice in {self._writer, self._detector}:
            if choice.url:
                self._open(choice, threading.Event(), math.inf)

    def _open(self, choice: VlmChoice, stop: threading.Event, patience_s: float) -> "Vlm":
        if choice.url:
            from models.vlm.served import ServedVlm

            return ServedVlm(choice.url, choice.name, choice.api_key, self._concurrency, stop, patience_s)
        from models.vlm.local import LocalVlm

        return LocalVlm(choice.name, self._device, stop)


def chosen(context: typer.Context) -> CaptionChoice:
    """From those of the options above that the running command has."""
    given = context.params
    writer, detector = (
        VlmChoice(*(given.get(role + part) or None for part in ("", "_url", "_api_key")))
        for role in ("vlm", "detector")
    )
    characters, prompts = (Path(given[name]) if given.get(name) else None for name in ("characters", "prompts"))
    lang, concurrency = given.get("caption_lang", "en"), given.get("concurrency", CONCURRENCY)
    return CaptionChoice(writer, detector, characters, prompts, lang, concurrency, given.get("device"))
