"""The first step of an image tower: from pixels to the patches' embeddings."""

import torch
from torch import Tensor, nn

from pairsift.models.clip.engines.linear import Activation, Dense


class Patches(nn.Module):
    """Replaces the patch convolution with one matrix product, whose weights also normalise the pixels.

    That works because the convolution's stride equals its kernel size.
    """

    @torch.no_grad()
    def __init__(self, convolution: nn.Conv2d, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self._side = convolution.kernel_size[0]
        weight = convolution.weight / std
        bias = -(weight * mean).sum((1, 2, 3))
        self._product = Dense(weight.permute(0, 2, 3, 1).flatten(1), bias, Activation.NONE, torch.float32)

    def forward(self, pixels: Tensor) -> Tensor:
        """Takes and returns tensors with the channels as dimension 1, like the convolution, but last in memory."""
        count, side, across = len(pixels), self._side, pixels.shape[2] // self._side
        squares = pixels.permute(0, 2, 3, 1).view(count, across, side, across, 3 * side).transpose(2, 3)
        rows = squares.to(torch.float32, memory_format=torch.contiguous_format).view(count * across**2, -1)
        return self._product(rows).view(count, across, across, -1).permute(0, 3, 1, 2)
