"""Trains a LoRA adapter on a VLM's language model, so that its probability of answering yes says who is in a frame."""

import copy
import itertools
import logging
import math
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from pairsift.batch.detector.dataset import Dataset
from pairsift.batch.detector.fit import CHECKPOINT, Curves, Fit, LoraSettings
from pairsift.models.captioning.cast import Cast
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.clip.engines.precision import has_bf16
from pairsift.models.vlm.base import check
from pairsift.models.vlm.local import LocalVlm
from pairsift.models.vlm.lora import language_layers, sketch
from pairsift.models.vlm.packing import Example, Packer
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write
from pairsift.schemas.progress import OnProgress

log = logging.getLogger(__name__)

WARM_UP = 0.05
CHECKPOINT_EVERY_S = 60
SMALL_RATE, LARGE_RATE = 4e-4, 1e-4
# A packed prompt's probabilities may differ from a plain prompt's by this much.
TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.3}
# This weighs a second loss, for answering neither yes nor no. The margin alone would let both sink out of the
# 20 likeliest tokens, which are all that vLLM reports.
ANSWER_LOSS_WEIGHT = 0.1


@dataclass(frozen=True, slots=True)
class _Rows:
    files: list[Path]  # Each file holds one encoded example.
    truth: torch.Tensor

    def examples(self, rows: Sequence[int]) -> list[Example]:
        return [torch.load(self.files[row]) for row in rows]


class LoraTrainer:
    def __init__(
        self, vlm: LocalVlm, cast: Cast, prompts: Prompts, settings: LoraSettings, work: Path, stop: threading.Event
    ) -> None:
        """The folder `work` keeps the vision tower's output and the checkpoint. It must belong to the same recipe."""
        if vlm.model.dtype == torch.float16:
            raise PairsiftError("Training needs bfloat16, which this GPU lacks. Try --method probe, or --device cpu.")
        self._vlm, self._settings, self._work, self._stop = vlm, settings, work, stop
        self._checkpoint = work / CHECKPOINT
        # A small model learns the cast from the frames alone, and the references would double its work.
        self._prompts = copy.copy(prompts)
        self._prompts.shows_references = not vlm.is_small if settings.references is None else settings.references
        prompt, questions = partial(self._prompts.detection, cast), prompts.questions(cast)
        picture = cast.characters[0].references[0]
        self._packer = Packer(vlm, prompt, questions, picture)
        plain = torch.tensor(vlm.yes_probability([prompt(picture)], questions))
        with torch.no_grad():
            example = self._packer.example(picture)
            with self._packer.attending():
                packed = self._margins([example]).sigmoid().cpu()
        if not torch.allclose(packed, plain, atol=TOLERANCE[vlm.model.dtype]):
            raise PairsiftError(f"{vlm.name} cannot be trained: it does not attend to all earlier tokens alike.")

    def fit(self, data: Dataset, out: Path, seed: int, progress: OnProgress) -> Fit:
        training, validation = self._encode(data, progress)
        base_weights, size = sketch(self._vlm), self._settings.batch_size
        model, optimizer = self._adapt(seed)
        curves = Curves(steps_per_epoch=math.ceil(len(training.files) / size))
        if self._checkpoint.exists():
            stored = torch.load(self._checkpoint, map_location="cpu")
            peft.set_peft_model_state_dict(model, stored["weights"])
            optimizer.load_state_dict(stored["optimizer"])
            curves = Curves(**stored["curves"])
            log.info("Going on from step %d", len(curves.training))

        def save() -> None:
            weights = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
            _save({"weights": weights, "optimizer": optimizer.state_dict(), "curves": asdict(curves)}, self._checkpoint)

        steps, saved_at = self._settings.epochs * curves.steps_per_epoch, time.monotonic()
        with self._packer.attending():
            for step in range(len(curves.training), steps):
                epoch, batch = divmod(step, curves.steps_per_epoch)
                if self._stop.is_set() or time.monotonic() > saved_at + CHECKPOINT_EVERY_S:
                    save()
                    saved_at = time.monotonic()
                    check(self._stop)
                if batch == 0 and len(curves.validation) == epoch:
                    self._validate(validation, curves)
                order = np.random.default_rng([seed, epoch]).permutation(len(training.files))
                rows = order[batch * size : (batch + 1) * size].tolist()
                lr_factor = min((step + 1) / math.ceil(WARM_UP * steps), 1 - step / steps)
                curves.training.append(self._step(optimizer, lr_factor, training.examples(rows), training.truth[rows]))
                progress("Training", step * size + size, steps * size)
            save()
            margins = self._validate(validation, curves)
        model.save_pretrained(out, save_embedding_layers=False)
        (out / "README.md").unlink(missing_ok=True)  # peft writes a blank model card.
        return Fit(
            self._vlm.name,
            base_weights,
            margins.sigmoid().numpy(),
            curves,
            self._prompts.shows_references,
            self._vlm.is_tiled,
        )

    def _encode(self, data: Dataset, progress: OnProgress) -> tuple[_Rows, _Rows]:
        """Runs the frozen vision tower once on each frame, and keeps its output on disk for a resumed run."""
        digests = [*data.training.digests, *data.negatives.digests, *data.validation.digests]
        frames = itertools.chain(data.training.frames(), data.negatives.frames, data.validation.frames())
        files = [self._work / f"{digest}.pt" for digest in digests]
        for done, (file, frame) in enumerate(zip(files, frames, strict=True), start=1):
            check(self._stop)
            if not file.exists():
                with torch.no_grad():
                    _save(self._packer.example(frame.picture()), file)
            progress("Encoding", done, len(files))
        trained = len(files) - len(data.validation.labels)
        truth = np.pad(data.training.truth, [(0, trained - len(data.training.labels)), (0, 0)])
        return (
            _Rows(files[:trained], torch.from_numpy(truth).float()),
            _Rows(files[trained:], torch.from_numpy(data.validation.truth).float()),
        )

    def _adapt(self, seed: int) -> tuple[Any, torch.optim.Optimizer]:
        vlm, settings = self._vlm, self._settings
        layers = sorted({re.sub(r"\\\.\d+\\\.", r"\\.\\d+\\.", re.escape(name)) for name in language_layers(vlm)})
        rate = settings.learning_rate or (SMALL_RATE if vlm.is_small else LARGE_RATE)
        checkpointing = vlm.device.type == "cuda" if settings.checkpointing is None else settings.checkpointing
        if checkpointing:
            vlm.model.gradient_checkpointing_enable({"use_reentrant": False})
        torch.manual_seed(seed)
        config = peft.LoraConfig(
            r=settings.rank, lora_alpha=2 * settings.rank, target_modules="|".join(layers), task_type="CAUSAL_LM"
        )
        model = peft.get_peft_model(vlm.model, config)
        return model, torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], rate, fused=True)

    def _step(
        self, optimizer: torch.optim.Optimizer, lr_factor: float, batch: list[Example], truth: torch.Tensor
    ) -> float:
        device, (group,) = self._vlm.device, optimizer.param_groups
        self._vlm.model.train()
        try:
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
                logits = self._packer.logits(batch)
            loss = cross_entropy(self._vlm.margins(logits), truth.to(device).flatten())
            answering = logits.log_softmax(1)[:, self._vlm.yes + self._vlm.no].logsumexp(1).mean()
            (loss - ANSWER_LOSS_WEIGHT * answering).backward()
        except torch.OutOfMemoryError as error:
            raise PairsiftError(f"{device} is out of memory. Try --frames-per-step 1, or --references no.") from error
        if not torch.nn.utils.clip_grad_norm_(group["params"], 1.0).isfinite():
            self._checkpoint.unlink(missing_ok=True)
            raise PairsiftError("Training has diverged. Try a lower --learning-rate.")
        group["lr"] = lr_factor * optimizer.defaults["lr"]
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    def _margins(self, examples: list[Example]) -> torch.Tensor:
        return self._vlm.margins(self._packer.logits(examples)).view(len(examples), -1)

    @torch.no_grad()
    def _validate(self, rows: _Rows, curves: Curves) -> torch.Tensor:
        """Scores the held-out frames in the numeric precision that a worker uses, and returns their margins."""
        self._vlm.model.eval()
        batches = torch.arange(len(rows.files)).split(2 * self._settings.batch_size)
        margins = torch.cat([self._margins(rows.examples(batch.tolist())).cpu() for batch in batches])
        curves.validation.append(float(cross_entropy(margins, rows.truth)))
        wrong = ((margins > 0) != rows.truth).sum(1).float().mean()
        log.info(
            "Epoch %d: held-out loss %.3f, mistakes %.2f", len(curves.validation) - 1, curves.validation[-1], wrong
        )
        return margins


def _save(value: object, path: Path) -> None:
    with atomic_write(path) as draft, draft.open("wb") as file:
        torch.save(value, file)
