"""Applies pairsift's limits to Pillow while an image is being read, and restores the host program's afterwards."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from PIL import Image, ImageFile

from pairsift.schemas.limits import IMAGE_PIXELS

_lock, _restore, _readers = threading.Lock(), ExitStack(), 0


@contextmanager
def pillow_settings() -> Iterator[None]:
    """Pillow has only process-wide settings, so the first thread to enter sets them and the last to leave undoes that.

    Checking an image's size after `Image.open` would come too late: that call already unpacks an icon's nested image
    and allocates a GIF's or a WebP's canvas.
    """
    global _readers
    with _lock:
        if not _readers:
            _apply()
        _readers += 1
    try:
        yield
    finally:
        with _lock:
            _readers -= 1
            if not _readers:
                _restore.close()


def _apply() -> None:
    _restore.callback(setattr, Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    _restore.callback(setattr, ImageFile, "LOAD_TRUNCATED_IMAGES", ImageFile.LOAD_TRUNCATED_IMAGES)
    Image.MAX_IMAGE_PIXELS = IMAGE_PIXELS // 2  # Pillow warns above this figure, and raises above twice as much.
    ImageFile.LOAD_TRUNCATED_IMAGES = False  # Many training scripts turn it on, which hides lost pixels.
    _restore.enter_context(warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning))
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # These are about damaged metadata.
