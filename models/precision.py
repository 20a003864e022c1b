"""Half precision where the hardware gains from it and the scores bear it.

Only the branches of the transformer blocks are lowered. The residual stream and the norms stay in fp32:
plain bfloat16 autocast moves CLIP B/32's scores by up to 0.025.
"""

import re
from typing import Any

import torch

from models.presets import Preset

_BRANCH = re.compile(r".*blocks\.\d+\.(mlp|attn)")


def tune(model: torch.nn.Module, device: torch.device, preset: Preset | None) -> str:
    """Lowers the model in place, and names the precision. A model that nobody has measured stays in fp32."""
    if preset and device.type == "cuda":
        lower(model, torch.float16, ("mlp", "attn"))
        return "fp16"
    if preset and device.type == "cpu" and _has_amx():
        lower(model, torch.bfloat16, preset.bf16_branches)
        return "bf16"
    return "fp32"


def trains_in_bf16(device: torch.device) -> bool:
    """Training bears what scoring does not, so AVX-512's plain bfloat16 products count too."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def _has_amx() -> bool:
    """Without these matrix units bfloat16 gains little, and on AVX2 it is six times slower."""
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can lower it.
    return bool(allowed and torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx())


def lower(model: torch.nn.Module, dtype: torch.dtype, branches: tuple[str, ...]) -> None:
    def cast(value: Any) -> Any:
        return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value

    def cast_inputs(_: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        return tuple(map(cast, args)), {name: cast(value) for name, value in kwargs.items()}

    for name, module in model.named_modules():
        if hasattr(module, "get_cast_dtype"):  # open_clip would take the stream's type from the first branch.
            vars(module)["get_cast_dtype"] = lambda: torch.float32
        if (match := _BRANCH.fullmatch(name)) and match[1] in branches:
            module.to(dtype)
            module.register_forward_pre_hook(cast_inputs, with_kwargs=True)
