"""Evaluates one detector or two on labelled frames that neither was trained on, for `detector eval`."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pairsift.batch.detector.dataset import Labelled, Truth
from pairsift.batch.evaluation import metrics
from pairsift.batch.gold.features import groups_of, near_any
from pairsift.batch.readers.tables.rows import printable
from pairsift.batch.reports.gallery import thumbnail
from pairsift.batch.reports.report import TEMPLATES
from pairsift.models.captioning.adapter import SEEN, Adapter
from pairsift.models.captioning.detector import Detection, Detector
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.progress import OnProgress

log = logging.getLogger(__name__)

BATCH = 32  # Two detectors on one VLM share the vision tower's work within a batch of this size.
SHOWN_FRAMES = 300


@dataclass(frozen=True, slots=True)
class Detections:
    detector: Detector
    detections: list[Detection]

    def found(self, names: Sequence[str]) -> Truth:
        return np.array([[name in detection.names for name in names] for detection in self.detections])


def unseen(labelled: Labelled, adapters: Sequence[Adapter]) -> Labelled:
    seen = np.zeros(len(labelled.labels), bool)
    for adapter in adapters:
        seen |= near_any(labelled.looks, adapter.tensors(SEEN)["looks"].astype(np.float32))
    if seen.all():
        raise PairsiftError("Each of these frames was trained on, or is nearly the same as one. See --keep-seen.")
    if seen.any():
        log.warning("Left out %d frames that were trained on, or are nearly the same as one.", seen.sum())
    return labelled.part(np.flatnonzero(~seen))


def detect_all(detectors: Sequence[Detector], labelled: Labelled, progress: OnProgress) -> list[Detections]:
    outcomes, frames = [Detections(detector, []) for detector in detectors], labelled.frames()
    progress("Detecting", 0, len(labelled.labels))
    while batch := list(itertools.islice(frames, BATCH)):
        pictures = [frame.picture() for frame in batch]
        for outcome in outcomes:
            for frame, detection in zip(batch, outcome.detector.detect(pictures), strict=True):
                if detection is None:
                    raise PairsiftError(f"{frame.name}: {outcome.detector.model} refuses this image.")
                outcome.detections.append(detection)
        progress("Detecting", len(outcomes[0].detections), len(labelled.labels))
    return outcomes


def results_of(outcomes: Sequence[Detections], labelled: Labelled, names: Sequence[str]) -> dict[str, Any]:
    """Returns the figures as JSON, with the first detector's at the top level and the second's under `against`."""
    groups, truth = groups_of(labelled.looks), labelled.truth

    def result(outcome: Detections) -> dict[str, Any]:
        scores = metrics.score(names, truth, outcome.found(names), groups)
        return {"model": outcome.detector.model, "thresholds": outcome.detector.thresholds} | scores.as_json()

    first, *others = outcomes
    if not others:
        return result(first)
    differences = metrics.compare(truth, first.found(names), others[0].found(names), groups)
    gaps = {figure: gap and asdict(gap) for figure, gap in differences.items()}
    return result(first) | {"against": result(others[0]), "difference": gaps}


def render_page(
    results: dict[str, Any], outcomes: Sequence[Detections], labelled: Labelled, names: Sequence[str]
) -> str:
    sections = []
    for outcome in outcomes:
        mistakes = (outcome.found(names) != labelled.truth).sum(1)
        wrong = [row for row in np.argsort(-mistakes, kind="stable") if mistakes[row]]
        cards = [
            {
                "name": printable(labelled.labels[row].image.name),
                "uri": thumbnail(labelled.labels[row].image.read_bytes()),
                "there": labelled.labels[row].characters,
                "detection": outcome.detections[row],
            }
            for row in wrong[:SHOWN_FRAMES]
        ]
        sections.append({"wrong": len(wrong), "cards": cards})
    return TEMPLATES.get_template("evaluation.html").render(results=results, sections=sections)
