"""An asset that is made from a signal's settings records them, so that it is never used after they were edited."""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray

from pairsift.models.signals.vectors import Arrays
from pairsift.schemas.errors import PairsiftError

SETTINGS, MODEL = "made_from", "made_for"  # The names of the two stamps among an asset's arrays.


def stamp(*parts: object) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(json.dumps(parts).encode()).digest()[:16], np.uint8)


def has_stamp(arrays: Arrays, name: str, *parts: object) -> bool:
    return name in arrays and np.array_equal(arrays[name], stamp(*parts))


def current(arrays: Arrays | None, *settings: object) -> Arrays:
    if arrays is None or not has_stamp(arrays, SETTINGS, *settings):
        raise PairsiftError("Its asset was not made from these settings. `pairsift policy apply` makes it anew.")
    return arrays
