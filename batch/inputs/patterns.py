"""Brace patterns, as WebDataset's users name their shards: `train-{0000..0999}.tar`."""

import math
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from schemas.errors import PairsiftError

MAX_NAMES = 1_000_000

_GROUP = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)(?:\.\.-?\d+)?")


def expand(path: Path) -> list[Path]:
    """The files and folders that an INPUT names. What exists under its very name, braces and all, is no pattern."""
    root = next((part for part in (path, *path.parents) if os.path.exists(part)), Path())  # noqa: PTH110
    pattern = str(path.relative_to(root))
    if "{" in _GROUP.sub("", pattern) and _GROUP.search(pattern):
        raise PairsiftError(f"There is no file or folder {path}, and the braces of a pattern cannot be nested.")
    # braceexpand builds each range whole before it gives the first name.
    if math.prod(map(_size, _GROUP.findall(pattern))) > MAX_NAMES:
        raise PairsiftError(f"The pattern {path} spans more than {MAX_NAMES:,} names. Pass their folder instead.")
    paths = []
    for name in braceexpand(pattern, escape=False) if _is_balanced(pattern) else [pattern]:
        paths.append(root / name)
        if not os.path.exists(paths[-1]):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
            origin = "" if name == pattern else f", which {path} names"
            raise PairsiftError(f"There is no file or folder {paths[-1]}{origin}.")
    return paths


def _is_balanced(pattern: str) -> bool:
    return not {"{", "}"} & set(_GROUP.sub("", pattern))


def _size(group: str) -> int:
    if numbers := _RANGE.fullmatch(group):
        return abs(int(numbers[2]) - int(numbers[1])) + 1
    return sum(1 for _ in braceexpand(f"{{{group}}}", escape=False))
