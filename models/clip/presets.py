"""The models that ship with a policy. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preset:
    open_clip_name: str
    int8: bool = False  # Its scores stray beyond 0.005 of fp32, so it has a fingerprint of its own.


DEFAULT_MODEL = "siglip2-b16"
PRESETS = {
    "siglip2-b16": Preset("ViT-B-16-SigLIP2/webli"),
    "clip-l14": Preset("ViT-L-14-quickgelu/openai"),
    "clip-b32": Preset("ViT-B-32-quickgelu/openai"),
    "clip-b32-int8": Preset("ViT-B-32-quickgelu/openai", int8=True),
}
