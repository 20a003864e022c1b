"""The models that ship with a policy. Importing this does not import torch."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Preset:
    open_clip_name: str
    width: int  # How many numbers an embedding has.
    int8: bool = False  # Its scores stray beyond 0.005 of fp32, so it has a fingerprint of its own.


DEFAULT_MODEL = "siglip2-b16"
PRESETS = {
    "siglip2-b16": Preset("ViT-B-16-SigLIP2/webli", 768),
    "clip-l14": Preset("ViT-L-14-quickgelu/openai", 768),
    "clip-b32": Preset("ViT-B-32-quickgelu/openai", 512),
    "clip-b32-int8": Preset("ViT-B-32-quickgelu/openai", 512, int8=True),
}
