"""A tiny version of a picture, and the test of whether two of them show the same thing.

Embeddings alone take banners that differ in one word for copies. The pixels tell them apart.
"""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE, QUALITY = 96, 75  # About 3 kB. At 64 pixels, "20% OFF" and "30% OFF" look the same.
MIN_LIKENESS = 0.7  # Two thumbnails must correlate this well at an eighth of their size, which is quick to check.
MAX_TINT = 12  # The mean colours of their middles may be this far apart, in levels of chroma.
CELL = 2  # They are then compared in squares of this many pixels a side.
# A cell may differ by NOISE grey levels, by a share of its edges' strength, and by a multiple of the median error.
NOISE, EDGE_SLACK, MEDIAN_SLACK = 13, 0.33, 4.4
BORDER = SIDE // CELL // 4  # In cells. A logo stands this close to an edge, and a banner's words do not.
MAX_LOGO = 0.1  # The share of a photo's cells that may differ.
MAX_ERROR = 0.3  # How far the median cell may be off, as a share of the picture's contrast.
FLAT_STEP, GRAPHIC = 2, 0.7  # A graphic has this share of its pixels within so many levels of their neighbours.
MIN_OVERLAP = 0.5
ALIGNMENT_STEPS = ((12, 4), (24, 3), (48, 2), (96, 2))  # The side of each level of the pyramid, and its steps.

Grey = NDArray[np.float32]


def thumbnail_of(image: Image.Image) -> bytes:
    out = io.BytesIO()
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    small.convert("RGB").save(out, "JPEG", quality=QUALITY, comment=b"")  # Pillow would copy the file's comment.
    return out.getvalue()


def look_alike(first: bytes, second: bytes) -> bool:
    """Tells whether two thumbnails agree, apart from a light crop, their brightness, and a logo on a photo."""
    if first == second:
        return True
    (outline, tint), (other_outline, other_tint) = _outline(first), _outline(second)
    if outline @ other_outline < MIN_LIKENESS or np.abs(tint - other_tint).max() > MAX_TINT:
        return False
    a, b = map(pixels_of, sorted((first, second)))  # Sorted, so that the answer is the same both ways round.
    return _agree(a, b, np.zeros(4)) or _agree(a, b, _align(a, b))


@lru_cache(maxsize=1024)
def _outline(thumbnail: bytes) -> tuple[Grey, Grey]:
    """Returns a thumbnail's brightness at an eighth of its size, as a unit vector, and the chroma of its middle."""
    image = Image.open(io.BytesIO(thumbnail), formats=["JPEG"])
    image.draft("YCbCr", (SIDE // 8, SIDE // 8))
    planes, edge = np.asarray(image.convert("YCbCr"), np.float32), SIDE // 32
    levels = planes[..., 0].ravel() - planes[..., 0].mean()
    levels /= max(float(np.linalg.norm(levels)), 1)
    return levels, planes[edge:-edge, edge:-edge, 1:].mean((0, 1))


def pixels_of(thumbnail: bytes) -> Grey:
    return np.asarray(Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("L"), np.float32)


def is_graphic(pixels: Grey) -> bool:
    return bool((np.hypot(*np.gradient(pixels)) < FLAT_STEP).mean() > GRAPHIC)


def _align(a: Grey, b: Grey) -> NDArray[np.float64]:
    """Finds the stretch and the shift along each axis that lay `b` over `a`, by Lucas and Kanade's method."""
    warp = np.zeros(4)
    for side, steps in ALIGNMENT_STEPS:
        small_a, small_b = _cells(a, SIDE // side), _cells(b, SIDE // side)
        at = np.arange(side) - (side - 1) / 2
        dy, dx = np.gradient(small_a)
        slopes = np.stack([dy * at[:, None], dy * side, dx * at, dx * side], -1)
        for _ in range(steps):
            moved, inside = _warped(small_b, warp)
            if inside.mean() < MIN_OVERLAP:
                return warp
            error = _residual(small_a, moved, inside)[inside]
            # Large errors count for less, so that a logo does not pull the picture towards itself.
            weighted = slopes[inside].T / (1 + (error / (2 * np.abs(error).mean() + 1)) ** 2)
            warp += np.linalg.solve(weighted @ slopes[inside] + np.eye(4), weighted @ error)
    return warp


def _warped(image: Grey, warp: NDArray[np.float64]) -> tuple[Grey, NDArray[np.bool_]]:
    """Returns the picture stretched and shifted, and which of the new pixels lie inside it."""
    side = len(image)
    pixels, middle = np.arange(side), (side - 1) / 2
    sources = (pixels - middle) * (1 + warp[::2, None]) + warp[1::2, None] * side + middle
    # These are the weights of cubic interpolation. Linear ones would blur fine detail, which would then differ.
    gap = np.abs(sources.clip(0, side - 1)[..., None] - pixels).astype(np.float32).clip(0, 2)
    weights = np.where(gap < 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
    rows, columns = weights / weights.sum(-1, keepdims=True)
    inside = np.abs(sources - middle) <= middle + 0.25
    return rows @ image @ columns.T, np.outer(*inside)


def _residual(a: Grey, b: Grey, inside: NDArray[np.bool_]) -> Grey:
    difference = a - b
    residual: Grey = (difference - difference[inside].mean()) * inside
    return residual


def _agree(a: Grey, b: Grey, warp: NDArray[np.float64]) -> bool:
    moved, inside = _warped(b, warp)
    if inside.mean() < MIN_OVERLAP or inside.mean() * (1 + warp[0]) * (1 + warp[2]) < MIN_OVERLAP:
        return False
    steps = np.hypot(*np.gradient(a))
    errors = np.sqrt(_cells(_residual(a, moved, inside) ** 2, CELL))
    if (usual := np.median(errors)) > MAX_ERROR * a.std():
        return False
    differs = errors > NOISE + EDGE_SLACK * np.sqrt(_cells(steps**2, CELL)) + MEDIAN_SLACK * usual
    if is_graphic(a):
        return not differs.any()
    return not differs[BORDER:-BORDER, BORDER:-BORDER].any() and bool(differs.mean() <= MAX_LOGO)


def _cells(image: Grey, size: int) -> Grey:
    """Returns the mean of each square of `size` pixels a side."""
    rows = image.reshape(-1, size, len(image)).sum(1)
    means: Grey = rows.T.reshape(-1, size, len(rows)).sum(1).T / size**2
    return means
