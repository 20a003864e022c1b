"""The options of re-captioning, and the captioner that they describe."""

import math
import threading
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import option
from cli.vlms import VlmChoice, Vlms
from schemas.policy_file import PolicyFile
from schemas.words import language_code

if TYPE_CHECKING:
    from models.captioning.captioner import Captioner
    from models.captioning.detector import Detector

Characters = Annotated[Path | None, option("--characters", "A cast, whose names captions may use.", metavar="FILE")]
AdapterDir = Annotated[Path | None, option("--adapter", "A detector from `detector train`.", metavar="DIR")]
VlmName = Annotated[
    str | None,
    option("--vlm", "A model on Hugging Face or in a folder, or a name on --vlm-url. Default: by the device."),
]
VlmUrl = Annotated[str | None, option("--vlm-url", "A vLLM server to use, as http://HOST:8000/v1.", metavar="URL")]
VlmKey = Annotated[str | None, option("--vlm-api-key", "Its key. Better set as PAIRSIFT_VLM_API_KEY.", metavar="KEY")]
DetectorName = Annotated[
    str | None, option("--detector", "The detector's model, or its name on a server. Default: --vlm.")
]
DetectorUrl = Annotated[str | None, option("--detector-url", "Its server. Default: --vlm-url.", metavar="URL")]
DetectorKey = Annotated[str | None, option("--detector-api-key", "The key for --detector-url.", metavar="KEY")]
Concurrency = Annotated[int, option("--concurrency", "Requests to a server at a time.", min=1, max=1024)]
PromptDir = Annotated[Path | None, option("--prompts", "A folder of files that replace prompts.", metavar="DIR")]
CaptionLang = Annotated[str, option("--caption-lang", "The language to ask for, as a code.", metavar="LANG")]
CONCURRENCY = 32
PATIENCE_S = 60  # Of a command that somebody waits for. A worker waits for ever.


class CaptionChoice:
    """The files are read at once, so that a mistake in them comes before any download or any scoring."""

    def __init__(
        self,
        writer: VlmChoice,
        detector: VlmChoice,
        characters: Path | None,
        adapter: Path | None,
        prompts: Path | None,
        lang: str,
        concurrency: int,
        device: str | None,
    ) -> None:
        from models.captioning.adapter import Method, load_adapter
        from models.captioning.cast import load_cast
        from models.captioning.prompting import Prompts

        if not language_code(lang):
            raise typer.BadParameter("--caption-lang takes a language code, such as en or zh.")
        if (detector.name or detector.url) and not (characters or adapter):
            raise typer.BadParameter("a detector needs a cast: pass --characters or --adapter.")
        self._cast = load_cast(characters) if characters else None
        self._adapter = load_adapter(adapter).for_cast(self._cast) if adapter else None
        if detector.url in (None, writer.url):  # Only then may it have the captioner's key.
            name = detector.name or (None if adapter and writer.url else writer.name)  # There it has a name of its own.
            detector = VlmChoice(name, writer.url, detector.api_key or writer.api_key)
        if self._adapter and self._adapter.manifest.method is Method.LORA and detector.name and not detector.url:
            self._adapter.require_base(detector.name)
        self._writer, self._detector, self._concurrency, self._device = writer, detector, concurrency, device
        self._prompts = Prompts(prompts, lang)

    def captioner(self, stop: threading.Event, patience_s: float = math.inf, every_source: bool = False) -> "Captioner":
        from models.captioning.captioner import Captioner

        vlms = Vlms(self._device, self._concurrency, stop, patience_s)
        if (detector := self._open_detector(vlms)) and every_source:
            detector.cast = replace(detector.cast, sources=frozenset())
        return Captioner(vlms.open(self._writer), self._prompts, detector)

    def check(self, policy: PolicyFile) -> None:
        """A wrong language, name, key or adapter is better told before hours of scoring than after."""
        policy.require_readable(self._prompts.lang)
        vlms = Vlms(self._device, self._concurrency, threading.Event(), math.inf)
        if self._writer.url:
            vlms.open(self._writer)
        if self._detector.url or self._adapter:
            self._open_detector(vlms)

    def _open_detector(self, vlms: Vlms) -> "Detector | None":
        if self._adapter:
            return vlms.trained(self._detector, self._adapter)
        return vlms.detector(self._detector, self._cast, self._prompts) if self._cast else None


def chosen(context: typer.Context) -> CaptionChoice:
    """From those of the options above that the running command has."""
    given = context.params
    writer, detector = (
        VlmChoice(*(given.get(role + part) or None for part in ("", "_url", "_api_key")))
        for role in ("vlm", "detector")
    )
    cast, adapter, prompts = (Path(given[n]) if given.get(n) else None for n in ("characters", "adapter", "prompts"))
    lang, concurrency = given.get("caption_lang", "en"), given.get("concurrency", CONCURRENCY)
    return CaptionChoice(writer, detector, cast, adapter, prompts, lang, concurrency, given.get("device"))
