"""Constrains transformers' `generate` to answers that follow a JSON schema."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import llguidance
import numpy as np
import torch
from transformers import LogitsProcessor

from pairsift.schemas.errors import PairsiftError

# Free whitespace lets a model pad its answer up to the token limit.
LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
LOOP_TOKENS, LOOP_TIMES = 10, 3


class ConstrainedAnswer:
    """Tracks one answer as it is generated. It ends an answer that loops, which would keep its whole batch going."""

    def __init__(self, tokenizer: llguidance.LLTokenizer, schema: dict[str, Any]) -> None:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=LAYOUT)
        self._tokenizer, self._matcher = tokenizer, llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        self._string: list[int] = []
        self._runs = Counter[tuple[int, ...]]()
        self.looped = False

    def take(self, token: int) -> None:
        if self.looped or self._matcher.is_stopped():  # It is padding.
            return
        self._matcher.consume_token(token)
        if b'"' in self._tokenizer.decode_bytes([token]):
            self._string, self._runs = [], Counter()
        self._string.append(token)
        self._runs[run := tuple(self._string[-LOOP_TOKENS:])] += 1
        self.looped = self._runs[run] == LOOP_TIMES

    def allowed(self, vocabulary: int) -> np.ndarray:
        if self.looped:
            return np.isin(np.arange(vocabulary), self._tokenizer.eos_token)
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        if self._matcher.is_error():
            raise PairsiftError(f"Constrained decoding failed: {self._matcher.get_error()}")
        return bits[:vocabulary].astype(bool)


class SchemaMask(LogitsProcessor):
    def __init__(self, tokenizer: llguidance.LLTokenizer, schemas: Sequence[dict[str, Any]]) -> None:
        self.rows = [ConstrainedAnswer(tokenizer, schema) for schema in schemas]
        self._started = False

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self._started:
            for row, token in zip(self.rows, input_ids[:, -1].tolist(), strict=True):
                row.take(token)
        self._started = True
        allowed = torch.from_numpy(np.stack([row.allowed(scores.shape[1]) for row in self.rows]))
        return scores.masked_fill(~allowed.to(scores.device), -torch.inf)
