"""A linear head on the image's embedding, such as LAION's aesthetic predictor, and the files that one is read from."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.signals.base import DerivedSignal
from pairsift.models.signals.made_from import SETTINGS, current, stamp
from pairsift.models.signals.prompts import logistic
from pairsift.models.signals.vectors import Arrays
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write
from pairsift.schemas.limits import MIB
from pairsift.schemas.policy.rules import Section

MAX_FILE_BYTES = 16 * MIB
ABOUT = "pairsift"  # The key of a file's metadata, where pairsift has made the head.


class HeadOptions(Section):
    head: str  # A file, or the name of a shipped head.
    label: str | None = None  # Which of its outputs to take. By default it is the highest.
    model: str | None = None  # The model that the head was trained on, where its file does not say.

    @property
    def settings(self) -> tuple[str | None, ...]:
        return self.head, self.label, self.model


@dataclass(frozen=True, slots=True)
class HeadFile:
    """One linear layer. pairsift's own heads also have their model's fingerprint, and a label for each output."""

    weight: Embeddings
    bias: Embeddings
    fingerprint: str | None = None
    labels: Sequence[str] = ()

    def save(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(getattr(self, name), np.float32) for name in ("weight", "bias")}
        about = json.dumps({"fingerprint": self.fingerprint, "labels": list(self.labels)})
        with atomic_write(path) as draft:
            draft.write_bytes(safetensors.numpy.save(arrays, {ABOUT: about}))

    @classmethod
    def read(cls, path: Path) -> "HeadFile":
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PairsiftError(f"{path} is over the limit of {MAX_FILE_BYTES // MIB} MiB for a linear head.")
        try:
            tensors, about = _tensors(path)
            fingerprint, labels = about.get("fingerprint"), [str(label) for label in about.get("labels", ())]
        except Exception as error:  # torch raises many types, and its advice is to unpickle the file.
            raise PairsiftError(
                f"{path} is neither a safetensors file nor a .pth file of plain tensors. Code in a file is never run."
            ) from error
        weight, bias = ([t for name, t in tensors.items() if name.endswith(end)] for end in ("weight", "bias"))
        if len(weight) != 1 or len(tensors) != 1 + len(bias) or weight[0].ndim not in (1, 2) or not weight[0].size:
            raise PairsiftError(f"{path} must hold one linear layer, `weight` and `bias`, but has {list(tensors)[:8]}.")
        rows = np.atleast_2d(weight[0])
        offsets = bias[0].ravel() if bias else np.zeros(len(rows), np.float32)
        if {len(offsets), len(labels or rows)} != {len(rows)} or not np.isfinite([*rows.ravel(), *offsets]).all():
            raise PairsiftError(f"{path} needs finite numbers, and one bias for each row of its weight.")
        return cls(rows, offsets, fingerprint, labels)

    def arrays(self, options: HeadOptions) -> Arrays:
        """Returns the asset's arrays. A head with labels gives probabilities, and any other its plain output."""
        names = [label.casefold() for label in self.labels] or [str(row) for row in range(len(self.weight))]
        rows = [row for row, name in enumerate(names) if options.label is None or options.label.casefold() == name]
        if not rows:
            raise PairsiftError(f"{options.head} has no label {options.label}. It has: {', '.join(names[:50])}.")
        return {
            "weight": self.weight[rows],
            "bias": self.bias[rows],
            "is_logistic": np.array([bool(self.labels)]),
            SETTINGS: stamp(*options.settings),
        }


def _tensors(path: Path) -> tuple[dict[str, Embeddings], dict[str, Any]]:
    if path.suffix.lower() == ".safetensors":
        with safetensors.safe_open(path, "numpy") as file:
            names, about = file.keys(), json.loads((file.metadata() or {}).get(ABOUT, "{}"))
            return {name: file.get_tensor(name).astype(np.float32) for name in names}, about
    import torch

    state = torch.load(path, map_location="cpu", weights_only=True)
    return {str(name): tensor.detach().float().numpy() for name, tensor in state.items()}, {}


class Head(DerivedSignal):
    """The output of a linear layer on the image's unit embedding."""

    name = "head"

    def __init__(self, numbers: Arrays | None = None, **options: object) -> None:
        self._arrays = current(numbers, *HeadOptions.model_validate(options).settings)

    def derive(self, images: Embeddings, texts: Embeddings) -> Iterable[float]:
        outputs: Embeddings = (images @ self._arrays["weight"].T + self._arrays["bias"]).max(1)
        return logistic(outputs) if self._arrays["is_logistic"].all() else outputs
