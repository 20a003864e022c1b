"""Decoding held to a JSON schema, for transformers' `generate`."""

from collections.abc import Sequence
from typing import Any

import llguidance
import numpy as np
import torch
from transformers import LogitsProcessor

from schemas.errors import PairsiftError

# Free whitespace lets a model pad its answer up to the token limit.
LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaMask(LogitsProcessor):
    def __init__(self, tokenizer: llguidance.LLTokenizer, schemas: Sequence[dict[str, Any]]) -> None:
        grammars = (llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=LAYOUT) for schema in schemas)
        self._matchers = [llguidance.LLMatcher(tokenizer, grammar, log_level=0) for grammar in grammars]
        self._started = False

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        masks = []
        for matcher, token in zip(self._matchers, input_ids[:, -1].tolist(), strict=True):
            if self._started and not matcher.is_stopped():  # A row that has ended gets padding.
                matcher.consume_token(token)
            masks.append(np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little"))
            if matcher.is_error():
                raise PairsiftError(f"Constrained decoding failed: {matcher.get_error()}")
        self._started = True
        allowed = torch.from_numpy(np.stack(masks)[:, : scores.shape[1]]).to(scores.device)
        return scores.masked_fill(allowed == 0, -torch.inf)
