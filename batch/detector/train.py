"""Trains a detector on a dataset by either method, and writes the adapter's folder, for `detector train`."""

import hashlib
import json
import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pairsift.batch.detector.dataset import Dataset, Truth
from pairsift.batch.detector.fit import CHECKPOINT, Fit, LoraSettings
from pairsift.batch.detector.probe import fit_probe
from pairsift.batch.evaluation import metrics
from pairsift.batch.gold.features import FeatureExtractor, embeddings, groups_of
from pairsift.batch.reports.report import TEMPLATES
from pairsift.batch.writers.out_dir import WORK_DIR
from pairsift.models.captioning.adapter import (
    GATE,
    MANIFEST,
    SEEN,
    WEIGHTS,
    Manifest,
    Method,
    load_adapter,
    save_adapter,
    save_tensors,
)
from pairsift.models.captioning.cast import Cast
from pairsift.models.captioning.detector import THRESHOLD
from pairsift.models.captioning.probe import FRAME_MODEL, Matrix
from pairsift.models.captioning.prompting import Prompts
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import exclusive_lock
from pairsift.schemas.progress import OnProgress

log = logging.getLogger(__name__)

METRICS, PAGE, RECIPE = "metrics.json", "training.html", "recipe"
THRESHOLDS = np.arange(5, 100, 5) / 100
CLEAR_GAIN = 2  # A gain counts as clear from this many standard errors.


@dataclass(frozen=True, slots=True)
class Recipe:
    cast: Cast
    prompts: Prompts
    method: Method
    vlm: str | None
    lora: LoraSettings
    seed: int

    def prompt_digest(self) -> str:
        """Hashes everything that a frame's encoding depends on."""
        texts = sorted((name, path.read_bytes().hex()) for name, path in self.prompts.detection_files().items())
        return _digest([self.vlm, list(self.cast.identity().items()), texts, self.lora.references])

    def digest(self, data: Dataset) -> str:
        parts: list[Any] = [self.method, self.seed, list(self.cast.identity().items()), data.negatives.digests]
        parts += [(part.digests, part.truth.tolist()) for part in (data.training, data.validation)]
        if self.method is Method.LORA:
            parts += [self.prompt_digest(), asdict(self.lora) | {"checkpointing": None}]
        return _digest(parts)


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def check_folder(out: Path) -> None:
    if (out / MANIFEST).exists() or (out / WORK_DIR / RECIPE).exists():
        return
    if out.is_file() or {*out.glob("*"), *out.glob(f"{WORK_DIR}/*")} - {out / WORK_DIR, out / WORK_DIR / "lock"}:
        raise PairsiftError(f"{out} is not an empty folder, and what it holds could be lost. Choose another --out.")


def train(
    data: Dataset,
    recipe: Recipe,
    out: Path,
    extractor: FeatureExtractor,
    device: str | None,
    stop: threading.Event,
    progress: OnProgress,
) -> dict[str, Any]:
    """Trains, and returns what metrics.json holds. A repeated call resumes from a checkpoint, or finds it finished."""
    if recipe.method is Method.LORA and not recipe.vlm:
        from pairsift.models.vlm.local import default_model

        recipe = replace(recipe, vlm=default_model(device))
    digest = recipe.digest(data)
    if (out / MANIFEST).exists():
        _require_same(out, load_adapter(out).manifest.recipe, digest)
        log.info("%s is trained already", out)
        return dict(json.loads((out / METRICS).read_bytes()))
    with _claim(out, digest) as work:
        if recipe.method is Method.LORA:
            from pairsift.batch.detector.lora import LoraTrainer
            from pairsift.models.vlm.local import LocalVlm

            (work := work / recipe.prompt_digest()).mkdir(exist_ok=True)
            trainer = LoraTrainer(LocalVlm(recipe.vlm, device), recipe.cast, recipe.prompts, recipe.lora, work, stop)
            fit = _gated(trainer.fit(data, out, recipe.seed, progress), data, out)
        else:
            probe = fit_probe(embeddings(data.training.looks), data.training.truth, embeddings(data.negatives.looks))
            save_tensors(out / WEIGHTS[Method.PROBE], asdict(probe))
            fit = Fit(FRAME_MODEL, extractor.fingerprint, probe.probabilities(embeddings(data.validation.looks)))
        return _publish(data, recipe, digest, fit, out)


def _gated(fit: Fit, data: Dataset, out: Path) -> Fit:
    """Adds a gate on CLIP's embeddings, which rejects pictures that are unlike the labelled frames.

    A few negatives do not teach a VLM what all other pictures look like, but CLIP knows that already.
    """
    if not data.negatives.frames:
        return fit
    gate = fit_probe(embeddings(data.training.looks), data.training.truth[:, :0], embeddings(data.negatives.looks))
    save_tensors(out / GATE, asdict(gate))
    admitted = gate.admits(embeddings(data.validation.looks))
    return replace(fit, probabilities=fit.probabilities * admitted[:, None], is_gated=True)


def threshold_for(probabilities: Matrix, truth: Truth) -> float:
    """Chooses one character's threshold.

    It stays at 0.5 unless the sign test shows a clear gain, because on so few frames the best one is mostly luck.
    """
    was_wrong = (probabilities >= THRESHOLD) != truth
    is_wrong = (probabilities >= THRESHOLDS[:, None]) != truth
    fixed, broken = (was_wrong & ~is_wrong).sum(1), (is_wrong & ~was_wrong).sum(1)
    gains = np.where(fixed - broken > CLEAR_GAIN * np.sqrt(fixed + broken), fixed - broken, 0)
    return float(THRESHOLDS[np.lexsort((np.abs(THRESHOLDS - THRESHOLD), -gains))[0]]) if truth.any() else THRESHOLD


def _publish(data: Dataset, recipe: Recipe, digest: str, fit: Fit, out: Path) -> dict[str, Any]:
    names, held = recipe.cast.names, data.validation
    thresholds = dict(zip(names, map(threshold_for, fit.probabilities.T, held.truth.T), strict=True))
    scores = metrics.score(names, held.truth, fit.probabilities >= list(thresholds.values()), groups_of(held.looks))
    results = {
        "method": recipe.method,
        "base_model": fit.base_model,
        "seed": recipe.seed,
        "training_frames": len(data.training.labels),
        "negatives": len(data.negatives.frames),
        "thresholds": thresholds,
        "validation": scores.as_json(),
        "loss": fit.curves and asdict(fit.curves),
        "probabilities": dict(zip(held.digests, fit.probabilities.astype(float).round(4).tolist(), strict=True)),
    }
    (out / METRICS).write_text(json.dumps(results, indent=1), encoding="utf-8")
    (out / PAGE).write_text(TEMPLATES.get_template(PAGE).render(results), encoding="utf-8")
    save_tensors(out / SEEN, {"looks": np.vstack([data.training.looks, data.negatives.looks]).astype(np.float16)})
    manifest = Manifest(
        method=recipe.method,
        base_model=fit.base_model,
        base_weights=fit.base_weights,
        thresholds=thresholds,
        shows_references=fit.shows_references,
        is_tiled=fit.is_tiled,
        is_gated=fit.is_gated,
        recipe=digest,
    )
    save_adapter(out, manifest, recipe.cast, recipe.prompts)
    return results


def _require_same(out: Path, stored: str, digest: str) -> None:
    if stored != digest:
        raise PairsiftError(
            f"{out} holds training on other labels, or with another cast or other settings. "
            "Choose another --out, or delete that folder."
        )


@contextmanager
def _claim(out: Path, digest: str) -> Iterator[Path]:
    check_folder(out)
    (work := out / WORK_DIR).mkdir(parents=True, exist_ok=True)
    with exclusive_lock(work / "lock", f"Another pairsift is writing to {out} now."):
        # Until there is a checkpoint the settings may change, and the encoded frames are kept.
        if any(work.glob(f"*/{CHECKPOINT}")):
            _require_same(out, (work / RECIPE).read_text(), digest)
        else:
            (work / RECIPE).write_text(digest)
        yield work
    shutil.rmtree(work)
