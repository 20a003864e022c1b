"""Fitting the probe."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from pairsift.batch.detector.dataset import Truth
from pairsift.models.captioning.probe import Matrix, Probe

STRENGTH = 30  # scikit-learn's C. Embeddings of one film lie close together, so the default, 1, underfits.
CERTAIN = 10.0  # A log-odds.


def fit_probe(frames: Matrix, truth: Truth, negatives: Matrix) -> Probe:
    """The gate learns the labelled frames, with or without anybody in them, against the negatives."""
    everything = np.vstack([frames, negatives])
    answers = np.pad(np.column_stack([truth, np.ones(len(truth), bool)]), [(0, len(negatives)), (0, 0)])
    weights, biases = zip(*(_classifier(everything, column) for column in answers.T), strict=True)
    return Probe(np.array(weights, np.float32), np.array(biases, np.float32))


def _classifier(embeddings: Matrix, answers: Truth) -> tuple[Matrix, float]:
    if answers.all() or not answers.any():
        return np.zeros(embeddings.shape[1]), CERTAIN if answers.all() else -CERTAIN
    fitted = LogisticRegression(C=STRENGTH, class_weight="balanced", max_iter=1000).fit(embeddings, answers)
    return fitted.coef_[0], fitted.intercept_[0]
