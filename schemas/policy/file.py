"""Loads the shipped policies and the user's own, with errors that name the line."""

import difflib
import re
import tomllib
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MIB
from pairsift.schemas.policy import shorthand
from pairsift.schemas.policy.assets import join_assets, split_assets
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import Section
from pairsift.schemas.words import language_code

SHIPPED_DIR = Path(__file__).parents[1] / "policies"
SHIPPED = sorted(path.stem for path in SHIPPED_DIR.glob("*.toml"))
CLASSIC = "classic"  # Every other shipped policy is the default of the model that it is named for.
MAX_SETTINGS_BYTES, MAX_FILE_BYTES = MIB // 2, 512 * MIB  # The first leaves the assets out.
MAX_DEPTH = 5  # languages.zh.domains.medical.low
SEARCHED_CHARS = 2 * MIB  # How much is parsed to find a key's line, before the message does without it.

# tomllib's time and memory grow with the square of a key's parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


@dataclass(frozen=True, slots=True)
class PolicyFile:
    """A policy with the name and the TOML text that it was read from.

    `toml` is the text without the assets. `assets` has those that are at hand, by digest, which may not be all.
    """

    name: str
    toml: str
    policy: Policy
    assets: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        """The whole file, with its assets at the end."""
        return join_assets(self.toml, self.assets)

    @property
    def missing_assets(self) -> set[str]:
        return self.policy.asset_digests - self.assets.keys()

    def with_assets(self, assets: Mapping[str, bytes]) -> "PolicyFile":
        """Returns a copy that also has those of these assets that the policy names."""
        return replace(self, assets={**self.assets, **{d: assets[d] for d in self.missing_assets if d in assets}})

    def require_assets(self) -> None:
        if missing := self.missing_assets:
            raise PairsiftError(
                f"The policy {self.name} names the asset {min(missing)}, such as a bank, but does not hold it. Get the "
                "whole policy from a pipeline that has it, with `pairsift policy show > policy.toml`."
            )

    def require(self, fingerprint: str, model: str) -> None:
        """Refuses a model other than the one that the policy's bands were made for."""
        if fingerprint != self.policy.fingerprint:
            remedy = f"pass --model {self.policy.model}, or " if self.policy.model else ""
            raise PairsiftError(
                f"The policy {self.name} is for the fingerprint {self.policy.fingerprint}, but {model} has "
                f"{fingerprint}. Scores of different models do not compare: {remedy}use a policy for {model}."
            )

    def require_readable(self, caption_lang: str) -> None:
        if caption_lang in self.policy.unreadable:
            raise PairsiftError(
                f"The policy {self.name} says that its model cannot read {caption_lang}, so every caption in it would "
                "be dropped. Choose another --caption-lang or --model."
            )


def load_policy(name: str) -> PolicyFile:
    """Loads a shipped policy by its name, or a file by its path."""
    path = SHIPPED_DIR / f"{name}.toml" if name in SHIPPED else Path(name)
    if not path.is_file():
        raise PairsiftError(f"The policy {name} is neither a file nor one of {', '.join(SHIPPED)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PairsiftError(f"The policy {name} is over the limit of {MAX_FILE_BYTES // MIB} MiB.")
    try:
        return parse_policy(path.read_text(encoding="utf-8-sig"), name)
    except UnicodeDecodeError as error:
        raise PairsiftError(f"The policy {name} is not UTF-8, which TOML requires. Save it as UTF-8.") from error


@cache
def shipped_for(fingerprint: str) -> PolicyFile | None:
    defaults = (load_policy(name) for name in SHIPPED if name != CLASSIC)
    return next((file for file in defaults if file.policy.fingerprint == fingerprint), None)


def default_policy(fingerprint: str, model: str) -> PolicyFile:
    if shipped := shipped_for(fingerprint):
        return shipped
    raise PairsiftError(
        f"No policy is shipped for {model}, and another model's bands would not hold for it. To make one, run "
        "`pairsift calibrate INPUT --out policy.toml` with this --model, and then pass --policy policy.toml."
    )


def parse_policy(text: str, name: str) -> PolicyFile:
    toml, assets = split_assets(text, name)
    if len(toml.encode(errors="replace")) > MAX_SETTINGS_BYTES:
        raise PairsiftError(f"The policy {name} is over the limit of 512 KiB, not counting its assets.")
    if key := _LONG_KEY.search(toml):
        line = toml.count("\n", 0, key.start()) + 1
        raise PairsiftError(f"{name}, line {line}: a key is nested too deeply.")
    try:
        table = tomllib.loads(toml)
    except RecursionError as error:
        raise PairsiftError(f"The policy {name} is nested too deeply.") from error
    except ValueError as error:  # Also for a number of thousands of digits.
        raise PairsiftError(f"The policy {name} is not valid TOML: {error}") from error
    try:
        policy = Policy.model_validate(_fold_keys(table))
    except _RepeatedKey as error:
        where = _location(name, toml, error.path, exact=True)
        raise PairsiftError(f"{where}: {'.'.join(error.path)} repeats an earlier key.") from error
    except ValidationError as error:
        # A mistyped key also makes its namesake missing; the typo is the cause, so it comes first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] == "missing")
        raise PairsiftError("\n".join(_describe(problem, toml, name) for problem in problems[:5])) from error
    return PolicyFile(name, toml, policy).with_assets(assets)


class _SearchTooLong(Exception):
    pass


class _RepeatedKey(Exception):
    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path


def _fold_keys(table: dict[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Lower-cases the keys. Two that mean the same (`zh`, `zh-TW`) would overwrite each other, so they are refused."""
    folded, seen = {}, set()
    for key, value in table.items():
        meaning = key.strip().casefold()
        if [part.lower() for part in path] in (["languages"], ["banks"]):
            meaning = language_code(key) or meaning
        if meaning in seen:
            raise _RepeatedKey((*path, key))
        seen.add(meaning)
        is_keywords = meaning == "options" and len(path) == 2 and path[0].lower() == "signals"  # Case counts in Python.
        nested = isinstance(value, dict) and len(path) < MAX_DEPTH and not is_keywords
        folded[key.lower()] = _fold_keys(value, (*path, key)) if nested else value
    return folded


def _describe(problem: ErrorDetails, toml: str, name: str) -> str:
    path = [part for part in problem["loc"] if isinstance(part, str)]
    if problem["type"] == "value_error" and path[-1:] == ["[key]"]:  # pydantic's mark for a fault in the key itself.
        path.pop()
    message = problem["msg"].removeprefix("Value error, ")
    where = path
    if problem["type"] == "missing":
        message, where = "is missing", path[:-1]
    elif problem["type"] == "extra_forbidden":
        guess = difflib.get_close_matches(path[-1], _keys(Section) | shorthand.KEYS, n=1)
        if guess == path[-1:]:
            message = "does not belong in this table"
        else:
            message = "unknown key" + (f" (did you mean {guess[0]}?)" if guess else "")
    elif message.startswith("low ("):
        where = [*path, "low"]
    return f"{_location(name, toml, where)}: {'.'.join(path)}: {message}" if path else f"{name}: {message}"


def _keys(section: type[Section]) -> set[str]:
    return set(section.model_fields).union(*map(_keys, section.__subclasses__()))


def _location(name: str, toml: str, path: Sequence[str], exact: bool = False) -> str:
    try:
        return f"{name}, line {_line_of(toml, path, exact)}"
    except (_SearchTooLong, RecursionError):
        return name


def _line_of(toml: str, path: Sequence[str], exact: bool) -> int:
    """Finds the line that defines a key. tomllib keeps no positions, so this bisects over the file's statements."""
    lines = toml.split("\n")
    parsed = 0

    def defined_by(count: int) -> bool:
        nonlocal parsed
        while True:  # Inside a value that spans lines, go on to its end.
            start = "\n".join(lines[:count]) + "\n"
            if (parsed := parsed + len(start)) > SEARCHED_CHARS:
                raise _SearchTooLong
            try:
                table = tomllib.loads(start)
                break
            except tomllib.TOMLDecodeError:
                count += 1
                while count < len(lines) and not any(mark in lines[count - 1] for mark in ("]", "}", '"""', "'''")):
                    count += 1
        for part in path:
            keys = table if isinstance(table, dict) else ()
            found = [key for key in keys if (key if exact else key.lower()) == part]
            if not found:
                return False
            table = table[found[0]]
        return True

    return bisect_left(range(1, len(lines)), True, key=defined_by) + 1
