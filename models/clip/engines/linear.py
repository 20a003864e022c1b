"""Fast linear layers. On x86 they use oneDNN, since torch's default, MKL, is far slower on AMD's CPUs."""

from enum import Enum

import torch
import torch.nn.functional as F
from torch import Tensor

from pairsift.models.clip.embedder import Embeddings

MIN_ROWS = 32  # Under this, as in decoding, reordering the weights costs more than it gains.
TYPICAL_ROWS = 800  # oneDNN lays packed weights out for some number of rows, and any other works too.
WEIGHT_LEVELS = 63  # Not 127: without VNNI, two products are summed in 16 bits, and would overflow.


class Activation(Enum):
    """An activation function, by oneDNN's name for it. oneDNN applies it while a product is still in registers."""

    NONE = ("none", "")
    SILU = ("swish", "")
    GELU = ("gelu", "none")
    GELU_TANH = ("gelu", "tanh")

    def __call__(self, x: Tensor) -> Tensor:
        if self is Activation.NONE:
            return x
        return F.silu(x, inplace=True) if self is Activation.SILU else F.gelu(x, approximate=self.value[1])


def has_onednn(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def inner(rows: Embeddings, others: Embeddings) -> Embeddings:
    """Returns the dot product of each of `rows` with each of `others`.

    It uses torch, since numpy's own threads would compete with the model's for the cores.
    """
    left, right = torch.from_numpy(rows), torch.from_numpy(others)
    if not has_onednn(left.device):
        return F.linear(left, right).numpy()
    products: Embeddings = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "").numpy()
    return products


class Dense:
    """A floating-point linear layer with its activation. The result has the layer's own dtype."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation, dtype: torch.dtype) -> None:
        self._weight, self._bias, self._activation = weight.to(dtype), bias.to(dtype), activation
        if has_onednn(weight.device) and dtype != torch.float16:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, TYPICAL_ROWS)

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.to(self._weight.dtype)
        if not self._weight.is_mkldnn:
            return self._activation(F.linear(rows, self._weight, self._bias))
        name, algorithm = self._activation.value
        result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, name, [], algorithm)
        return result


class Int8Dense:
    """An int8 linear layer. Each input row has its own scale, so no score depends on the rest of its batch."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation) -> None:
        self._scales = weight.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
        levels = (weight / self._scales[:, None]).round()
        self._weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), [TYPICAL_ROWS, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._sums, self._bias = levels.sum(dim=1) * self._scales, bias.detach()
        self._activation = activation

    def __call__(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        low = rows.amin(dim=1, keepdim=True)
        step = (rows.amax(dim=1, keepdim=True) - low).clamp(min=1e-12) / 255
        levels = (rows * (1 / step)).add_(0.5 - low / step).to(torch.uint8)
        return self._activation(self.product(levels).mul_(step).addcmul_(low, self._sums).add_(self._bias))

    def product(self, levels: Tensor) -> Tensor:
        result: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._weight, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return result


class _Linear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not plain or torch.is_grad_enabled() or input.numel() < MIN_ROWS * self.in_features:
            return super().forward(input)
        output: Tensor = torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return output


def use_onednn(model: torch.nn.Module, device: torch.device) -> None:
    """Runs a model's linear layers on oneDNN, and changes nothing else. The fp32 results stay the same."""
    if has_onednn(device):
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _Linear
