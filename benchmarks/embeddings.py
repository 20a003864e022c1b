"""The scorer's embeddings of the test data, stored so that a benchmark runs the model only once."""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from pairsift.models.clip.embedder import Embeddings
from pairsift.models.clip.scorer import Scorer
from pairsift.models.image.decode import decode
from pairsift.schemas.policy.file import load_policy
from pairsift.streams.embedded.jars import cache_dir


class Store:
    def __init__(self, model: str) -> None:
        self.model, self.policy = model, load_policy(model).policy
        self._path = cache_dir() / f"benchmarks/{self.policy.fingerprint}.pickle"
        self._vectors = pickle.loads(self._path.read_bytes()) if self._path.exists() else {}

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model)

    def images(self, paths: Sequence[str]) -> Embeddings:
        def embed(batch: list[str]) -> Embeddings:
            return self.scorer.embed_images([self.scorer.preprocess(decode(Path(p).read_bytes())[0]) for p in batch])

        return self._get("image", paths, embed)

    def texts(self, texts: Sequence[str]) -> Embeddings:
        return self._get("text", texts, lambda batch: self.scorer.embed_texts(batch))

    def openings(self, texts: Sequence[str]) -> Embeddings:
        """As open_clip scores a long text: cut at the end of the context."""
        return self._get("opening", texts, lambda batch: self.scorer._embed_windows(batch))

    def _get(self, kind: str, keys: Sequence[str], embed: Callable[[list[str]], Embeddings]) -> Embeddings:
        if new := sorted({key for key in keys if (kind, key) not in self._vectors}):
            for start in track(range(0, len(new), 32), f"{self.model} {kind}s", console=Console(stderr=True)):
                batch = new[start : start + 32]
                self._vectors.update(zip([(kind, key) for key in batch], embed(batch), strict=True))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(pickle.dumps(self._vectors))
        return np.stack([self._vectors[kind, key] for key in keys])


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"\n## {title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
