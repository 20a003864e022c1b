"""Trains a detector of the cast on labelled frames."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pairsift.batch.detector.dataset import build, extract_features
from pairsift.batch.detector.fit import LoraSettings
from pairsift.batch.detector.train import Recipe, check_folder, train
from pairsift.batch.gold.features import FeatureExtractor
from pairsift.batch.gold.frames import open_frames
from pairsift.batch.gold.labels import read_labelled
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.models.captioning.adapter import Method
from pairsift.models.captioning.cast import Cast, load_cast
from pairsift.models.captioning.prompting import Prompts
from pairsift.schemas.progress import OnProgress
from pairsift.settings import TrainingSettings
from pairsift.streams.embedded.jars import cache_dir


def prepare_training(
    labels: Path,
    characters: Path,
    out: Path,
    tuning: TrainingSettings,
    encoding: str,
    device: str | None,
    on_progress: OnProgress,
) -> Callable[[threading.Event], dict[str, Any]]:
    """Reads and embeds the frames, and returns a function that trains on them and returns the held-out figures.

    Only that function takes a stop event. Once the event is set, it writes a checkpoint and raises `Stopped`.
    """
    negatives_setting = tuning.one_of("negatives", "no_negatives")
    check_folder(out)
    cast, extractor = load_cast(characters), FeatureExtractor(cache_dir(), device)
    rows = read_labelled(labels, cast.names, encoding)
    paths = [tuning.negatives] if tuning.negatives and negatives_setting == "negatives" else []
    negatives = open_frames(paths, ReadOptions()) if negatives_setting else None  # None means the stock photos.
    recipe = _recipe(cast, tuning)
    data = build(
        extract_features(rows, cast, extractor, on_progress), cast, negatives, extractor, tuning.seed, on_progress
    )
    return lambda stop: train(data, recipe, out, extractor, device, stop, on_progress)


def _recipe(cast: Cast, tuning: TrainingSettings) -> Recipe:
    base = str(Path(tuning.vlm).resolve()) if tuning.vlm and Path(tuning.vlm).is_dir() else tuning.vlm
    references = tuning.references == "yes" if tuning.references else None
    lora = LoraSettings(tuning.epochs, tuning.frames_per_step, tuning.rank, tuning.learning_rate, references)
    return Recipe(cast, Prompts(tuning.prompts), Method(tuning.method), base, lora, tuning.seed)
