"""The requests and replies of a vision-language model (VLM). Importing this module does not import torch."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from PIL import Image, ImageOps

from pairsift.models.image.decode import decode, shrink
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.schemas.errors import Stopped
from pairsift.schemas.records import TextFlag

MAX_SIDE = 896
MIN_SIDE = 64  # Qwen's processor refuses a side under 28 px.
MAX_ASPECT = 8  # It also refuses an aspect ratio over 200.
MAX_TOKENS = 300


@dataclass(frozen=True, slots=True)
class Picture:
    """A decoded image in a size that a VLM takes. Caches know it by its `digest`."""

    digest: str
    image: Image.Image

    @staticmethod
    def of(file: bytes) -> "Picture":
        """Decodes a file in a child process. Raises `Unreadable` for a bad file."""
        return run_in_subprocess(_decoded, file)

    @classmethod
    def fitted(cls, digest: str, image: Image.Image) -> "Picture":
        """Fits an image to a size and shape that any VLM takes. A thin one is padded with white, not cut or
        stretched."""
        if (longer := max(image.size)) < MIN_SIDE:
            image = ImageOps.scale(image, MIN_SIDE / longer)
        image = shrink(image, MAX_SIDE)
        least = max(MIN_SIDE, math.ceil(max(image.size) / MAX_ASPECT))
        sheet = Image.new("RGB", (max(image.width, least), max(image.height, least)), "white")
        sheet.paste(image, ((sheet.width - image.width) // 2, (sheet.height - image.height) // 2))
        return cls(digest, sheet)


def _decoded(file: bytes) -> Picture:
    image, facts = decode(file)
    return Picture.fitted(facts.sha256, image)


Prompt = Sequence[str | Picture]  # One turn of the user. Its last picture is the one that is asked about.


@dataclass(frozen=True, slots=True)
class Task:
    """A prompt, and the JSON schema that its answer must follow."""

    prompt: Prompt
    schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer. `flag` says why it is unusable, if it is."""

    text: str
    flag: TextFlag | None = None


class YesNoModel(Protocol):
    name: str

    def yes_probability(self, prompts: Sequence[Prompt], questions: Sequence[str]) -> list[list[float] | None]:
        """Returns, for each prompt and each question after it, the probability that the answer is yes.

        That is P(yes) / (P(yes) + P(no)) for the first token. A prompt's row is None if the model refuses its picture.
        """


class Vlm(YesNoModel, Protocol):
    batch_size: int
    is_small: bool  # Whether it is known to have under a billion parameters.

    def write(self, tasks: Sequence[Task], temperature: float = 0) -> list[Reply]:
        """Generates an answer to each task, as JSON that follows the task's schema."""


def answer_of(token: str) -> bool | None:
    return {"yes": True, "no": False}.get(token.strip().lower())


def check(stop: threading.Event) -> None:
    """Raises `Stopped` if the event is set."""
    if stop.is_set():
        raise Stopped
