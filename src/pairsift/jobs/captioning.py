"""Builds the captioner that the settings describe."""

import math
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from pairsift.jobs.vlms import VlmChoice, Vlms
from pairsift.schemas.policy.file import PolicyFile
from pairsift.setting_sources import SettingError
from pairsift.settings import CaptionSettings

if TYPE_CHECKING:
    from pairsift.models.captioning.captioner import Captioner
    from pairsift.models.captioning.detector import Detector

VLM_TIMEOUT_S = 60  # This limits a command that somebody waits for. A worker waits for ever.


class CaptionChoice:
    """The models and files that write captions.

    The cast, the adapter and the prompts are read at once, so that a mistake in them shows before any download.
    """

    def __init__(self, settings: CaptionSettings, device: str | None) -> None:
        from pairsift.models.captioning.adapter import Method, load_adapter
        from pairsift.models.captioning.cast import load_cast
        from pairsift.models.captioning.prompting import Prompts

        writer = VlmChoice(settings.vlm or None, settings.vlm_url or None, settings.vlm_api_key)
        detector = VlmChoice(settings.detector or None, settings.detector_url or None, settings.detector_api_key)
        characters, adapter = settings.characters, settings.adapter
        if (detector.name or detector.url) and not (characters or adapter):
            where = settings.where("detector" if detector.name else "detector_url")
            raise SettingError(where, "a detector needs a cast: pass --characters or --adapter.")
        self._cast = load_cast(characters) if characters else None
        self._adapter = load_adapter(adapter).for_cast(self._cast) if adapter else None
        if detector.url in (None, writer.url):  # The captioner's key must never go to another server.
            # On a server an adapter has a name of its own, so the captioner's name is no default for it.
            name = detector.name or (None if adapter and writer.url else writer.name)
            detector = VlmChoice(name, writer.url, detector.api_key or writer.api_key)
        if self._adapter and self._adapter.manifest.method is Method.LORA and detector.name and not detector.url:
            self._adapter.require_base(detector.name)
        self._writer, self._detector, self._concurrency, self._device = writer, detector, settings.concurrency, device
        self._prompts = Prompts(settings.prompts, settings.caption_lang)

    def captioner(self, stop: threading.Event, timeout_s: float = math.inf, every_source: bool = False) -> "Captioner":
        """With `every_source`, the detector looks at all images, and not only at those from the cast's sources."""
        from pairsift.models.captioning.captioner import Captioner

        vlms = Vlms(self._device, self._concurrency, stop, timeout_s)
        if (detector := self._open_detector(vlms)) and every_source:
            detector.cast = replace(detector.cast, sources=frozenset())
        return Captioner(vlms.open(self._writer), self._prompts, detector)

    def check(self, policy: PolicyFile) -> None:
        """Refuses a wrong language, model name, key or adapter now, and not after hours of scoring."""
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
