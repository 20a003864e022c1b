"""Who is in a picture: for each of the cast, the VLM's odds of answering yes."""

from collections.abc import Sequence
from dataclasses import dataclass

from models.captioning.cast import Cast
from models.captioning.prompting import Prompts
from models.vlm.base import Picture, Vlm


@dataclass(frozen=True, slots=True)
class Detection:
    model: str
    probabilities: dict[str, float]
    names: tuple[str, ...]  # Those that reach their thresholds. There may be none.


class Detector:
    def __init__(self, vlm: Vlm, cast: Cast, prompts: Prompts) -> None:
        self.cast, self._vlm, self._prompts = cast, vlm, prompts
        self._questions = [prompts.question(character) for character in cast.characters]

    def detect(self, pictures: Sequence[Picture]) -> list[Detection | None]:
        """None for a picture that the VLM refuses."""
        prompts = [self._prompts.detection(self.cast, picture) for picture in pictures]
        return [self._detection(odds) if odds else None for odds in self._vlm.weigh(prompts, self._questions)]

    def _detection(self, odds: list[float]) -> Detection:
        found = list(zip(self.cast.characters, odds, strict=True))
        names = tuple(character.name for character, p in found if p >= character.threshold)
        return Detection(self._vlm.name, {character.name: round(p, 4) for character, p in found}, names)
