"""Chooses the frames to label: one from each cluster of their embeddings, and more or fewer to meet a budget."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import HDBSCAN
from sklearn.decomposition import PCA

from pairsift.batch.gold.features import embeddings, groups_of
from pairsift.models.captioning.probe import Matrix

OUTLIER = -1
MIN_FRAMES_FOR_UMAP = 20
SMALLEST_CLUSTER = 3
USUAL_SIZE = 1000  # Without a budget, the clusters are as fine as for a budget of this many frames.
COMPONENTS = 50  # UMAP's search for neighbours is several times faster on 50 dimensions than on all 512.
CHUNK = 2048

Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Choice:
    points: Matrix  # These are the frames' coordinates on the map.
    clusters: Indices  # This is each frame's cluster. Clusters are numbered from the largest down.
    chosen: Indices


@dataclass(frozen=True, slots=True)
class Coverage:
    """The mean and the 5th percentile of the cosine from each frame to the nearest chosen one."""

    mean: float
    worst_twentieth: float


def choose(features: Matrix, size: int | None, seed: int) -> Choice:
    # Copies that differ only in their metadata would form clusters of their own, far from all else.
    _, firsts, copies = np.unique(_row_keys(embeddings(features)), return_index=True, return_inverse=True)
    vectors = embeddings(features)[firsts]
    if len(vectors) < MIN_FRAMES_FOR_UMAP:
        padded = np.vstack([vectors, np.tile(vectors.mean(0), (2, 1))])
        left, scales, _ = np.linalg.svd(padded - padded.mean(0), full_matrices=False)
        points, clusters = (left * scales)[: len(vectors), :2], groups_of(features[firsts])
    else:
        points = _map(vectors, seed)
        smallest = max(SMALLEST_CLUSTER, len(vectors) // (2 * (size or USUAL_SIZE)))
        clusters = HDBSCAN(smallest, min_samples=SMALLEST_CLUSTER, copy=True).fit_predict(points)
    members = sorted(_members(clusters), key=len, reverse=True) or [np.arange(len(vectors))]
    for number, cluster in enumerate(members):
        clusters[cluster] = number
    chosen = [int(cluster[(vectors[cluster] @ vectors[cluster].mean(0)).argmax()]) for cluster in members[:size]]
    chosen = _top_up(vectors, chosen, min(size or 0, len(vectors)), np.random.default_rng(seed))
    return Choice(points[copies], clusters[copies], firsts[chosen])


def coverage(features: Matrix, chosen: Indices) -> Coverage:
    nearest = _nearest(embeddings(features), chosen)
    return Coverage(float(nearest.mean()), float(np.quantile(nearest, 0.05)))


def _row_keys(vectors: Matrix) -> NDArray[np.void]:
    rows = np.ascontiguousarray(vectors, np.float16)
    return rows.view(np.dtype((np.void, rows.strides[0]))).ravel()


def _map(vectors: Matrix, seed: int) -> Matrix:
    with warnings.catch_warnings(action="ignore"):  # UMAP warns about TensorFlow, and that a seed rules out threads.
        from umap import UMAP  # Its import alone takes seconds.

        reduced = PCA(min(COMPONENTS, len(vectors)), random_state=seed).fit_transform(vectors)
        points: Matrix = UMAP(min_dist=0, init="pca", random_state=seed).fit_transform(reduced)
    return points


def _members(clusters: Indices) -> list[Indices]:
    return [np.flatnonzero(clusters == number) for number in np.unique(clusters) if number != OUTLIER]


def _nearest(vectors: Matrix, chosen: Indices) -> Matrix:
    picked = vectors[chosen].T
    return np.concatenate([(vectors[at : at + CHUNK] @ picked).max(1) for at in range(0, len(vectors), CHUNK)])


def _top_up(vectors: Matrix, chosen: list[int], size: int, random: np.random.Generator) -> list[int]:
    """Adds frames until there are `size`. As in k-means++, one is likelier the further it is from all chosen ones.

    It does not simply take the furthest, since those tend to be junk.
    """
    nearest = _nearest(vectors, np.array(chosen))
    while len(chosen) < size:
        odds = np.maximum(1 - nearest.astype(float), 1e-6) ** 2
        odds[chosen] = 0
        chosen.append(int(random.choice(len(odds), p=odds / odds.sum())))
        nearest = np.maximum(nearest, vectors @ vectors[chosen[-1]])
    return chosen
