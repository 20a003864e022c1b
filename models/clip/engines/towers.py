"""Swaps faster blocks into open_clip's image and text encoders (towers), wherever the architecture allows it."""

import open_clip
import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor

from pairsift.models.clip.engines.linear import use_onednn
from pairsift.models.clip.engines.patches import Patches
from pairsift.models.clip.engines.transformer import Blocks, is_supported
from pairsift.models.clip.presets import Preset
from pairsift.models.clip.weights import Weights


class Towers:
    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype, preset: Preset | None) -> None:
        """Changes the model in place."""
        self._model = model = weights.model.to(device)
        self._device, visual = device, model.visual
        self._mean, self._std = (
            255 * torch.tensor(values, device=device).view(3, 1, 1)
            for values in (weights.preprocess.mean, weights.preprocess.std)
        )
        self._takes_bytes = bool(preset) and type(visual) is VisionTransformer and device.type == "cpu"
        if self._takes_bytes:
            visual.conv1 = Patches(visual.conv1, self._mean, self._std)
        reads_class_token = type(visual) is VisionTransformer and visual.pool_type == "tok" and not visual.attn_pool
        if reads_class_token and is_supported(visual.transformer):
            visual.transformer = Blocks(visual.transformer.resblocks, dtype, pooled_token=0)
        self.cuts_padding = (
            type(model) is open_clip.CLIP
            and model.attn_mask is not None
            and model.text_pool_type == "argmax"
            and isinstance(model.text_projection, torch.nn.Parameter)
            and is_supported(model.transformer)
        )
        if self.cuts_padding:
            model.transformer = Blocks(model.transformer.resblocks, dtype)
        if preset and type(model) is open_clip.CustomTextCLIP:  # SigLIP reads its last token, padding or not.
            visual.trunk.blocks = Blocks(visual.trunk.blocks, dtype)
            model.text.transformer = Blocks(model.text.transformer.resblocks, dtype, pooled_token=-1)
        use_onednn(model, device)

    def images(self, pixels: Tensor) -> Tensor:
        """Returns the features of images. `pixels` are uint8, with the channels last."""
        pixels = pixels.permute(0, 3, 1, 2)
        given = pixels if self._takes_bytes else (pixels - self._mean).div_(self._std)
        features: Tensor = self._model.encode_image(given)
        return features

    def texts(self, tokens: Tensor) -> Tensor:
        """Returns the features of texts. `tokens` must be on the CPU."""
        model = self._model
        if self.cuts_padding:
            lengths = (tokens.argmax(dim=1) + 1).tolist()  # The end of the text has the highest id.
            longest = max(lengths)
            hidden = model.token_embedding(tokens[:, :longest].to(self._device)) + model.positional_embedding[:longest]
            ends = model.transformer.causal(hidden, lengths)
            features: Tensor = model.ln_final(ends) @ model.text_projection
        else:
            features = model.encode_text(tokens.to(self._device))
        return features
