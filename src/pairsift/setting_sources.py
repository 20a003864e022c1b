"""Finds a setting's value: in its flag, then its PAIRSIFT_ variable, then the TOML file, then its default."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Self, get_origin

from pydantic import PrivateAttr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from pairsift.schemas.errors import PairsiftError

PREFIX = "PAIRSIFT_"
# Kubernetes sets PAIRSIFT_PORT=tcp://10.0.0.1:80 for a Service named pairsift, and likewise for pairsift-metrics.
_SERVICE_LINK = re.compile(r"\w+_PORT=(tcp|udp|sctp)://")


class Source(IntEnum):
    """Says where a value came from. A greater source is more explicit, and wins."""

    DEFAULT = 0
    FILE = 1
    VARIABLE = 2
    FLAG = 3


class SettingError(PairsiftError):
    """Reports a value that is not valid. `where` names the flag, variable or file that set it."""

    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"Invalid value for {where}: {problem}")
        self.where, self.problem = where, problem


def key_of(name: str) -> str:
    return name.replace("_", "-")


def flag_of(name: str) -> str:
    return f"--{key_of(name)}"


def variable_of(name: str) -> str:
    return f"{PREFIX}{name.upper()}"


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """Holds the values of a TOML file, each as the text that its flag would take."""

    path: Path | None = None
    values: Mapping[str, str | list[str]] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, path: Path, groups: Collection[type["Settings"]]) -> Self:
        """One file serves every command, so a key may belong to any of `groups`."""
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SettingError(str(path), f"it cannot be read: {error}") from None
        repeats = {name: group.repeats(name) for group in groups for name in group.model_fields}
        values: dict[str, str | list[str]] = {}
        for key, value in table.items():
            if (name := key.lower().replace("-", "_")) not in repeats:
                known = ", ".join(sorted(map(key_of, repeats)))
                raise SettingError(str(path), f"it has the unknown setting {key}. Known: {known}.")
            items = value if repeats[name] and isinstance(value, list) else [value]
            if any(isinstance(item, dict | list) for item in items):
                raise SettingError(f"{key} in {path}", "write it as for its flag, with no table or further list.")
            values[name] = list(map(str, items)) if repeats[name] else str(value)
        return cls(path, values)


class Settings(BaseSettings):
    """A frozen group of settings, which remembers the source of each."""

    model_config = SettingsConfigDict(
        frozen=True,
        env_prefix=PREFIX,
        enable_decoding=False,  # A list in a variable is separated by spaces, and is not JSON.
        hide_input_in_errors=True,
        defer_build=True,  # A command uses few of the groups, and --help none.
    )

    _sources: dict[str, Source] = PrivateAttr(default_factory=dict)
    _file: Path | None = PrivateAttr(None)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """pydantic-settings would merge the sources and forget which one won, so `load` merges them instead."""
        return (init_settings,)

    @classmethod
    def load(cls, names: Collection[str], flags: Mapping[str, Any], file: ConfigFile) -> Self:
        """Reads the settings in `names`, and leaves the rest at their defaults. `flags` holds only typed flags."""
        layers = {Source.FILE: file.values, Source.VARIABLE: cls._variables(), Source.FLAG: flags}
        sources = {name: source for source, layer in layers.items() for name in layer if name in names}
        try:
            settings = cls(**{name: layers[source][name] for name, source in sources.items()})
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "missing":
                problem = f"it is required. Pass it, or set {variable_of(name)}."
            else:
                problem = first["msg"].removeprefix("Value error, ")
            raise SettingError(_where(name, sources.get(name, Source.DEFAULT), file.path), problem) from None
        settings._sources, settings._file = sources, file.path
        return settings

    @classmethod
    def repeats(cls, name: str) -> bool:
        """Says whether the setting is a list, whose flag can be given several times."""
        return get_origin(cls.model_fields[name].annotation) is tuple

    @classmethod
    def _variables(cls) -> dict[str, Any]:
        source = EnvSettingsSource(cls)
        source.env_vars = {
            name.lower(): value
            for name, value in os.environ.items()
            if name.isupper() and value and not _SERVICE_LINK.match(f"{name}={value}")
        }
        return {name: value.split() if cls.repeats(name) else value for name, value in source().items()}

    def source(self, name: str) -> Source:
        """A value that was passed to the constructor is as explicit as a flag."""
        return self._sources.get(name, Source.FLAG if name in self.model_fields_set else Source.DEFAULT)

    def is_given(self, name: str) -> bool:
        """Says whether the user gave the setting a value, even one that equals its default."""
        return self.source(name) is not Source.DEFAULT

    def where(self, name: str) -> str:
        """Names the flag, variable or key in the file that gave the setting its value, for an error message."""
        return _where(name, self.source(name), self._file)

    def one_of(self, *names: str) -> str | None:
        """Takes settings that exclude each other, and returns the one that the most explicit source has set."""
        used = [name for name in names if getattr(self, name)]
        winners = [name for name in used if self.source(name) is max(map(self.source, used))]
        if len(winners) > 1:
            raise SettingError(" and ".join(map(self.where, winners)), "they contradict each other. Give only one.")
        return winners[0] if winners else None

    @contextmanager
    def naming_source(self, name: str) -> Iterator[None]:
        """Adds the setting's source to an error in the block, unless the command line shows that source."""
        try:
            yield
        except PairsiftError as error:
            if self.source(name) in (Source.FILE, Source.VARIABLE):
                raise PairsiftError(f"{error} (Set by {self.where(name)}.)") from error
            raise


def _where(name: str, source: Source, file: Path | None) -> str:
    if source is Source.FILE:
        return f"{key_of(name)} in {file}"
    return variable_of(name) if source is Source.VARIABLE else f"'{flag_of(name)}'"
