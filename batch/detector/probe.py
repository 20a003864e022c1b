"""Fits the probe: one logistic regression on CLIP's embeddings for each character, and one for the gate."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from pairsift.batch.detector.dataset import Truth
from pairsift.models.captioning.probe import Matrix, Probe

INVERSE_PENALTY = 30  # This is scikit-learn's C. One film's embeddings lie close together, so 1 underfits.
CERTAIN = 10.0  # These log-odds stand in for a classifier whose labels are all the same.


def fit_probe(frames: Matrix, truth: Truth, negatives: Matrix) -> Probe:
    """Fits the classifiers. The last is the gate, which tells all labelled frames, even empty ones, from negatives."""
    everything = np.vstack([frames, negatives])
    answers = np.pad(np.column_stack([truth, np.ones(len(truth), bool)]), [(0, len(negatives)), (0, 0)])
    weights, biases = zip(*(_classifier(everything, column) for column in answers.T), strict=True)
    return Probe(np.array(weights, np.float32), np.array(biases, np.float32))


def _classifier(embeddings: Matrix, answers: Truth) -> tuple[Matrix, float]:
    if answers.all() or not answers.any():
        return np.zeros(embeddings.shape[1]), CERTAIN if answers.all() else -CERTAIN
    fitted = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", max_iter=1000).fit(embeddings, answers)
    return fitted.coef_[0], fitted.intercept_[0]
