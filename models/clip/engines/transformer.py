"""Rebuilds open_clip's or timm's transformer blocks for inference.

Only the four matrix products of a block run in lower precision. The residual stream and the norms stay in fp32: plain
bfloat16 autocast moves CLIP B/32's scores by up to 0.025.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn

from pairsift.models.clip.engines.linear import Activation, Dense, Int8Dense

QUICK_GELU = 1.702  # QuickGELU is SiLU of this multiple of its input, so the layers around it can absorb the factor.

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

    def finish(self, rows: Tensor, mixed: Tensor) -> Tensor:
        """Runs the part of the block that follows attention. It changes `rows` in place."""
        rows += self.out(mixed)
        rows += self.down(self.up(self.norm_2(rows)))
        return rows


class Blocks(nn.Module):
    def __init__(self, sources: Sequence[Any], dtype: torch.dtype, pooled_token: int | None = None) -> None:
        """If the tower reads only one token's output at the end, `pooled_token` is that token's index."""
        super().__init__()
        self._blocks, last = [_rebuilt(source, dtype) for source in sources], sources[-1]
        self._pooling = (
            None if pooled_token is None else _SingleQueryAttention(*_qkv(last), last.attn.num_heads, pooled_token)
        )

    def get_cast_dtype(self) -> torch.dtype:
        """open_clip calls this on its transformer."""
        return torch.float32

    def forward(self, tokens: Tensor, attn_mask: None = None) -> Tensor:
        count, length, width = tokens.shape
        rows = tokens.reshape(-1, width)
        for block in self._blocks[:-1] if self._pooling else self._blocks:
            block.finish(rows, _attend(block.qkv(block.norm_1(rows)), count, block.heads, is_causal=False))
        tokens, last = rows.view(count, length, width), self._blocks[-1]
        if self._pooling is None:
            return tokens
        return last.finish(tokens[:, self._pooling.token].contiguous(), self._pooling(last.norm_1(tokens)))[:, None]

    def causal(self, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
        """Returns the output at each sequence's last real token. No token sees a later one, so padding is skipped."""
        sizes = torch.tensor(lengths)
        real = (torch.arange(tokens.shape[1]) < sizes[:, None]).flatten()
        # Attention alone needs a rectangle. Its padding repeats the last real row.
        kept, spread, ends = (
            index.to(tokens.device, non_blocking=True)
            for index in (real.nonzero()[:, 0], real.cumsum(0) - 1, sizes.cumsum(0) - 1)
        )
        rows = tokens.flatten(0, 1).index_select(0, kept)
        for block in self._blocks:
            padded = block.qkv(block.norm_1(rows)).index_select(0, spread)
            mixed = _attend(padded, len(lengths), block.heads, is_causal=True)
            if block is self._blocks[-1]:
                rows, kept = rows[ends], kept[ends]
            block.finish(rows, mixed.index_select(0, kept))
        return rows


class _SingleQueryAttention:
    """Computes attention for one token, without making the other tokens' keys and values.

    The query goes back through the keys' weights, and the values' weights are applied after the tokens are mixed. The
    keys' bias is left out, since it would shift all scores alike.
    """

    def __init__(self, weight: Tensor, bias: Tensor, heads: int, token: int) -> None:
        self.token = token
        self._query, self._key, self._value = weight.detach().view(3, heads, -1, weight.shape[1])
        self._query_bias, _, self._value_bias = bias.detach().view(3, heads, -1)

    def __call__(self, tokens: Tensor) -> Tensor:
        query = torch.einsum("nw,hdw->nhd", tokens[:, self.token], self._query) + self._query_bias
        sought = torch.einsum("nhd,hdw->nhw", query * query.shape[2] ** -0.5, self._key)
        mixed = (sought @ tokens.mT).softmax(dim=2) @ tokens
        values: Tensor = torch.einsum("nhw,hdw->nhd", mixed, self._value) + self._value_bias
        return values.flatten(1)


def is_supported(transformer: Any) -> bool:
    """Tells whether `Blocks` implements every layer of open_clip's transformer."""
    return all(
        type(block) is ResidualAttentionBlock
        and type(block.ls_1) is nn.Identity
        and type(block.mlp.gelu) in (QuickGELU, nn.GELU)
        for block in transformer.resblocks
    )


def _attend(qkv: Tensor, count: int, heads: int, *, is_causal: bool) -> Tensor:
    query, key, value = qkv.view(count, len(qkv) // count, 3, heads, -1).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal).transpose(1, 2).reshape(len(qkv), -1)


@torch.no_grad()
def _rebuilt(source: Any, dtype: torch.dtype) -> Block:
    attention, mlp = source.attn, source.mlp
    if type(source) is ResidualAttentionBlock:
        norms, (up, act, down), out = (source.ln_1, source.ln_2), mlp, attention.out_proj
    else:
        norms, (up, act, down), out = (source.norm1, source.norm2), (mlp.fc1, mlp.act, mlp.fc2), attention.proj
    activation, factor = _activation(act), QUICK_GELU if type(act) is QuickGELU else 1.0
    return Block(
        heads=attention.num_heads,
        norm_1=norms[0],
        qkv=_layer(*_qkv(source), dtype),
        out=_layer(out.weight, out.bias, dtype),
        norm_2=norms[1],
        up=_layer(up.weight * factor, up.bias * factor, dtype, activation),
        down=_layer(down.weight / factor, down.bias, dtype),
    )


def _qkv(source: Any) -> tuple[Tensor, Tensor]:
    if type(source) is ResidualAttentionBlock:
        return source.attn.in_proj_weight, source.attn.in_proj_bias
    return source.attn.qkv.weight, source.attn.qkv.bias


def _activation(module: Any) -> Activation:
    if type(module) is QuickGELU:
        return Activation.SILU
    is_tanh = type(module).__name__ == "GELUTanh" or getattr(module, "approximate", None) == "tanh"
    return Activation.GELU_TANH if is_tanh else Activation.GELU


def _layer(weight: Tensor, bias: Tensor, dtype: torch.dtype, activation: Activation = Activation.NONE) -> Layer:
    if dtype == torch.int8:
        return Int8Dense(weight, bias, activation)
    return Dense(weight.detach(), bias.detach(), activation, dtype)
