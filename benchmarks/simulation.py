"""Feeds with a known amount of noise, put through the real decoys, `decide` and estimator from stored embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.calibration.observations import Observation
from pairsift.models.clip.embedder import Embeddings
from pairsift.models.measure import scout_positions
from pairsift.models.noise.decoys import DecoyImage, Reservoir, Wording, words_of
from pairsift.models.signals.vectors import pack
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import ImageFacts, Measurements, TextFlag, id_from

BATCH = 32


@dataclass
class Corpus:
    """True pairs, row by row."""

    lang: str
    photos: list[str]
    texts: list[str]
    image_vectors: Embeddings
    text_vectors: Embeddings


def observed(corpus: Corpus, policy: Policy, pictures: Sequence[int], texts: Sequence[int]) -> list[Observation]:
    """Joins each of these pictures with the text at the same place in `texts`. The pairs have their embeddings."""
    found = []
    for picture, text in zip(pictures, texts, strict=True):
        image, wording, photo = corpus.image_vectors[picture], corpus.text_vectors[text], corpus.photos[picture]
        facts, vectors = ImageFacts(photo, "jpg", 224, 224, 500.0, 0.1), pack(policy.fingerprint, image, wording)
        m = Measurements(
            policy.fingerprint, float(image @ wording), corpus.lang, None, None, None, facts, vectors=vectors
        )
        found.append(Observation(id_from(photo, corpus.texts[text]), corpus.texts[text], m))
    return found


def noisy_feed(
    corpus: Corpus,
    policy: Policy,
    order: NDArray[np.int64],
    swapped: float,
    junk: float,
    random: np.random.Generator,
    scouted: bool = True,
) -> list[tuple[Measurements, bool]]:
    """The measurements of the rows in `order`, each with whether it is noise."""
    count = len(order)
    spoilt = random.permutation(count)
    swaps, junks = np.split(spoilt[: round(swapped * count) + round(junk * count)], [round(swapped * count)])
    text_of, is_junk = order.copy(), np.isin(np.arange(count), junks)
    text_of[swaps] = order[np.roll(swaps, 1)]
    pictures = [
        DecoyImage(
            ImageFacts(corpus.photos[row], "jpg", 224, 224, 500.0, 0.1), corpus.lang, None, corpus.image_vectors[row]
        )
        for row in order
    ]
    captions = [
        Wording(frozenset() if flagged else words_of(corpus.texts[row]), corpus.text_vectors[row])
        for row, flagged in zip(text_of, is_junk, strict=True)
    ]
    reservoir = Reservoir()
    if scouted:
        positions = scout_positions(count)
        reservoir.scout({at: pictures[at] for at in positions}, count / len(positions), 0)
    batches = [slice(start, start + BATCH) for start in range(0, count, BATCH)]
    decoys = [found for b in batches for found in reservoir.compare(pictures[b], captions[b], len(pictures[b]))]
    return [
        (
            Measurements(
                fingerprint=policy.fingerprint,
                score=float(pictures[at].vector @ captions[at].vector),
                lang=corpus.lang,
                domain=None,
                text_flag=TextFlag.FILE_NAME if is_junk[at] else None,
                phrase=None,
                image=pictures[at].facts,
                decoys=decoys[at],
            ),
            bool(is_junk[at]) or corpus.photos[text_of[at]] != corpus.photos[order[at]],
        )
        for at in range(count)
    ]
