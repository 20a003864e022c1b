"""Packs many pictures, and every question about each, into one sequence that gradients can flow through.

    references | picture 1, question 1, question 2 | picture 2, question 1, question 2 | ...

Each token has the position, and attends to the tokens, that it would in a prompt of its own. So the references are
read once a batch, and a picture once. A cache of keys and values would do that too, but gradient checkpointing
forbids one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import torch
import transformers
from torch.utils._pytree import tree_map

from pairsift.models.vlm.base import Picture, Prompt
from pairsift.models.vlm.local import SEPARABLE_TOWERS, LocalVlm
from pairsift.schemas.errors import PairsiftError

ATTENTION = "pairsift_packed"


class Example(TypedDict):
    """A picture's part of the sequence, after the vision tower. It is plain tensors, so it can be kept on disk."""

    tokens: torch.Tensor
    positions: torch.Tensor
    features: dict[str, Any]


class Packer:
    def __init__(self, vlm: LocalVlm, prompt: Callable[[Picture], Prompt], questions: Sequence[str], any_: Picture):
        if not vlm.has_separable_tower:
            raise PairsiftError(
                f"{vlm.name} cannot be trained. The architectures that can: {', '.join(SEPARABLE_TOWERS)}."
            )
        self._vlm, self._prompt, self._questions = vlm, prompt, questions
        self._tails = vlm.tails(prompt(any_), questions)
        lead = prompt(any_)[:-1]
        tokens, positions = self._head(any_)
        with torch.no_grad():
            alone = vlm.inputs([[*lead, "."]])["input_ids"][0].cpu()[: len(tokens)]
            self._references = [vlm.features(part) for part in lead if isinstance(part, Picture)]
        shared = int((tokens[: len(alone)] == alone).cumprod(0).sum())
        self._lead_tokens, self._lead_positions = tokens[:shared], positions[..., :shared]

    def example(self, picture: Picture) -> Example:
        tokens, positions = self._head(picture)
        start, after = len(self._lead_tokens), positions[..., -1:] + 1
        return Example(
            tokens=torch.cat([tokens[start:], *self._tails]),
            positions=torch.cat([positions[..., start:], *(after + torch.arange(len(t)) for t in self._tails)], -1),
            features=tree_map(lambda tensor: tensor.cpu().clone(), self._vlm.features(picture)),
        )

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Turns on the packed attention. It must enclose both `logits` and the backward pass, which runs the layers
        again under gradient checkpointing."""
        config = self._vlm.model.get_decoder().config
        before, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            yield
        finally:
            config._attn_implementation = before

    def logits(self, examples: Sequence[Example]) -> torch.Tensor:
        """Returns the logits of the answer's first token, with a row for each question about each example."""
        device, lengths = self._vlm.device, torch.tensor([len(tail) for tail in self._tails])
        sizes = [len(self._lead_tokens), *(len(example["tokens"]) for example in examples)]
        ends = torch.tensor(sizes).cumsum(0)[1:, None] - lengths.sum() + lengths.cumsum(0) - 1
        features = [tree_map(lambda tensor: tensor.to(device), e["features"]) for e in examples]
        with self._vlm.using_features([*self._references, *features]):
            logits: torch.Tensor = self._vlm.model(
                input_ids=torch.cat([self._lead_tokens, *(e["tokens"] for e in examples)])[None].to(device),
                position_ids=torch.cat([self._lead_positions, *(e["positions"] for e in examples)], -1).to(device),
                pixel_values=torch.empty(0),  # Without this argument, the model would not ask for the features.
                logits_to_keep=ends.flatten().to(device),
                use_cache=False,
                block_masks=[_mask(sizes[0], size, lengths).to(device) for size in sizes[1:]],
            ).logits
        return logits[0].float()

    @torch.no_grad()
    def _head(self, picture: Picture) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the tokens that come before the questions begin to differ, and their positions."""
        inputs = self._vlm.inputs([[*self._prompt(picture), self._questions[0]]])
        tokens = inputs["input_ids"][0].cpu()
        rope = getattr(self._vlm.model.base_model, "get_rope_index", None)  # Qwen counts along a picture's two sides.
        positions = rope(**inputs)[0].cpu() if rope else torch.arange(len(tokens))[None]
        return tokens[: -len(self._tails[0])], positions[..., : -len(self._tails[0])]


def _mask(lead: int, size: int, tails: torch.Tensor) -> torch.Tensor:
    """Returns which tokens, of the references and of one example, each token of that example may attend to."""
    counts = torch.cat([(size - tails.sum())[None], tails])
    branch = torch.arange(len(counts)).repeat_interleave(counts)  # 0 for the picture, then each question.
    own = ((branch[:, None] == branch) | (branch == 0)).tril()
    return torch.cat([torch.ones(size, lead, dtype=torch.bool), own], 1)


def _attention(
    _module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    block_masks: Sequence[torch.Tensor],
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Computes attention block by block, since one mask over the whole sequence would cost the square of the batch."""
    attend = torch.nn.functional.scaled_dot_product_attention
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    sizes = [query.shape[2] - sum(map(len, block_masks)), *map(len, block_masks)]
    lead, *blocks = zip(*(tensor.split(sizes, 2) for tensor in (query, key, value)), strict=True)
    outputs = [attend(lead[0], lead[1], lead[2], is_causal=True, scale=scaling)]
    for (q, k, v), mask in zip(blocks, block_masks, strict=True):
        outputs.append(attend(q, torch.cat([lead[1], k], 2), torch.cat([lead[2], v], 2), mask, scale=scaling))
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(ATTENTION, _attention)
