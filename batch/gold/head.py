"""Trains a linear head on labelled pictures, for `gold train`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from pairsift.batch.detector.dataset import Truth, split
from pairsift.batch.detector.probe import fit_probe
from pairsift.batch.gold.labels import Label
from pairsift.models.clip.embedder import Embedder, Embeddings
from pairsift.models.noise.decoys import SAME_PICTURE
from pairsift.models.signals.head import HeadFile
from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress

MIN_PICTURES = 5  # A label needs this many pictures with it, and as many without.


@dataclass(frozen=True, slots=True)
class HeldOut:
    """How one label does at a bound of 0.5, on pictures that were not trained on."""

    label: str
    found: int
    positives: int
    false_alarms: int
    negatives: int
    auc: float | None


def train_head(
    labels: Sequence[Label], names: Sequence[str], scorer: Embedder, progress: OnProgress
) -> tuple[HeadFile, list[HeldOut]]:
    """Measures a head on a held-out fifth of the pictures, and returns one that was then trained on them all."""
    truth = np.array([[name in (label.characters or ()) for name in names] for label in labels])
    for name, count in zip(names, truth.sum(0), strict=True):
        if min(count, len(truth) - count) < MIN_PICTURES:
            raise PairsiftError(
                f"{count} of {len(truth)} pictures have the label {name}. Label at least {MIN_PICTURES} with it and "
                f"{MIN_PICTURES} without it."
            )
    parts: list[Embeddings] = []
    for batch in chunked(labels, scorer.batch_size):
        parts.append(scorer.embed_images([scorer.preprocess(label.frame().picture().image) for label in batch]))
        progress("Embedding", sum(map(len, parts)), len(labels))
    images = np.concatenate(parts)
    first_copy = [int((images @ image > SAME_PICTURE).argmax()) for image in images]
    held = split(np.unique(first_copy, return_inverse=True)[1], truth, seed=0)
    weight, bias = _fit(images[~held], truth[~held])
    figures = list(map(_held_out, names, (images[held] @ weight.T + bias).T, truth[held].T))
    return HeadFile(*_fit(images, truth), scorer.fingerprint, names), figures


def _fit(images: Embeddings, truth: Truth) -> tuple[Embeddings, Embeddings]:
    probe = fit_probe(images, truth, negatives=images[:0])
    return probe.weights[:-1], probe.biases[:-1]  # The last is the probe's gate, which a head does without.


def _held_out(name: str, log_odds: Embeddings, truth: Truth) -> HeldOut:
    auc = float(roc_auc_score(truth, log_odds)) if 0 < truth.sum() < len(truth) else None
    hits, alarms = log_odds[truth] > 0, log_odds[~truth] > 0
    return HeldOut(name, int(hits.sum()), len(hits), int(alarms.sum()), len(alarms), auc)
