"""A tower's transformer blocks, rebuilt for inference from open_clip's or timm's.

Only the four products of a block are lowered. The residual stream and the norms stay in fp32: plain bfloat16
autocast moves CLIP B/32's scores by up to 0.025.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn

from models.linear import Activation, Dense, Int8Dense

QUICK_GELU = 1.702  # It is SiLU of this multiple, so the layers on both sides can take the factor in.

Layer = Callable[[Tensor], Tensor]


@dataclass(frozen=True, slots=True)
class Block:
    heads: int
    norm_1: Layer
    qkv: Layer
    out: Layer
    norm_2: Layer
    up: Layer
    down: Layer


class Blocks(nn.Module):
    def __init__(self, sources: Iterable[Any], dtype: torch.dtype, answer: int | None = None) -> None:
        """`answer` is the only token that the tower reads at the end, if there is one."""
        super().__init__()
        self._blocks = [_rebuilt(source, dtype) for source in sources]
        self._answer = answer

    def get_cast_dtype(self) -> torch.dtype:
        """open_clip asks its transformer."""
        return torch.float32

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        count, length, width = tokens.shape
        answers = None if self._answer is None else slice(self._answer % length, None, length)
        rows = self._run(tokens.reshape(-1, width), lambda qkv, heads: _attend(qkv, count, heads, False), answers)
        return rows.view(count, -1, width)

    def causal(self, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
        """The last real token of each sequence. It sees nothing after itself, so no padding is computed."""
        sizes = torch.tensor(lengths)
        real = (torch.arange(tokens.shape[1]) < sizes[:, None]).flatten()
        # Attention alone needs a rectangle. Its padding repeats the last real row.
        kept, spread, ends = (
            index.to(tokens.device, non_blocking=True)
            for index in (real.nonzero()[:, 0], real.cumsum(0) - 1, sizes.cumsum(0) - 1)
        )

        def attend(qkv: Tensor, heads: int) -> Tensor:
            return _attend(qkv.index_select(0, spread), len(lengths), heads, True).index_select(0, kept)

        return self._run(tokens.flatten(0, 1).index_select(0, kept), attend, ends)

    def _run(self, rows: Tensor, attend: Callable[[Tensor, int], Tensor], answers: slice | Tensor | None) -> Tensor:
        for block in self._blocks:
            mixed = attend(block.qkv(block.norm_1(rows)), block.heads)
            if block is self._blocks[-1] and answers is not None:
                rows, mixed = rows[answers].contiguous(), mixed[answers].contiguous()
            rows += block.out(mixed)
            rows += block.down(block.up(block.norm_2(rows)))
        return rows


def is_ordinary(transformer: Any) -> bool:
    """Whether open_clip's transformer holds nothing that `Blocks` leaves out."""
    return all(
        type(block) is ResidualAttentionBlock
        and type(block.ls_1) is nn.Identity
        and type(block.mlp.gelu) in (QuickGELU, nn.GELU)
        for block in transformer.resblocks
    )


def _attend(qkv: Tensor, count: int, heads: int, is_causal: bool) -> Tensor:
    query, key, value = qkv.view(count, len(qkv) // count, 3, heads, -1).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal).transpose(1, 2).reshape(len(qkv), -1)


@torch.no_grad()
def _rebuilt(source: Any, dtype: torch.dtype) -> Block:
    attention, mlp = source.attn, source.mlp
    if type(source) is ResidualAttentionBlock:
        norms, (up, act, down), out = (source.ln_1, source.ln_2), mlp, attention.out_proj
        qkv = attention.in_proj_weight, attention.in_proj_bias
    else:
        norms, (up, act, down), out = (source.norm1, source.norm2), (mlp.fc1, mlp.act, mlp.fc2), attention.proj
        qkv = attention.qkv.weight, attention.qkv.bias
    activation, factor = _activation(act), QUICK_GELU if type(act) is QuickGELU else 1.0
    return Block(
        heads=attention.num_heads,
        norm_1=norms[0],
        qkv=_layer(*qkv, dtype),
        out=_layer(out.weight, out.bias, dtype),
        norm_2=norms[1],
        up=_layer(up.weight * factor, up.bias * factor, dtype, activation),
        down=_layer(down.weight / factor, down.bias, dtype),
    )


def _activation(module: Any) -> Activation:
    if type(module) is QuickGELU:
        return Activation.SILU
    is_tanh = type(module).__name__ == "GELUTanh" or getattr(module, "approximate", None) == "tanh"
    return Activation.GELU_TANH if is_tanh else Activation.GELU


def _layer(weight: Tensor, bias: Tensor, dtype: torch.dtype, activation: Activation = Activation.NONE) -> Layer:
    if dtype == torch.int8:
        return Int8Dense(weight, bias, activation)
    return Dense(weight.detach(), bias.detach(), activation, dtype)
