"""Linear layers through oneDNN, with the same fp32 results. torch's default, MKL, is far slower on AMD's CPUs."""

import torch

MIN_ROWS = 32  # Under this, as in decoding, reordering the weights costs more than it gains.


class _Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        plain = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not plain or torch.is_grad_enabled() or input.numel() < MIN_ROWS * self.in_features:
            return super().forward(input)
        output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return output


def use_onednn(model: torch.nn.Module, device: torch.device) -> None:
    if device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _Linear
