"""Opens the vision-language models (VLMs) and the detectors that the settings name."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    from pairsift.models.captioning.adapter import Adapter
    from pairsift.models.captioning.cast import Cast
    from pairsift.models.captioning.detector import Detector
    from pairsift.models.captioning.prompting import Prompts
    from pairsift.models.vlm.base import YesNoModel
    from pairsift.models.vlm.local import LocalVlm
    from pairsift.models.vlm.served import ServedVlm


@dataclass(frozen=True, slots=True)
class VlmChoice:
    name: str | None = None
    url: str | None = None
    api_key: SecretStr | None = None


class Vlms:
    """Opens VLMs, in this process or on a server. A model that both captions and detects is loaded only once."""

    def __init__(self, device: str | None, concurrency: int, stop: threading.Event, timeout_s: float) -> None:
        self._device, self._concurrency, self._stop, self._timeout_s = device, concurrency, stop, timeout_s
        self._loaded: dict[str, LocalVlm] = {}
        self._served_adapters: dict[str, str] = {}

    def open(self, choice: VlmChoice, any_server: bool = False) -> "LocalVlm | ServedVlm":
        return self._served(choice, any_server) if choice.url else self._local(choice.name)

    def detector(self, choice: VlmChoice, cast: "Cast", prompts: "Prompts") -> "Detector":
        from pairsift.models.captioning.detector import Detector

        return Detector.from_vlm(self.open(choice), cast, prompts)

    def trained(self, choice: VlmChoice, adapter: "Adapter") -> "Detector":
        """Returns a trained detector. `choice` names its base model or, if it has a URL, the adapter on that server."""
        from pairsift.models.captioning.adapter import Method
        from pairsift.models.captioning.detector import Detector
        from pairsift.models.captioning.probe import FrameEmbedder

        manifest = adapter.manifest
        if manifest.method is Method.PROBE:
            embed, probe = FrameEmbedder(self._device), adapter.probe()
            if embed.fingerprint != manifest.base_weights:
                raise adapter.refusal(f"the downloaded {manifest.base_model}")
            return Detector(
                adapter.name, adapter.cast, lambda p: probe.probabilities(embed(p)).tolist(), manifest.thresholds
            )
        detector = Detector.from_vlm(
            self._adapted(choice, adapter), adapter.cast, adapter.prompts(), manifest.thresholds
        )
        if gate := adapter.gate():
            embed = FrameEmbedder(self._device)
            return detector.behind(lambda pictures: gate.admits(embed(pictures)).tolist())
        return detector

    def _adapted(self, choice: VlmChoice, adapter: "Adapter") -> "YesNoModel":
        manifest = adapter.manifest
        if choice.url:
            served = self._served(replace(choice, name=choice.name or adapter.folder.resolve().name))
            if served.base is None:
                raise PairsiftError(f"{served.name} on {choice.url} is no LoRA adapter. Name one with --detector.")
            adapter.require_base(served.base)
            if self._served_adapters.setdefault(served.name, adapter.name) != adapter.name:
                raise PairsiftError(f"Both adapters would be {served.name} on the server. Rename one's folder.")
            if manifest.is_tiled:
                served.extras["mm_processor_kwargs"] = {"do_image_splitting": False}
            return served
        from pairsift.models.vlm.lora import AdaptedVlm, matches

        adapter.require_base(name := choice.name or manifest.base_model)
        if Path(name).is_absolute() and not Path(name).exists():
            raise PairsiftError(f"The adapter's base model, {name}, is not there. Name it with --detector.")
        if not matches(base := self._local(name), manifest.base_weights):
            raise adapter.refusal(f"the weights in {name}")
        return AdaptedVlm(base, adapter.folder, adapter.name)

    def _served(self, choice: VlmChoice, any_server: bool = False) -> "ServedVlm":
        from pairsift.models.vlm.served import ServedVlm

        url, key = choice.url or "", choice.api_key.get_secret_value() if choice.api_key else None
        return ServedVlm(url, choice.name, key, self._concurrency, self._stop, self._timeout_s, any_server)

    def _local(self, name: str | None) -> "LocalVlm":
        from pairsift.models.vlm.local import LocalVlm, default_model

        if (name := name or default_model(self._device)) not in self._loaded:
            self._loaded[name] = LocalVlm(name, self._device, self._stop)
        return self._loaded[name]
