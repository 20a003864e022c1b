"""Runs any image classifier that transformers knows, from Hugging Face or from a folder."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from pairsift.models.clip.embedder import Embedder
from pairsift.models.signals.base import MeasuredSignal, Sample
from pairsift.models.signals.prompts import Texts
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.rules import Section


class ClassifierOptions(Section):
    classifier: str
    label: Texts


class Classifier(MeasuredSignal):
    """The probability that a picture has one of the labels. The model runs on the scorer's device."""

    name = "classifier"
    uses_scorer = True

    def __init__(self, scorer: Callable[[], Embedder], **options: object) -> None:
        """Reads only the model's settings, which is enough to refuse a mistyped name or label."""
        from transformers import AutoConfig

        self._scorer, chosen = scorer, ClassifierOptions.model_validate(options)
        self._name = chosen.classifier
        config = AutoConfig.from_pretrained(self._name, trust_remote_code=False)
        labels = {int(column): str(label) for column, label in config.id2label.items()}
        self._columns = sorted({column for wanted in chosen.label for column in _columns(wanted, labels)})
        self._is_multi_label = config.problem_type == "multi_label_classification" or len(labels) == 1

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        model, report = AutoModelForImageClassification.from_pretrained(
            self._name, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise PairsiftError(f"{self._name} is no trained classifier: it lacks {min(report['missing_keys'])}.")
        processor = AutoImageProcessor.from_pretrained(self._name, trust_remote_code=False)
        return processor, model.to(getattr(self._scorer(), "device", "cpu"))

    def measure(self, samples: Sequence[Sample]) -> Iterable[float]:
        import torch

        processor, model = self._loaded
        pixels = processor(images=[sample.image for sample in samples], return_tensors="pt")
        with torch.inference_mode():
            logits = model(**pixels.to(model.device, model.dtype)).logits.float()
        if self._is_multi_label:
            return list(logits.sigmoid()[:, self._columns].amax(1).tolist())
        return list(logits.softmax(1)[:, self._columns].sum(1).tolist())


def _columns(wanted: str, labels: dict[int, str]) -> list[int]:
    """A label may list synonyms, as in ImageNet's "tabby, tabby cat", and any of them names it."""
    found = [n for n, label in labels.items() if wanted.casefold() in (label.casefold(), *label.casefold().split(", "))]
    if not found:
        raise PairsiftError(f"The classifier has no label {wanted}. It has: {'; '.join(list(labels.values())[:20])}.")
    return found
