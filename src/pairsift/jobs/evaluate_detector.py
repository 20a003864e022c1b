"""Measures a detector against labelled frames, or compares two."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairsift.batch.detector.dataset import Labelled, extract_features
from pairsift.batch.evaluation.detector import Detections, detect_all, render_page, results_of, unseen
from pairsift.batch.gold.features import FeatureExtractor
from pairsift.batch.gold.labels import read_labelled
from pairsift.jobs.captioning import VLM_TIMEOUT_S
from pairsift.jobs.vlms import VlmChoice, Vlms
from pairsift.models.captioning.adapter import Adapter, Method, load_adapter
from pairsift.models.captioning.cast import Cast, load_cast
from pairsift.models.captioning.detector import Detector
from pairsift.models.captioning.prompting import Prompts
from pairsift.schemas.progress import OnProgress
from pairsift.settings import CaptionSettings
from pairsift.streams.embedded.jars import cache_dir


@dataclass(frozen=True, slots=True)
class Evaluation:
    figures: dict[str, Any]  # This is the documented output of `detector eval --json`.
    detections: Sequence[Detections]
    frames: Labelled
    cast: Cast

    def write_page(self, path: Path) -> None:
        """Writes an HTML page of the frames that each detector got wrong."""
        path.write_text(render_page(self.figures, self.detections, self.frames, self.cast.names), encoding="utf-8")


def evaluate_detector(
    labels: Path,
    captions: CaptionSettings,
    against: Sequence[Path | None],
    encoding: str,
    device: str | None,
    on_progress: OnProgress,
    *,
    keep_seen: bool = False,
) -> Evaluation:
    """Measures the detector that `captions` names, which needs a cast or an adapter.

    `against` is empty, or holds a second detector: an adapter's folder, or None for the untrained VLM. Frames that
    either detector was trained on are left out, unless `keep_seen` is set.
    """
    cast = load_cast(captions.characters) if captions.characters else load_adapter(captions.adapter or Path()).cast
    adapters = [load_adapter(folder).for_cast(cast) if folder else None for folder in (captions.adapter, *against)]
    rows, prompts = read_labelled(labels, cast.names, encoding), Prompts(captions.prompts)
    every = extract_features(rows, cast, FeatureExtractor(cache_dir(), device), on_progress)
    frames = unseen(every, [adapter for adapter in adapters if adapter and not keep_seen])
    detections = detect_all(_open_detectors(adapters, cast, prompts, captions, device), frames, on_progress)
    figures = results_of(detections, frames, cast.names) | {"left_out": len(every.labels) - len(frames.labels)}
    return Evaluation(figures, detections, frames, cast)


def _open_detectors(
    adapters: Sequence[Adapter | None], cast: Cast, prompts: Prompts, captions: CaptionSettings, device: str | None
) -> list[Detector]:
    vlms = Vlms(device, captions.concurrency, threading.Event(), VLM_TIMEOUT_S)
    url, key = captions.vlm_url, captions.vlm_api_key
    bases = [one.manifest.base_model for one in adapters if one and one.manifest.method is Method.LORA]

    def open_one(adapter: Adapter | None) -> Detector:
        # On a server each adapter has a name of its own, so `detector` names only the first.
        name = captions.detector if adapter is adapters[0] or not url else None
        if adapter:
            return vlms.trained(VlmChoice(name if url else name or captions.vlm, url, key), adapter)
        name = name or captions.vlm or (bases[0] if bases and not url else None)
        return vlms.detector(VlmChoice(name, url, key), cast, prompts)

    return list(map(open_one, adapters))
