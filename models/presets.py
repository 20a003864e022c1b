"""The models that ship with a policy. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preset:
    open_clip_name: str
    # The branches of each transformer block that may run in bfloat16 while scores stay well within 0.005 of fp32.
    bf16_branches: tuple[str, ...]


DEFAULT_MODEL = "siglip2-b16"
PRESETS = {
    "siglip2-b16": Preset("ViT-B-16-SigLIP2/webli", ("mlp", "attn")),
    "clip-l14": Preset("ViT-L-14-quickgelu/openai", ("mlp", "attn")),
    "clip-b32": Preset("ViT-B-32-quickgelu/openai", ("mlp",)),
}
