"""What is asked of a VLM, and what it answers. Importing this does not import torch."""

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
MIN_SIDE = 64  # Qwen's processor refuses a side under 28 px,
MAX_ASPECT = 8  # and an aspect over 200.
MAX_TOKENS = 300


@dataclass(frozen=True, slots=True)
class Picture:
    digest: str
    image: Image.Image

    @staticmethod
    def of(file: bytes) -> "Picture":
        """Raises `Unreadable`."""
        return run_in_subprocess(_decoded, file)

    @classmethod
    def fitted(cls, digest: str, image: Image.Image) -> "Picture":
        """To a size and shape that any VLM takes. A thin one is put on white, so that nothing is cut or bent."""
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


Prompt = Sequence[str | Picture]  # One turn of the user's. Its last picture is the one in question.


@dataclass(frozen=True, slots=True)
class Task:
    prompt: Prompt
    schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    flag: TextFlag | None = None


class YesNoModel(Protocol):
    name: str

    def yes_probability(self, prompts: Sequence[Prompt], questions: Sequence[str]) -> list[list[float] | None]:
        """For each prompt and each question after it: the share of yes in the first token's odds of yes or no.
        None where the picture is refused."""


class Vlm(YesNoModel, Protocol):
    batch_size: int
    is_small: bool  # Under a billion parameters, as far as is known.

    def write(self, tasks: Sequence[Task], temperature: float = 0) -> list[Reply]:
        """JSON that is held to each task's schema."""


def answer_of(token: str) -> bool | None:
    return {"yes": True, "no": False}.get(token.strip().lower())


def check(stop: threading.Event) -> None:
    if stop.is_set():
        raise Stopped
