"""Reads and writes the folder of a trained detector. Importing this module does not import torch."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pairsift.models.captioning.cast import Cast, load_cast, save_cast
from pairsift.models.captioning.probe import Matrix, Probe
from pairsift.models.captioning.prompting import Prompts
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.files import atomic_write

FORMAT = 1
MANIFEST, CAST, PROMPTS, SEEN = "detector.json", "cast.toml", "prompts", "seen.safetensors"
GATE = "gate.safetensors"


class Method(StrEnum):
    LORA = "lora"
    PROBE = "probe"


WEIGHTS = {Method.LORA: "adapter_model.safetensors", Method.PROBE: "probe.safetensors"}


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    method: Method
    base_model: str
    base_weights: str | list[float]  # CLIP's fingerprint, or a sketch of the VLM.
    thresholds: dict[str, Annotated[float, Field(gt=0, lt=1)]]  # The names are in their training order.
    is_gated: bool  # Whether a probe's gate stands before the VLM.
    shows_references: bool  # Whether its prompt includes the reference images.
    is_tiled: bool = False  # Whether the base model, left alone, cuts a picture into tiles. It was trained without.
    recipe: str  # A hash of the labels and the settings.


@dataclass(frozen=True, slots=True)
class Adapter:
    folder: Path
    manifest: Manifest
    cast: Cast

    @property
    def name(self) -> str:
        """The name that verdicts record for this detector."""
        with (self.folder / WEIGHTS[self.manifest.method]).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{self.manifest.base_model}+{self.manifest.method}:{digest[:12]}"

    def prompts(self) -> Prompts:
        """Returns the prompts that the adapter was trained with, whichever ones are shipped or chosen now."""
        return Prompts(self.folder / PROMPTS, shows_references=self.manifest.shows_references)

    def tensors(self, name: str) -> dict[str, Matrix]:
        try:
            return load((self.folder / name).read_bytes())
        except SafetensorError as error:
            raise PairsiftError(f"{self.folder / name} is damaged: {error}") from error

    def probe(self) -> Probe:
        return Probe(**self.tensors(WEIGHTS[Method.PROBE]))

    def gate(self) -> Probe | None:
        return Probe(**self.tensors(GATE)) if self.manifest.is_gated else None

    def require_base(self, name: str) -> None:
        """Refuses another base model, as far as names can tell. A folder may hold any model, so it passes."""
        both = (name, self.manifest.base_model)
        if name.casefold() != both[1].casefold() and not any(
            n.startswith((".", "/")) or Path(n).is_dir() for n in both
        ):
            raise self.refusal(name)

    def refusal(self, other: str) -> PairsiftError:
        return PairsiftError(
            f"The adapter {self.folder} was trained for another base model: {self.manifest.base_model}, and not "
            f"{other}. The captioner's model may differ from the detector's, which --detector names."
        )

    def for_cast(self, cast: Cast | None) -> "Adapter":
        """Returns the adapter with this cast's sources and thresholds. All else must be as it was in training."""
        if cast is None:
            return self
        own, given = self.cast.identity(), cast.identity()
        if changed := [name for name in own | given if own.get(name) != given.get(name)]:
            problem = (
                f"its names are {', '.join(own)}, and not {', '.join(given)}"
                if own.keys() != given.keys()
                else f"the description or references of {changed[0]} differ"
            )
            raise PairsiftError(
                f"The adapter {self.folder} was trained for another cast: {problem}. "
                f"Use its own, {self.folder / CAST}, or train again."
            )
        in_order = sorted(cast.characters, key=lambda character: self.cast.names.index(character.name))
        return replace(self, cast=replace(cast, characters=tuple(in_order)))


def load_adapter(folder: Path) -> Adapter:
    path = folder / MANIFEST
    if not path.is_file():
        raise PairsiftError(f"{folder} is not the --out of a finished `pairsift detector train`: it has no {MANIFEST}.")
    try:
        fields = TypeAdapter(dict[str, object]).validate_json(path.read_text(encoding="utf-8-sig"))
        if fields.get("format") != FORMAT:
            raise PairsiftError(f"{path} has the format {fields.get('format')!r}, which needs a newer pairsift.")
        manifest = Manifest.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise PairsiftError(f"{path} is damaged: {'.'.join(map(str, problem['loc']))} {problem['msg']}") from error
    except UnicodeError as error:
        raise PairsiftError(f"{path} is not in UTF-8.") from error
    if (cast := load_cast(folder / CAST)).names != tuple(manifest.thresholds):
        raise PairsiftError(f"{folder / CAST} no longer has the names, in their order, that {path} has.")
    for name in (WEIGHTS[manifest.method], *[GATE] * manifest.is_gated):
        if not (folder / name).is_file():
            raise PairsiftError(f"The adapter's weights, {folder / name}, are missing.")
    return Adapter(folder, manifest, cast)


def save_tensors(path: Path, tensors: Mapping[str, Matrix]) -> None:
    path.write_bytes(save({name: tensor.copy(order="C") for name, tensor in tensors.items()}))


def save_adapter(folder: Path, manifest: Manifest, cast: Cast, prompts: Prompts) -> None:
    """Writes the cast, the prompts and the manifest. Call it last, since the manifest marks the folder as complete."""
    save_cast(cast, folder / CAST)
    if manifest.method is Method.LORA:
        (folder / PROMPTS).mkdir(exist_ok=True)
        for name, path in prompts.detection_files().items():
            shutil.copyfile(path, folder / PROMPTS / name)
    with atomic_write(folder / MANIFEST) as draft:
        draft.write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
