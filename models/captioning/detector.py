"""Detects who is in a picture. A VLM's odds of answering yes, or a probe, give a probability for each of the cast."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pairsift.models.captioning.cast import Cast
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.vlm.base import Picture, YesNoModel

THRESHOLD = 0.5

# Gives each picture a probability for each name, in the cast's order, or None if the model refuses the picture.
Probabilities = Callable[[Sequence[Picture]], Sequence[Sequence[float] | None]]


@dataclass(frozen=True, slots=True)
class Detection:
    model: str
    probabilities: dict[str, float]
    names: tuple[str, ...]  # Those that reach their thresholds. There may be none.


class Detector:
    def __init__(
        self, model: str, cast: Cast, probabilities: Probabilities, trained: Mapping[str, float] | None = None
    ) -> None:
        """A threshold in the cast overrides a `trained` one."""
        self.model, self.cast, self._probabilities = model, cast, probabilities
        self.thresholds = {c.name: c.threshold or (trained or {}).get(c.name, THRESHOLD) for c in cast.characters}

    @classmethod
    def from_vlm(
        cls, vlm: YesNoModel, cast: Cast, prompts: Prompts, trained: Mapping[str, float] | None = None
    ) -> Self:
        """Makes a detector that asks a VLM one yes-or-no question for each name."""
        questions = prompts.questions(cast)

        def probabilities(pictures: Sequence[Picture]) -> list[list[float] | None]:
            return vlm.yes_probability([prompts.detection(cast, picture) for picture in pictures], questions)

        return cls(vlm.name, cast, probabilities, trained)

    def behind(self, admits: Callable[[Sequence[Picture]], Sequence[bool]]) -> "Detector":
        """Returns this detector behind a gate. A picture that `admits` rejects shows nobody, and costs no more work."""

        def probabilities(pictures: Sequence[Picture]) -> list[Sequence[float] | None]:
            admitted = admits(pictures)
            odds = iter(self._probabilities(list(itertools.compress(pictures, admitted))))
            return [next(odds) if is_in else [0.0] * len(self.thresholds) for is_in in admitted]

        return Detector(self.model, self.cast, probabilities, self.thresholds)

    def detect(self, pictures: Sequence[Picture]) -> list[Detection | None]:
        """Returns a detection for each picture, or None for one that the VLM refuses."""
        return [self._detection(odds) if odds else None for odds in self._probabilities(pictures)]

    def _detection(self, odds: Sequence[float]) -> Detection:
        found = dict(zip(self.cast.names, odds, strict=True))
        names = tuple(name for name, p in found.items() if p >= self.thresholds[name])
        return Detection(self.model, {name: round(p, 4) for name, p in found.items()}, names)
