"""A tiny grey version of a picture, and the test of whether two of them show the same thing.

Embeddings alone take banners that differ in one word for copies. The pixels tell them apart.
"""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE, QUALITY = 64, 80  # About 1 kB.
CELL = 4  # Two thumbnails are compared in squares of this many pixels a side.
CELL_DIFFERS = 16  # A cell differs if its grey levels are this far apart, as a root mean square.
EDGE_SLACK = 0.35  # Resampling moves edges a little, so a cell may differ by this share of its edges' strength too.
BORDER = 4  # In cells. A logo stands this close to an edge, and a banner's words do not.
MAX_LOGO = 0.12  # The share of a photo's cells that may differ.
FLAT_STEP, GRAPHIC = 2, 0.75  # A graphic has this share of its pixels within so many levels of their neighbours.
MIN_OVERLAP = 0.6
ALIGNMENT_STEPS = ((8, 4), (16, 4), (32, 3), (64, 2))  # The side of each level of the pyramid, and its steps.

Grey = NDArray[np.float32]


def thumbnail_of(image: Image.Image) -> bytes:
    out = io.BytesIO()
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    small.convert("L").save(out, "JPEG", quality=QUALITY)
    return out.getvalue()


def look_alike(first: bytes, second: bytes) -> bool:
    """Tells whether two thumbnails agree, apart from a light crop, their brightness, and a logo on a photo."""
    if first == second:
        return True
    a, b = map(_pixels, sorted((first, second)))  # Sorted, so that the answer is the same both ways round.
    return _agree(a, b, np.zeros(4)) or _agree(a, b, _align(a, b))


def _pixels(thumbnail: bytes) -> Grey:
    return np.asarray(Image.open(io.BytesIO(thumbnail), formats=["JPEG"]), np.float32)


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
            if inside.mean() < MIN_OVERLAP / 2:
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
    rows, columns = np.maximum(1 - np.abs(sources.clip(0, side - 1)[..., None] - pixels), 0).astype(np.float32)
    inside = np.abs(sources - middle) <= middle + 0.25
    return rows @ image @ columns.T, np.outer(*inside)


def _residual(a: Grey, b: Grey, inside: NDArray[np.bool_]) -> Grey:
    difference = a - b
    residual: Grey = (difference - difference[inside].mean()) * inside
    return residual


def _agree(a: Grey, b: Grey, warp: NDArray[np.float64]) -> bool:
    moved, inside = _warped(b, warp)
    if inside.mean() * min(1, 1 / max(abs((1 + warp[0]) * (1 + warp[2])), 1e-6)) < MIN_OVERLAP / 2:
        return False
    steps = np.hypot(*np.gradient(a))
    errors = np.sqrt(_cells(_residual(a, moved, inside) ** 2, CELL))
    differs = errors > CELL_DIFFERS + EDGE_SLACK * np.sqrt(_cells(steps**2, CELL))
    if (steps < FLAT_STEP).mean() > GRAPHIC:
        return not differs.any()
    return not differs[BORDER:-BORDER, BORDER:-BORDER].any() and bool(differs.mean() <= MAX_LOGO)


def _cells(image: Grey, size: int) -> Grey:
    count = len(image) // size
    means: Grey = image.reshape(count, size, count, size).mean((1, 3))
    return means
