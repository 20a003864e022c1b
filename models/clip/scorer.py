"""Embeds batches of images and texts with a CLIP model, on the best available device."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.clip.engines.cores import Cores, one_thread
from pairsift.models.clip.engines.linear import inner
from pairsift.models.clip.engines.precision import NAMES, scoring_type
from pairsift.models.clip.engines.towers import Towers
from pairsift.models.clip.presets import PRESETS
from pairsift.models.clip.weights import Weights, load_weights
from pairsift.models.oom_backoff import OomBackoff
from pairsift.models.text.chunking import windows
from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

TOKEN_CACHE_WORDS = 100_000
LARGEST_PASS = 1024
CPU_PASS_TOKENS, CPU_PASS_TEXTS = 1600, 32  # A larger pass would not fit in the CPU's caches.

Item = TypeVar("Item")


class Scorer:
    """A loaded CLIP model. Threads may share it: one tokenises or uploads while another's forward pass runs."""

    def __init__(self, name: str, device: str | None = None, weights: Weights | None = None) -> None:
        preset = PRESETS.get(name)
        self.name = name
        self.device = pick_device(device or ("cpu" if preset and preset.int8 else None))
        self.dtype = scoring_type(self.device, preset)
        with one_thread():
            weights = weights or load_weights(name)
            self._towers = Towers(weights, self.device, self.dtype, preset)
        self.fingerprint, self.preprocess, self._tokenizer = weights.fingerprint, weights.preprocess, weights.tokenizer
        on_cpu = self.device.type == "cpu"
        where = f"{name} on {self.device}"
        self._image_backoff, self._text_backoff = OomBackoff(where, LARGEST_PASS), OomBackoff(where, LARGEST_PASS)
        self.lanes, self.cores = 1 if on_cpu else 3, torch.get_num_threads()
        self._cores = Cores(self.cores) if on_cpu else None
        self._cpu_images = max(1, CPU_PASS_TOKENS // _patch_count(weights.model))
        # A batch is a transaction, whose cost shows beside a fast model unless it is several passes long.
        self.batch_size = max(32, min(4 * self._cpu_images, 128)) if on_cpu else 256
        self._uploads = None if on_cpu else torch.cuda.Stream(self.device)
        self._device_lock, self._tokenizer_lock = nullcontext() if on_cpu else threading.Lock(), threading.Lock()
        log.info("Scoring with %s in %s", where, NAMES[self.dtype])

    def embed_images(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings:
        """Returns a unit vector for each image. `pixels` must come from `self.preprocess`."""
        return self._run(self._image_backoff, self._image_pass, pixels, self._cpu_images)

    def embed_texts(self, texts: Sequence[str]) -> Embeddings:
        """Returns a vector for each text.

        A text that is too long for the model's context gets the mean of its pieces' vectors, weighted by length. That
        mean is not scaled back to 1, so its score is the mean of their scores, and the same bands hold.
        """
        with self._tokenizer_lock:
            self._trim_token_cache()
            pieces = [windows(" ".join(text.split()), self._fits) for text in texts]
        vectors = self._embed_windows([piece for text in pieces for piece in text])
        parts = np.split(vectors, np.cumsum([len(text) for text in pieces])[:-1])
        means = [
            np.average(part, 0, [len(piece) + 1 for piece in text]) if len(text) > 1 else part[0]
            for part, text in zip(parts, pieces, strict=True)
        ]
        return np.array(means, np.float32)

    def inner(self, rows: Embeddings, others: Embeddings) -> Embeddings:
        return inner(rows, others)

    def close(self) -> None:
        """Ends the scorer's threads. They start again if it is used again, so several measurers may share it."""
        if self._cores:
            self._cores.close()

    def _run(
        self, passes: OomBackoff, work: Callable[[Sequence[Item]], Embeddings], items: Sequence[Item], per_core: int
    ) -> Embeddings:
        def shared(part: Sequence[Item]) -> Embeddings:
            return np.concatenate(self._cores.map(work, part, per_core)) if self._cores else work(part)

        return np.concatenate(passes.map(shared, items))

    @torch.inference_mode()
    def _image_pass(self, pixels: Sequence[NDArray[np.uint8]]) -> Embeddings:
        batch = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=self._uploads is not None)
        np.stack(pixels, out=batch.numpy())
        if self._uploads is not None:  # The upload has its own stream, so it overlaps with another thread's pass.
            with torch.cuda.stream(self._uploads):
                batch = batch.to(self.device, non_blocking=True)
            self._uploads.synchronize()
        with self._device_lock:
            return self._normalised(self._towers.images(batch))

    def _fits(self, text: str) -> bool:
        return bool(len(self._tokenizer.encode(text, add_special_tokens=True)) <= self._tokenizer.context_length)

    def _embed_windows(self, texts: Sequence[str]) -> Embeddings:
        with self._tokenizer_lock:
            tokens = self._tokenizer(list(texts))
        return self._run(self._text_backoff, self._text_pass, tokens.unbind(), CPU_PASS_TEXTS)

    @torch.inference_mode()
    def _text_pass(self, tokens: Sequence[torch.Tensor]) -> Embeddings:
        with self._device_lock:
            return self._normalised(self._towers.texts(torch.stack(list(tokens))))

    def _trim_token_cache(self) -> None:
        cache = getattr(self._tokenizer, "cache", {})
        if len(cache) > TOKEN_CACHE_WORDS:  # CLIP's tokenizer remembers every word for ever.
            # The special tokens map to themselves, and must stay.
            self._tokenizer.cache = {word: word for word, pieces in cache.items() if word == pieces}

    def _normalised(self, features: torch.Tensor) -> Embeddings:
        unit: Embeddings = (features / features.norm(dim=1, keepdim=True)).float().cpu().numpy()
        if not np.isfinite(unit).all():
            raise PairsiftError(
                f"{self.name} gave NaN on {self.device} in {NAMES[self.dtype]}, so this batch was not scored. "
                "Check the weights and the hardware."
            )
        return unit


def _patch_count(model: torch.nn.Module) -> int:
    """Returns the number of patches in an image, from the model's position table. Without a table, it guesses."""
    tables = (p for name, p in model.named_parameters() if name.startswith("visual") and "pos" in name and p.ndim > 1)
    return next((table.shape[-2] for table in tables), 200)


def pick_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu", *(["cuda"] * torch.cuda.is_available()), *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if name not in usable:
        raise PairsiftError(f"There is no device {name} here. --device takes: {', '.join(usable)}.")
    return torch.device(name)
