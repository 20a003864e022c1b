"""LoRA adapters on a VLM in this process."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors import SafetensorError

from pairsift.models.vlm.base import Prompt
from pairsift.models.vlm.local import LocalVlm
from pairsift.schemas.errors import PairsiftError

SKETCHED_LAYERS, SKETCHED_VALUES = 16, 8


class AdaptedVlm:
    """A VLM with an adapter that is on only during `yes_probability`, so the same model still writes its usual
    captions."""

    def __init__(self, vlm: LocalVlm, folder: Path, name: str) -> None:
        self.name, self._vlm, self._slot = name, vlm, uuid.uuid4().hex
        try:
            adapted: Any = peft.PeftModel.from_pretrained(vlm.model, folder, self._slot)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise PairsiftError(f"Could not load the adapter {folder} onto {vlm.name}: {error}") from error
        self._tuner = adapted.base_model
        self._tuner.disable_adapter_layers()

    def yes_probability(self, prompts: Sequence[Prompt], questions: Sequence[str]) -> list[list[float] | None]:
        self._tuner.set_adapter(self._slot, inference_mode=True)
        self._tuner.enable_adapter_layers()
        try:
            return self._vlm.yes_probability(prompts, questions)
        finally:
            self._tuner.disable_adapter_layers()


def language_layers(vlm: LocalVlm) -> dict[str, torch.nn.Linear]:
    """Returns the language model's linear layers, which are the only ones to adapt.

    By default, vLLM silently ignores an adapter's weights for the vision tower or the connector.
    """
    decoder = vlm.model.get_decoder()
    prefix = next(name for name, module in vlm.model.named_modules() if module is decoder)
    return {
        name.removesuffix(".base_layer"): module
        for name, module in decoder.named_modules(prefix=prefix)
        if isinstance(module, torch.nn.Linear) and ".lora_" not in name
    }


def sketch(vlm: LocalVlm) -> list[float]:
    """Samples a few weights, which identify this model under any name. A hash would differ with the precision."""
    layers = list(language_layers(vlm).values())
    chosen = layers[:: max(1, len(layers) // SKETCHED_LAYERS)]
    return [value for layer in chosen for value in layer.weight[0, :SKETCHED_VALUES].tolist()]


def matches(vlm: LocalVlm, stored: object) -> bool:
    """Tells whether `stored` is this model's `sketch`."""
    own = torch.tensor(sketch(vlm))
    is_alike = isinstance(stored, list) and len(own) == len(stored)
    return is_alike and torch.allclose(own, torch.tensor(stored), rtol=0.01, atol=1e-6)
