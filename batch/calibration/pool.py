"""The different pictures of a sample, which give calibration its bank and its decoys."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.observations import Observation, embeddings_of
from pairsift.batch.calibration.sample import PER_LANGUAGE
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.noise.decoys import SAME_PICTURE, SHARED_WORDS, words_of
from pairsift.models.signals.margin import Bank
from pairsift.schemas.records import Decoys

MIN_PICTURES, MIN_TEXTS = 50, 10
BANK_ROWS = 512
MIN_BANK_ROWS = 128  # A bank takes a text twice only in order to reach this size.
DECOY_ROWS = 1024
NEIGHBOURS, MAX_NEIGHBOURHOODS = 200, 64


class Pool:
    """One pair for each picture, in the order of `sample`. A copy of an earlier picture is left out."""

    def __init__(self, sample: Sequence[Observation]) -> None:
        files = list({seen.measurements.image.sha256: seen for seen in sample}.values())[:PER_LANGUAGE]
        images, texts = embeddings_of(files)
        first = np.flatnonzero(~np.tril(images @ images.T >= SAME_PICTURE, -1).any(1))
        self.images, self.texts, self._wordings = images[first], texts[first], [files[row].text for row in first]
        earlier, repeats = Counter[str](), []
        for text in self._wordings:
            repeats.append(earlier[text])
            earlier[text] += 1
        # The pairs with a text of their own come first, so that a text which the feed repeats gains no weight.
        self._ranked, self._distinct_texts = np.argsort(repeats, kind="stable"), len(earlier)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_enough(self) -> bool:
        return len(self) >= MIN_PICTURES and self._distinct_texts >= MIN_TEXTS

    @cached_property
    def bank(self) -> Bank:
        rows = self._ranked[: np.clip(self._distinct_texts, MIN_BANK_ROWS, BANK_ROWS)]
        return Bank(self.images[rows], self.texts[rows])

    def decoys(self, bank: Bank | None) -> NDArray[np.float32]:
        """Returns the margins of the pool's texts with its other pictures, or with no bank their scores."""
        return self._decoys(bank, self._ranked[:DECOY_ROWS])

    def look_alike_decoys(self, bank: Bank) -> list[NDArray[np.float32]]:
        """Returns the decoys' margins within each of some groups of similar pictures, such as those of one site."""
        found, covered = list[NDArray[np.float32]](), np.zeros(len(self), np.bool_)
        while len(self) > NEIGHBOURS and len(found) < MAX_NEIGHBOURHOODS and not covered.all():
            nearest = np.argsort(-(self.images @ self.images[covered.argmin()]), kind="stable")[:NEIGHBOURS]
            covered[nearest[: NEIGHBOURS // 2]] = True
            found.append(self._decoys(bank, np.sort(nearest)))
        return [margins for margins in found if len(margins)]

    def ranks(self, images: Embeddings, texts: Embeddings) -> list[Decoys]:
        """Returns each pair's decoy rank among the pool's pictures."""
        pictures, own = self.images[:DECOY_ROWS], np.einsum("ij,ij->i", images, texts)
        others = images @ pictures.T < SAME_PICTURE
        better = ((texts @ pictures.T > own[:, None]) & others).sum(1)
        return [Decoys(rank, (), None) for rank in ((better + 0.5) / (others.sum(1) + 1)).tolist()]

    def echoes(self) -> tuple[list[float], float]:
        """Returns how alike pairs of unrelated texts score the pictures, and how far those scores differ.

        The first are correlations. The second is the deviation that is left when each text's and each picture's mean
        score has been taken off.
        """
        rows = self._ranked[: min(self._distinct_texts, BANK_ROWS)]
        scores = self.texts[rows] @ self.images[:DECOY_ROWS].T
        scores -= scores.mean(1, keepdims=True)
        words, alike = [words_of(self._wordings[row]) for row in rows], np.diag(np.corrcoef(scores), 1).tolist()
        found = [
            echo
            for echo, one, other in zip(alike, words, words[1:], strict=False)
            if len(one & other) <= SHARED_WORDS * len(one | other)
        ]
        return found, float((scores - scores.mean(0)).std())

    def _decoys(self, bank: Bank | None, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        images, texts = self.images[rows], self.texts[rows]
        _, first, wording = np.unique([self._wordings[row] for row in rows], return_index=True, return_inverse=True)
        values = bank.crossed(images, texts) if bank else texts @ images.T
        unrelated: NDArray[np.float32] = values[first][wording[first, None] != wording]
        return unrelated
