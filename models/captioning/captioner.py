"""Pictures to drafts of captions: detect, describe, and try again where the model has gone astray."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from models.captioning.description import Description, read_description, schema_for
from models.captioning.detector import Detection, Detector
from models.captioning.prompting import Prompts
from models.vlm.base import Picture, Task, Vlm
from schemas.records import TextFlag

TEMPERATURES = (0, 0.5, 0.7)  # Of each attempt. Greedy decoding would only loop in the same way again.
REMEMBERED = 4096

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Subject:
    picture: Picture
    source: str | None = None
    crawled_text: str = ""


@dataclass(frozen=True, slots=True)
class Draft:
    model: str
    prompt: str
    detection: Detection | None
    result: Description | TextFlag
    output: str = ""


class _Recent(Generic[T], OrderedDict[Hashable, T]):
    def touch(self, keys: Sequence[Hashable]) -> list[T]:
        values = [self[key] for key in keys]
        for key in keys:
            self.move_to_end(key)
        while len(self) > REMEMBERED:
            self.popitem(last=False)
        return values


class Captioner:
    """A picture that comes again soon, with the same prompt, costs no second look."""

    def __init__(self, vlm: Vlm, prompts: Prompts, detector: Detector | None = None) -> None:
        self.vlm, self.prompts, self._detector = vlm, prompts, detector
        self._detections, self._drafts = _Recent[Detection | None](), _Recent[Draft]()

    def draft(self, subjects: Sequence[Subject]) -> list[Draft]:
        keys, todo = [], {}
        for subject, detection in zip(subjects, self._detect(subjects), strict=True):
            prompt = self.prompts.caption(_names(detection), subject.crawled_text)
            keys.append(key := (subject.picture.digest, prompt, _names(detection), self._covers(subject)))
            if detection is None and self._covers(subject):
                self._drafts[key] = Draft(self.vlm.name, prompt, None, TextFlag.REFUSED)
            elif key not in self._drafts:
                todo[key] = (subject, detection)
        for attempt, temperature in enumerate(TEMPERATURES):
            # Told the names, a small model writes little else. Without them it describes, and they lead its text.
            tells_names = not self.vlm.is_small and attempt < len(TEMPERATURES) - 1
            prompts = [self.prompts.caption(_names(d) if tells_names else (), s.crawled_text) for s, d in todo.values()]
            tasks = [
                Task([subject.picture, prompt], schema_for(_names(seen)))
                for (subject, seen), prompt in zip(todo.values(), prompts, strict=True)
            ]
            for key, prompt, reply in zip(list(todo), prompts, self.vlm.write(tasks, temperature), strict=True):
                detection = todo[key][1]
                result = reply.flag or read_description(reply.text, _names(detection))
                if isinstance(result, Description) or result is TextFlag.REFUSED or temperature == TEMPERATURES[-1]:
                    self._drafts[key] = Draft(self.vlm.name, prompt, detection, result, reply.text)
                    del todo[key]
        return self._drafts.touch(keys)

    def _covers(self, subject: Subject) -> bool:
        return self._detector is not None and self._detector.cast.covers(subject.source)

    def _detect(self, subjects: Sequence[Subject]) -> list[Detection | None]:
        covered = [subject.picture for subject in subjects if self._covers(subject)]
        if self._detector and (new := {p.digest: p for p in covered if p.digest not in self._detections}):
            self._detections.update(zip(new, self._detector.detect(list(new.values())), strict=True))
        found = iter(self._detections.touch([picture.digest for picture in covered]))
        return [next(found) if self._covers(subject) else None for subject in subjects]


def _names(detection: Detection | None) -> tuple[str, ...]:
    return detection.names if detection else ()
