"""Loads open_clip's model, tokenizer and preprocessing for a model's name, and computes their fingerprint."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from torch.nn import init
from torch.overrides import TorchFunctionMode

from pairsift.models.clip.presets import PRESETS
from pairsift.models.image.preprocess import Preprocess
from pairsift.schemas.errors import PairsiftError

RECIPE = 1  # This is part of every fingerprint. Raise it when a change in this package moves scores by over 0.005.
TOKENIZER_FILES = ("open_clip_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


@dataclass(frozen=True, slots=True)
class Weights:
    model: Any
    tokenizer: Any
    preprocess: Preprocess
    fingerprint: str


class _SkipRandomInit(TorchFunctionMode):
    """Skips the random weights that open_clip draws before it loads the real ones, a quarter of the loading time."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A tensor's own methods are not skipped, since `trunc_normal_` repeats those until the values are in range.
        if func in (init.normal_, init.uniform_, init.kaiming_uniform_):
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def load_weights(name: str) -> Weights:
    """`name` is a preset, ARCHITECTURE/TAG, hf-hub:ORG/REPO or a folder in open_clip's layout."""
    preset = PRESETS.get(name)
    source, tag = _source(preset.open_clip_name if preset else name)
    # Without its activation, open_clip only warns about OpenAI's weights, and the scores shift.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(source, tag).get("quick_gelu"))
    try:
        with _SkipRandomInit(), torch.random.fork_rng(devices=[]):  # The host program's random numbers stay the same.
            model = open_clip.create_model(source, tag, force_quick_gelu=quick_gelu, require_pretrained=True).eval()
        tokenizer = open_clip.get_tokenizer(_tokenizer_source(source), context_length=model.context_length)
    except (OSError, RuntimeError, ValueError) as error:
        raise PairsiftError(f"Could not load the model {name}: {error}") from error
    preprocess = Preprocess.from_open_clip(open_clip.get_model_preprocess_cfg(model))
    fingerprint = _fingerprint(model, tokenizer, preprocess)
    if preset and preset.int8:
        fingerprint = hashlib.sha256(f"{fingerprint} int8".encode()).hexdigest()[:16]
    return Weights(model, tokenizer, preprocess, fingerprint)


def _source(name: str) -> tuple[str, str | None]:
    if name.startswith(("hf-hub:", "local-dir:")):
        return name, None
    if Path(name).is_dir():
        return f"local-dir:{name}", None
    architecture, *tag = re.split("[/:]", name, maxsplit=1)
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tags:
        raise PairsiftError(
            f"Unknown model {name}. Use {', '.join(PRESETS)}, an open_clip name such as ViT-B-32/laion2b_s34b_b79k, "
            "hf-hub:ORG/REPO, or a folder that holds open_clip_config.json and the weights."
        )
    if not tag and len(tags) == 1:
        tag = tags
    if not tag or tag[0] not in tags:
        raise PairsiftError(f"Name the weights of {architecture} as {architecture}/TAG, one of: {', '.join(tags)}.")
    return architecture, tag[0]


def _tokenizer_source(source: str) -> str:
    """Returns where to load the tokenizer from.

    timm's repositories lack the config.json that transformers asks the hub for. It does without that file when it loads
    from a folder, so their tokenizers are downloaded first.
    """
    if source.startswith("local-dir:"):
        return source
    if source.startswith("hf-hub:"):
        repository = source.removeprefix("hf-hub:")
    else:
        repository = open_clip.get_model_config(source).get("text_cfg", {}).get("hf_tokenizer_name", "")
    if repository.startswith("timm/") and "siglip" in repository.lower():
        paths = [Path(hf_hub_download(repository, name)) for name in TOKENIZER_FILES]
        return f"local-dir:{paths[0].parent}"
    return source


def _fingerprint(model: Any, tokenizer: Any, preprocess: Preprocess) -> str:
    """Hashes the loaded values instead of names or files, so a folder with the same model gets the same fingerprint."""
    with ThreadPoolExecutor() as pool:
        tensors = (parameter.detach().contiguous().numpy() for parameter in model.parameters())
        weights = sorted(pool.map(lambda tensor: hashlib.sha256(tensor).hexdigest(), tensors))
    layers = list(model.modules())
    architecture = {
        "quick_gelu": any(type(layer).__name__ == "QuickGELU" for layer in layers),
        "heads": sorted({layer.num_heads for layer in layers if hasattr(layer, "num_heads")}),
    }
    tokens = tokenizer(["A dog's Ball, 2 Äpfel & 一只狗."]).tolist()  # Shows vocabulary, cleaning and context length.
    parts = [RECIPE, weights, architecture, tokens, preprocess.settings()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
