import os
import signal
import struct
import sys

import pytest
from PIL import Image

from pairsift.models.image import decoder_pool
from pairsift.models.image.decoder_pool import run_in_subprocess
from pairsift.schemas.errors import PairsiftError, Unreadable
from tests.models.image.test_decode import giant_png
from tests.poison import decode_with_room
from tests.support import encoded

MB = 10**6
DOT = Image.new("RGB", (8, 8))


def resized(kind, at, size, **options):
    """A small file whose header promises another size."""
    data = encoded(DOT, kind, **options)
    start = at if isinstance(at, int) else data.index(at[0]) + at[1]
    return data[:start] + size + data[start + len(size) :]


BOMBS = {
    "png": giant_png(60_000, 60_000),
    "png, just over": giant_png(11_000, 10_001),
    "jpeg": resized("JPEG", (b"\xff\xc0", 5), struct.pack(">HH", 65_000, 65_000)),
    "gif": resized("GIF", 6, struct.pack("<HH", 65_000, 65_000)),
    "bmp": resized("BMP", 18, struct.pack("<ii", 100_000, 100_000)),
    "webp": resized("WEBP", 26, struct.pack("<HH", 16_383, 16_383)),
    "ppm": b"P6 90000 90000 255 ",
}


@pytest.mark.parametrize("name", BOMBS)
def test_gigapixels_are_refused_before_memory_is_spent_on_them(name):
    with pytest.raises(Unreadable, match="image_too_large"):
        run_in_subprocess(decode_with_room, BOMBS[name], 50 * MB)


def test_fifty_megapixels_are_ordinary_and_a_machine_without_room_for_them_blames_no_image():
    decoder_pool.end_idle_decoders()  # A used decoder has room to spare in its heap.
    large = encoded(Image.new("RGB", (8660, 5774)), "JPEG")
    assert run_in_subprocess(decode_with_room, large, 400 * MB) == (8660, 5774)
    with pytest.raises(PairsiftError, match="too little memory"):
        run_in_subprocess(decode_with_room, large, 50 * MB)
    progressive = encoded(Image.new("RGB", (3000, 3000)), "JPEG", progressive=True, subsampling=0)
    with pytest.raises(PairsiftError, match="too little memory"):  # The pixels fit, and libjpeg's own buffers do not.
        run_in_subprocess(decode_with_room, progressive, 50 * MB)


def test_two_kills_blame_the_image_only_where_memory_is_to_be_had(monkeypatch):
    monkeypatch.setattr(decoder_pool, "IMAGE_PIXELS", 1000)
    with pytest.raises(Unreadable, match=r"decoder_crashed.*SIGKILL"):
        run_in_subprocess(signal.raise_signal, signal.SIGKILL)
    monkeypatch.setattr(decoder_pool, "IMAGE_PIXELS", 10**15)
    with pytest.raises(PairsiftError, match="too little memory"):
        run_in_subprocess(signal.raise_signal, signal.SIGKILL)


def test_a_decoder_that_something_else_has_killed_costs_no_image():
    os.kill(first := run_in_subprocess(os.getpid), signal.SIGKILL)
    assert run_in_subprocess(os.getpid) not in (first, os.getpid())


def test_a_decoder_that_cannot_start_is_the_machines_fault(monkeypatch):
    monkeypatch.setattr(sys, "executable", "false")
    decoder_pool.end_idle_decoders()
    with pytest.raises(PairsiftError, match="could not start"):
        run_in_subprocess(os.getpid)
