"""Drafts captions for pictures: it detects who is in each, describes it, and tries again if the answer is unusable."""

from collections.abc import Sequence
from dataclasses import dataclass

from pairsift.models.cache import ResultCache
from pairsift.models.captioning.description import Description, read_description, schema_for
from pairsift.models.captioning.detector import Detection, Detector
from pairsift.models.captioning.prompting import Prompts
from pairsift.models.vlm.base import Picture, Task, Vlm
from pairsift.schemas.records import TextFlag

TEMPERATURES = (0, 0.5, 0.7)  # One for each attempt, since greedy decoding would only loop in the same way again.
REMEMBERED = 4096


@dataclass(frozen=True, slots=True)
class CaptionRequest:
    """A picture to caption, with what is known of its pair."""

    picture: Picture
    source: str | None = None
    crawled_text: str = ""


@dataclass(frozen=True, slots=True)
class Draft:
    """A caption that has not been scored yet. `result` is the description, or why the model's `output` is unusable."""

    model: str
    prompt: str
    detection: Detection | None
    result: Description | TextFlag
    output: str = ""


class Captioner:
    """Drafts captions with a VLM. A picture that comes again soon, with the same prompt, is answered from a cache."""

    def __init__(self, vlm: Vlm, prompts: Prompts, detector: Detector | None = None) -> None:
        self.vlm, self.prompts, self._detector = vlm, prompts, detector
        self._detections, self._drafts = ResultCache[Detection | None](REMEMBERED), ResultCache[Draft](REMEMBERED)

    def draft(self, subjects: Sequence[CaptionRequest]) -> list[Draft]:
        detected = list(zip(subjects, self._detect(subjects), strict=True))
        keys = [
            (s.picture.digest, self.prompts.caption(_names(d), s.crawled_text), _names(d), self._covers(s), d is None)
            for s, d in detected
        ]
        return self._drafts.get_or_compute(keys, detected, self._write)

    def _write(self, detected: list[tuple[CaptionRequest, Detection | None]]) -> list[Draft]:
        drafts, todo = {}, {}
        for key, (subject, detection) in enumerate(detected):
            if detection is None and self._covers(subject):
                prompt = self.prompts.caption((), subject.crawled_text)
                drafts[key] = Draft(self.vlm.name, prompt, None, TextFlag.REFUSED)
            else:
                todo[key] = (subject, detection)
        for attempt, temperature in enumerate(TEMPERATURES):
            # Told the names, a small model writes little else. Without them it describes, and they lead its text.
            tells_names = not self.vlm.is_small and attempt < len(TEMPERATURES) - 1
            prompts = [self.prompts.caption(_names(d) if tells_names else (), s.crawled_text) for s, d in todo.values()]
            tasks = [
                Task([subject.picture, prompt], schema_for(_names(found)))
                for (subject, found), prompt in zip(todo.values(), prompts, strict=True)
            ]
            for key, prompt, reply in zip(list(todo), prompts, self.vlm.write(tasks, temperature), strict=True):
                detection = todo[key][1]
                result = reply.flag or read_description(reply.text, _names(detection))
                if isinstance(result, Description) or result is TextFlag.REFUSED or temperature == TEMPERATURES[-1]:
                    drafts[key] = Draft(self.vlm.name, prompt, detection, result, reply.text)
                    del todo[key]
        return [drafts[key] for key in range(len(detected))]

    def _covers(self, subject: CaptionRequest) -> bool:
        return self._detector is not None and self._detector.cast.covers(subject.source)

    def _detect(self, subjects: Sequence[CaptionRequest]) -> list[Detection | None]:
        if self._detector is None:
            return [None] * len(subjects)
        covered = [subject.picture for subject in subjects if self._covers(subject)]
        found = iter(
            self._detections.get_or_compute([picture.digest for picture in covered], covered, self._detector.detect)
        )
        return [next(found) if self._covers(subject) else None for subject in subjects]


def _names(detection: Detection | None) -> tuple[str, ...]:
    return detection.names if detection else ()
