"""Images that harm their decoder. Children import this module, so it must stay light."""

import ctypes
import io
import resource
import time
from dataclasses import astuple

from PIL import Image

from pairsift.models.image.decode import decode
from pairsift.models.image.preprocess import Preprocess

CRASHES, SLEEPS = b"crashes", b"sleeps"


def many_scans():
    """A real hang: a progressive JPEG of under 3 MB, whose last scan goes over all its pixels 30,000 times."""
    Image.new("L", (8000, 8000)).save(out := io.BytesIO(), "JPEG", progressive=True)
    data = out.getvalue()[:-2]
    return data + data[data.rindex(b"\xff\xda") :] * 30_000 + b"\xff\xd9"


class Fragile(Preprocess):
    """No file is known to crash today's Pillow, or to put it to sleep."""

    @classmethod
    def like(cls, other):
        return cls(*astuple(other))

    def file(self, data):
        if data.endswith(CRASHES):
            ctypes.string_at(0)
        if data.endswith(SLEEPS):
            time.sleep(3600)
        return super().file(data)


def decode_with_room(data, room):
    """The size of the picture, with only so many more bytes of address space."""
    with open("/proc/self/statm") as file:  # noqa: PTH123
        used = int(file.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + room, before[1]))
    try:
        return decode(data)[0].size
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
