"""The cast: the characters, products or logos that captions may name."""

import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from pairsift.models.image.decode import decode, shrink
from pairsift.models.vlm.base import Picture
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.limits import IMAGE_BYTES, MIB

MAX_REFERENCES = 64  # They are all in every request to the detector.
NAME_CHARS = 80
REFERENCE_SIDE = 448
SOURCES = "sources"

Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    description: Annotated[str, Field(max_length=1000)] = ""
    references: Annotated[Texts, Field(min_length=1)]
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None


@dataclass(frozen=True, slots=True)
class Character:
    name: str
    description: str
    references: tuple[Picture, ...]
    files: tuple[Path, ...]  # The files that the references were read from.
    threshold: float | None  # None leaves it to the detector.


@dataclass(frozen=True, slots=True)
class Cast:
    characters: tuple[Character, ...]
    sources: frozenset[str] = frozenset()  # If it is empty, the cast applies to every source.

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(character.name for character in self.characters)

    def identity(self) -> dict[str, tuple[str, ...]]:
        """Returns, for each name, the rest of what a detector is shown: the description and the references' digests."""
        return {c.name: (c.description, *(picture.digest for picture in c.references)) for c in self.characters}

    def covers(self, source: str | None) -> bool:
        return not self.sources or source in self.sources


def load_cast(path: Path) -> Cast:
    if path.stat().st_size > MIB:
        raise PairsiftError(f"The cast {path} is over the limit of 1 MiB.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PairsiftError(f"The cast {path} is not valid TOML in UTF-8: {error}") from error
    sources, entries = [], dict[str, _Entry]()
    for key, value in table.items():
        name = key.strip()
        if name.lower() == SOURCES and not isinstance(value, dict):
            if not (sources := _validated(TypeAdapter(Texts), value, f"{path}: {key}")):
                raise PairsiftError(f"{path}: {key} is empty. Leave it out to use the cast on every source.")
        elif not isinstance(value, dict):
            raise PairsiftError(f"{path}: {key} is neither `{SOURCES}` nor a [name] with references.")
        elif not 0 < len(name) <= NAME_CHARS or not name.isprintable():
            raise PairsiftError(f"{path}: the name {key!r} needs 1 to {NAME_CHARS} printable characters.")
        elif name.casefold() in map(str.casefold, entries):
            raise PairsiftError(f"{path}: [{key}] repeats an earlier name.")
        elif len(fields := {field.strip().lower(): item for field, item in value.items()}) < len(value):
            raise PairsiftError(f"{path}: [{key}] has a key twice.")
        else:
            entries[name] = _validated(TypeAdapter(_Entry), fields, f"{path}: [{key}]")
    if not 0 < (count := sum(len(entry.references) for entry in entries.values())) <= MAX_REFERENCES:
        raise PairsiftError(f"The cast {path} has {count} reference images. It takes 1 to {MAX_REFERENCES}.")
    return Cast(tuple(_character(path, name, entry) for name, entry in entries.items()), frozenset(sources))


def save_cast(cast: Cast, path: Path) -> None:
    """Writes the cast without its thresholds, and copies its reference images beside it."""
    (path.parent / "references").mkdir(exist_ok=True)
    table: dict[str, object] = {SOURCES: sorted(cast.sources)} if cast.sources else {}
    for number, character in enumerate(cast.characters, start=1):
        copies = [f"references/{number}-{n}{file.suffix}" for n, file in enumerate(character.files, start=1)]
        for file, copy in zip(character.files, copies, strict=True):
            shutil.copyfile(file, path.parent / copy)
        table[character.name] = {"description": character.description, "references": copies}
    path.write_text(tomlkit.dumps(table), encoding="utf-8")


def _character(cast: Path, name: str, entry: _Entry) -> Character:
    files = tuple(cast.parent / reference.replace("\\", "/") for reference in entry.references)
    references = tuple(_reference(cast, file) for file in files)
    return Character(name, " ".join(entry.description.split()), references, files, entry.threshold)


def _validated(adapter: TypeAdapter[Any], value: Any, where: str) -> Any:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] == "missing")  # A typo comes first.
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise PairsiftError(f"{where} {'.'.join(map(str, problem['loc']))}: {message}") from error


def _reference(cast: Path, path: Path) -> Picture:
    if not path.is_file() or path.stat().st_size > IMAGE_BYTES:
        raise PairsiftError(f"{cast}: the reference {path} is missing, or over {IMAGE_BYTES // MIB} MiB.")
    try:
        image, facts = decode(path.read_bytes())
    except Unreadable as error:
        raise PairsiftError(f"{cast}: the reference {path} cannot be read: {error.fault.detail}") from error
    return Picture.fitted(f"reference {facts.sha256}", shrink(image, REFERENCE_SIDE))
