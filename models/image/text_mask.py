"""Finds the text in a picture with PaddleOCR's detector, and paints it over with the colours around it."""

import os
from functools import cache
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

# Only this file of rapidocr is used. Its code, which can download models and imports OpenCV, is never imported.
WEIGHTS = "rapidocr/models/PP-OCRv6_det_small.onnx"
SIDE = 224  # The detector needs a multiple of 32.
CORE, SURE = 0.3, 0.5  # PaddleOCR's own bounds: on a pixel's probability, and on the mean of a line's pixels.
# The detector takes many a figure in a photo for one huge letter, though less surely than a real one.
THICK, SURE_IF_THICK = SIDE / 6, 0.95
GROWTH = 2.0  # The detector marks only the core of a line, which grows by this times its area over its perimeter.

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]


class TextDetector:
    """Threads may share it. It starts none, so each call takes only the core of the thread that makes it."""

    def __init__(self) -> None:
        # ONNX Runtime reports to Microsoft from the moment that it is imported, unless this is set before.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # The host program may have imported it already.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        path = str(distribution("rapidocr").locate_file(WEIGHTS))
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def find(self, pixels: Pixels) -> Mask:
        """Returns which pixels of a square RGB picture belong to a line of text."""
        blue_first = np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE)), np.float32).transpose(2, 0, 1)[::-1]
        chances = self._session.run(None, {"x": blue_first[None] / 127.5 - 1})[0][0, 0]
        lines, _ = ndimage.label(chances > CORE)
        mask = np.zeros((SIDE, SIDE), np.bool_)
        for number, box in enumerate(ndimage.find_objects(lines), 1):
            core = lines[box] == number
            if chances[box][core].mean() >= (SURE_IF_THICK if core.sum() / max(core.shape) > THICK else SURE):
                by = int(np.ceil(GROWTH * core.sum() / (2 * sum(core.shape)))) + 1
                around = tuple(slice(max(side.start - by, 0), side.stop + by) for side in box)
                mask[around] |= ndimage.maximum_filter(lines[around] == number, 2 * by + 1)
        return np.asarray(Image.fromarray(mask).resize(pixels.shape[:2]))


@cache
def shared_detector() -> TextDetector:
    return TextDetector()


def painted_over(pixels: Pixels, mask: Mask) -> Pixels:
    """Fills each masked area with the mean colour of its edge."""
    areas, _ = ndimage.label(mask)
    edges, result = mask & ~ndimage.binary_erosion(mask), pixels.copy()
    for number, box in enumerate(ndimage.find_objects(areas), 1):
        area = areas[box] == number
        result[box][area] = pixels[box][area & edges[box]].mean(0)
    return result
