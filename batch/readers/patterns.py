"""Expands the brace patterns with which WebDataset's users name their shards: `train-{0000..0999}.tar`."""

import itertools
import math
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from pairsift.schemas.errors import PairsiftError

MAX_NAMES = 1_000_000

_GROUP = re.compile(r"\{([^{}]*)\}")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)(?:\.\.-?\d+)?")


def expand(path: Path) -> list[Path]:
    """Returns the files and folders that an INPUT names. A path that exists, braces and all, is not expanded."""
    root = next(filter(os.path.exists, (path, *path.parents)), Path())  # Path.exists raises for too long a name.
    pattern = str(path.relative_to(root))
    if {"{", "}"} & set(_GROUP.sub("", pattern)):
        raise PairsiftError(f"There is no file or folder {path}. A pattern's braces must close, and cannot be nested.")
    # braceexpand builds each range whole before it gives the first name.
    if math.prod(map(_size, _GROUP.findall(pattern))) > MAX_NAMES:
        raise PairsiftError(f"The pattern {path} spans more than {MAX_NAMES:,} names. Pass their folder instead.")
    paths = [root / name for name in braceexpand(pattern, escape=False)]
    if missing := next(itertools.filterfalse(os.path.exists, paths), None):
        origin = "" if missing == path else f", which {path} names"
        raise PairsiftError(f"There is no file or folder {missing}{origin}.")
    return paths


def _size(group: str) -> int:
    if numbers := _RANGE.fullmatch(group):
        return abs(int(numbers[2]) - int(numbers[1])) + 1
    return sum(1 for _ in braceexpand(f"{{{group}}}", escape=False))
