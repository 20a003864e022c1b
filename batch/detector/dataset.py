"""Builds a detector's data: labelled frames, split for training, and negatives, which show none of the cast."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pairsift.batch.gold.features import WIDTH, FeatureExtractor, embeddings, groups_of, near_any
from pairsift.batch.gold.frames import Frame, Frames
from pairsift.batch.gold.labels import Label, require_agreement
from pairsift.models.captioning.cast import Cast
from pairsift.models.captioning.probe import Matrix
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress
from pairsift.schemas.records import Fault

log = logging.getLogger(__name__)

HELD_OUT = 0.2
SPLITS_TRIED = 50
MIN_STOCK = 4  # Apart from this minimum, no more stock photos are used than there are frames.
MAX_NEGATIVES = 2000  # They are held in memory.
MIGHT_BE_CAST = 0.8  # A stock photo this close to a reference is no negative: the cast may well be a cat.
STOCK = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "horse.png"),
    *("page.png", "logo.png", "grass.png", "coins.png", "hubble_deep_field.jpg", "brick.png", "clock_motion.png"),
    *("color.png", "text.png", "moon.png", "retina.jpg", "gravel.png", "ihc.png", "chessboard_RGB.png", "cell.png"),
)

Truth = NDArray[np.bool_]  # It has a row for each frame, and a column for each character.
Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Labelled:
    labels: list[Label]
    digests: list[str]
    looks: Matrix
    truth: Truth

    def frames(self) -> Iterator[Frame]:
        return (label.frame() for label in self.labels)

    def part(self, rows: Indices) -> "Labelled":
        labels, digests = [self.labels[row] for row in rows], [self.digests[row] for row in rows]
        return Labelled(labels, digests, self.looks[rows], self.truth[rows])


@dataclass(frozen=True, slots=True)
class Negatives:
    frames: list[Frame]
    digests: list[str]
    looks: Matrix


@dataclass(frozen=True, slots=True)
class Dataset:
    training: Labelled
    validation: Labelled
    negatives: Negatives  # They are all trained on.


def extract_features(
    labels: Sequence[Label], cast: Cast, extractor: FeatureExtractor, progress: OnProgress
) -> Labelled:
    """Extracts the features of each distinct frame, sorted by digest so that the labels' order does not matter."""
    digests, features = extractor.of_all((label.frame() for label in labels), len(labels), progress)
    firsts: dict[str, int] = {}
    for row, digest in enumerate(digests):
        require_agreement(labels[firsts.setdefault(digest, row)], labels[row])
    truth = np.array([[name in (label.characters or ()) for name in cast.names] for label in labels])
    return Labelled(list(labels), digests, features, truth).part(np.array([firsts[d] for d in sorted(firsts)]))


def split(groups: Indices, truth: Truth, seed: int) -> NDArray[np.bool_]:
    """Marks the frames to hold out: whole groups, and as near a fifth of each character's frames as chance finds."""
    sizes, random = np.bincount(groups), np.random.default_rng(seed)
    if len(sizes) < 2:
        raise PairsiftError("Training needs at least two labelled frames that are not nearly the same.")
    columns = np.column_stack([truth, np.ones(len(truth), bool)])

    def draw() -> NDArray[np.bool_]:
        room, held = max(round(HELD_OUT * len(groups)), sizes.min()), []
        for group in random.permutation(len(sizes)):
            if sizes[group] <= room:
                held.append(group)
                room -= sizes[group]
        return np.isin(groups, held)

    def imbalance(held: NDArray[np.bool_]) -> float:
        return float(np.square(columns[held].sum(0) / np.maximum(columns.sum(0), 1) - HELD_OUT).sum())

    return min((draw() for _ in range(SPLITS_TRIED)), key=imbalance)


def stock_negatives() -> Frames:
    """Returns scikit-image's photos. A detector that has seen only the cast's frames names somebody in any picture."""
    paths = [Path(str(files("skimage") / "data" / name)) for name in STOCK]
    return Frames(len(paths), lambda: map(Frame.at, paths))


def _distinct(
    source: Frames, extractor: FeatureExtractor, progress: OnProgress
) -> tuple[list[Frame], list[str], Matrix]:
    frames: dict[bytes | Fault, Frame] = {}
    for frame in source.read():
        frames.setdefault(frame.data, frame)
        if len(frames) > MAX_NEGATIVES:
            raise PairsiftError(f"There are more negatives than the limit of {MAX_NEGATIVES:,}.")
    valid, digests, features = [], [], []
    for done, (frame, (_, result)) in enumerate(
        zip(frames.values(), extractor.of_each(frames.values()), strict=True), 1
    ):
        progress("Embedding negatives", done, len(frames))
        if isinstance(result, PairsiftError):
            log.warning("Left out %r", str(result))
        else:
            valid.append(frame)
            digests.append(result[0])
            features.append(result[1])
    return valid, digests, np.array(features, np.float32).reshape(-1, WIDTH)


def build(
    labelled: Labelled, cast: Cast, others: Frames | None, extractor: FeatureExtractor, seed: int, progress: OnProgress
) -> Dataset:
    """Splits the labelled frames and adds the negatives, which are `others` or else stock photos."""
    held = split(groups_of(labelled.looks), labelled.truth, seed)
    training, validation = labelled.part(np.flatnonzero(~held)), labelled.part(np.flatnonzero(held))
    if unseen := [name for name, frames in zip(cast.names, training.truth.T, strict=True) if not frames.any()]:
        log.warning("No frame that is trained on shows %s, so the detector will not find them.", ", ".join(unseen))

    frames, digests, features = _distinct(others or stock_negatives(), extractor, progress)
    usable = ~near_any(features, labelled.looks)
    if others is None:
        references = [Frame.at(file) for character in cast.characters for file in character.files]
        _, shown = extractor.of_all(references, len(references), lambda *_: None)
        usable &= (embeddings(features) @ embeddings(shown).T).max(1) < MIGHT_BE_CAST
    rows = np.flatnonzero(usable)[: None if others else max(MIN_STOCK, len(training.labels))]
    return Dataset(
        training, validation, Negatives([frames[r] for r in rows], [digests[r] for r in rows], features[rows])
    )
