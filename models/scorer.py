"""Batches of images and texts to embeddings, on the best device there is."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import open_clip
import torch
from numpy.typing import NDArray

from models.linear import use_onednn
from models.precision import tune
from models.presets import PRESETS
from models.weights import load_weights
from models.windows import windows
from schemas.errors import PairsiftError

log = logging.getLogger(f"pairsift.{__name__}")

Embeddings = NDArray[np.float32]

TOKEN_CACHE_WORDS = 100_000


class Scorer:
    def __init__(self, name: str, device: str | None = None) -> None:
        self.name = name
        self.device = pick_device(device)
        weights = load_weights(name)
        self.fingerprint = weights.fingerprint
        self.preprocess = weights.preprocess
        self.precision = tune(weights.model, self.device, PRESETS.get(name))
        self._model = weights.model.to(self.device)
        use_onednn(self._model, self.device)
        if name in PRESETS and getattr(self._model.visual, "pool_type", None) == "tok":
            _end_with_class_token(self._model.visual.transformer.resblocks[-1])
        self._tokenizer = weights.tokenizer
        self._mean, self._std = (
            255 * torch.tensor(values, device=self.device).view(3, 1, 1)
            for values in (self.preprocess.mean, self.preprocess.std)
        )
        # A causal tower reads its answer at the end-of-text token, so nothing after that token matters.
        self._cuts_padding = (
            type(self._model) is open_clip.CLIP
            and self._model.attn_mask is not None
            and self._model.text_pool_type == "argmax"
            and isinstance(self._model.text_projection, torch.nn.Parameter)
        )
        on_cpu = self.device.type == "cpu"
        self.batch_size = 32 if on_cpu else 256
        self._text_tokens = 512 if on_cpu else 16_384  # In one pass. A CPU gains more from less padding than from size.
        log.info("Scoring with %s on %s in %s", name, self.device, self.precision)

    @torch.inference_mode()
    def embed_images(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings:
        """`pixels` come from `self.preprocess`."""
        batch = torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2)
        return self._unit(self._model.encode_image((batch - self._mean) / self._std))

    def embed_texts(self, texts: Sequence[str]) -> Embeddings:
        """A text beyond the context is the mean of its windows, by length. That mean is not scaled back to 1, so
        its score is the mean of their scores, and the same bands hold."""
        self._trim_token_cache()
        pieces = [windows(" ".join(text.split()), self._fits) for text in texts]
        vectors = self._embed_windows([piece for text in pieces for piece in text])
        parts = np.split(vectors, np.cumsum([len(text) for text in pieces])[:-1])
        means = [
            np.average(part, 0, [len(piece) + 1 for piece in text]) for part, text in zip(parts, pieces, strict=True)
        ]
        return np.array(means, np.float32)

    def _fits(self, text: str) -> bool:
        return bool(len(self._tokenizer.encode(text, add_special_tokens=True)) <= self._tokenizer.context_length)

    @torch.inference_mode()
    def _embed_windows(self, texts: Sequence[str]) -> Embeddings:
        tokens = self._tokenizer(list(texts)).to(self.device)
        if not self._cuts_padding:
            return self._unit(torch.cat([self._model.encode_text(part) for part in tokens.split(self.batch_size)]))
        lengths, order = (tokens.argmax(dim=1) + 1).sort(descending=True)
        parts, start = [], 0
        while start < len(order):
            longest = int(lengths[start])
            rows = order[start : start + max(1, self._text_tokens // longest)]
            parts.append(self._encode_unpadded(tokens[rows, :longest]))
            start += len(rows)
        return self._unit(torch.cat(parts)[order.argsort()])

    def _trim_token_cache(self) -> None:
        cache = getattr(self._tokenizer, "cache", {})
        if len(cache) > TOKEN_CACHE_WORDS:  # CLIP's tokenizer remembers every word for ever.
            self._tokenizer.cache = {word: word for word, pieces in cache.items() if word == pieces}  # Special tokens.

    def _encode_unpadded(self, tokens: torch.Tensor) -> torch.Tensor:
        """`CLIP.encode_text`, which itself takes only the full context."""
        model, length = self._model, tokens.shape[1]
        hidden = model.token_embedding(tokens) + model.positional_embedding[:length]
        hidden = model.transformer(hidden, attn_mask=model.attn_mask[:length, :length])
        ends = hidden[torch.arange(len(tokens), device=self.device), tokens.argmax(dim=1)]
        features: torch.Tensor = model.ln_final(ends) @ model.text_projection
        return features

    def _unit(self, features: torch.Tensor) -> Embeddings:
        unit: Embeddings = (features / features.norm(dim=1, keepdim=True)).float().cpu().numpy()
        if not np.isfinite(unit).all():
            raise PairsiftError(
                f"{self.name} gave NaN on {self.device} in {self.precision}, so this batch was not scored. "
                "Check the weights and the hardware."
            )
        return unit


def _end_with_class_token(block: Any) -> None:
    """CLIP reads an image's embedding from its first token, so the last block need not compute the others."""

    def forward(tokens: torch.Tensor, attn_mask: None = None) -> Any:
        normed = block.ln_1(tokens)
        first = tokens[:, :1] + block.ls_1(block.attention(q_x=normed[:, :1], k_x=normed, v_x=normed))
        return first + block.ls_2(block.mlp(block.ln_2(first)))

    block.forward = forward


def pick_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu", *(["cuda"] * torch.cuda.is_available()), *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if name not in usable:
        raise PairsiftError(f"There is no device {name} here. --device takes: {', '.join(usable)}.")
    return torch.device(name)
