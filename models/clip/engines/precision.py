"""Chooses half precision where the hardware gains from it and the scores stay accurate."""

import torch

from pairsift.models.clip.engines.linear import has_onednn
from pairsift.models.clip.presets import Preset
from pairsift.schemas.errors import PairsiftError

NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16", torch.int8: "int8"}


def scoring_type(device: torch.device, preset: Preset | None) -> torch.dtype:
    """Returns the dtype of the transformer blocks' matrix products. A model that is no preset stays in fp32, since
    nobody has measured its error."""
    if preset is None:
        return torch.float32
    if preset.int8 and not has_onednn(device):
        raise PairsiftError(f"An int8 model runs only on an x86 CPU with AVX2, and not on this {device}.")
    if preset.int8:
        return torch.int8
    return torch.float16 if device.type == "cuda" else torch.bfloat16 if has_bf16(device) else torch.float32


def has_bf16(device: torch.device) -> bool:
    """Tells whether the device has bf16 in hardware, as every CPU with AMX does.

    On AVX2 it is emulated, and six times slower than fp32.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
