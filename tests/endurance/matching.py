"""A feed with copies, and a cheap scorer whose texts match their pictures, as calibration needs them to.

`python -m tests.endurance.matching ARGUMENTS` is the pairsift command, with `--model cheap` meaning this scorer.
"""

import random
import re
import zlib

import numpy as np
import tomlkit
from PIL import Image

from benchmarks import cheap
from pairsift.schemas.policy.file import parse_policy
from tests.copies import jpeg
from tests.synthetic import unit

GRID = 16
SIDES = (40, 48, 56, 64)
MIN_SIDES = (32, 41, 49)  # A policy with a higher one drops some of the files.
MISMATCHED = 0.03


def _levels(seed):
    return np.frombuffer(random.Random(seed).randbytes(GRID**2), np.uint8).reshape(GRID, GRID)


def _directions(grids):
    rows = np.array(grids, np.float32).reshape(-1, GRID**2)
    return unit(rows - rows.mean(1, keepdims=True))


class MatchingScorer(cheap.CheapScorer):
    """A picture's embedding is its pixels. A text's lies near that of the picture whose number it ends with."""

    def embed_images(self, pixels):
        return _directions([image[..., 0] for image in pixels])

    def embed_texts(self, texts):
        named = _directions([_levels(int(found[0]) if (found := re.search(r"\d+$", text)) else -1) for text in texts])
        return unit(0.35 * named + _directions([_levels(zlib.crc32(text.encode())) for text in texts]))


def pair(number):
    """Returns a picture's number, a file of it, and a text. One in five shows a recent picture again, or an old one."""
    picture = {3: number - 3, 6: number // 20 * 10}.get(number % 10, number)
    rng = random.Random(f"pair {number}")
    file = jpeg(Image.fromarray(_levels(picture)).resize((rng.choice(SIDES),) * 2, Image.Resampling.BICUBIC), 60)
    return picture, file, f"{cheap.caption(number)} at {picture + (rng.random() < MISMATCHED)}"


def first_policy():
    toml = f'fingerprint = "{cheap.NAME}"\n[default]\nlow = 0.15\nhigh = 1.0\n[recaption]\nmin_side = 32\n[dedup]\n'
    return parse_policy(toml, "policy.toml")


def edited(file, **tables):
    """The same policy and banks, with these tables in place of its own."""
    return parse_policy(tomlkit.dumps(tomlkit.parse(file.toml).unwrap() | tables), file.name).with_assets(file.assets)


if __name__ == "__main__":
    cheap.main(MatchingScorer)
