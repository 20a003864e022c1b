import contextlib
import hashlib
import io
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps, PngImagePlugin
from scipy.ndimage import laplace

from pairsift.models.image.decode import decode
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.routing.decide import worth_recaptioning
from tests.support import B32, encoded, photo

CAT = photo()
SMALL = [encoded(CAT.resize((24, 16)), kind) for kind in ("JPEG", "PNG", "GIF", "WEBP", "BMP")]


def distance(one, other):
    assert one.size == other.size
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def test_every_awkward_image_decodes(data):
    paths = [path for path in (data / "awkward-images").glob("*/*") if path.name != "LICENSE"]
    assert len(paths) > 200
    assert {decode(path.read_bytes())[0].mode for path in paths} == {"RGB"}


def test_all_exif_orientations_show_the_same_picture(data):
    images = [decode(path.read_bytes())[0] for path in sorted((data / "awkward-images").glob("exif*/Landscape*"))]
    assert len(images) >= 7
    assert all(distance(image, images[0]) < 5 for image in images)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_rotation_is_applied_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    image, facts = decode(encoded(CAT.transpose(Image.Transpose.ROTATE_90), kind, exif=exif))
    assert distance(image, CAT) < 6
    assert (facts.width, facts.height) == CAT.size


@pytest.mark.parametrize(
    ("image", "options", "grey"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}, 255),
        (Image.new("LA", (8, 8), (0, 128)), {}, 127),
        (Image.new("P", (8, 8), 0), {"transparency": 0}, 255),
        (Image.new("RGB", (8, 8), (1, 2, 3)), {"transparency": (1, 2, 3)}, 255),
        (Image.new("I;16", (8, 8), 300), {"transparency": 300}, 255),
    ],
)
def test_transparency_is_shown_on_white(image, options, grey):
    assert decode(encoded(image, **options))[0].getpixel((0, 0)) == (grey,) * 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_keeps_its_tones(kind):
    grey = CAT.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert distance(decode(encoded(deep, kind))[0], grey.convert("RGB")) == 0


def test_cmyk_and_palette_keep_their_colours():
    assert distance(decode(encoded(CAT.convert("CMYK"), "JPEG"))[0], CAT) < 5
    assert distance(decode(encoded(CAT.quantize()))[0], CAT) < 5


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_shows_its_first_frame(kind):
    image, facts = decode(encoded(CAT, kind, save_all=True, append_images=[ImageOps.invert(CAT)]))
    assert distance(image, CAT) < 6
    assert facts.format == kind.lower()


def giant_png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    return SMALL[1][:12] + header + struct.pack(">I", zlib.crc32(header)) + SMALL[1][33:]


@pytest.mark.parametrize(
    ("value", "reason", "words"),
    [
        (encoded(CAT, "JPEG")[:5000], "broken_image", "truncated"),
        (encoded(CAT, "JPEG")[:10], "broken_image", ""),
        (b"<!DOCTYPE html><html>404</html>", "not_an_image", "HTML"),
        (b'<?xml version="1.0"?><svg/>', "not_an_image", "SVG"),
        (encoded(CAT, "EPS"), "not_an_image", "none of"),
        (giant_png(60_000, 60_000), "image_too_large", "pixels"),
        (giant_png(70_000_000, 1), "image_too_large", "a side"),
    ],
    ids=["cut", "cut in the header", "html", "svg", "eps", "gigapixels", "one endless row"],
)
def test_a_bad_image_names_its_cause(value, reason, words):
    with pytest.raises(Unreadable, match=f"{reason}: .*{words}"):
        decode(value)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restart_marker_rows", [0, 1])
def test_a_jpeg_may_lack_its_end_marker_and_no_more(progressive, restart_marker_rows):
    whole = encoded(CAT.resize((96, 64)), "JPEG", progressive=progressive, restart_marker_rows=restart_marker_rows)
    for lacking in (1, 2):
        assert distance(decode(whole[:-lacking])[0], decode(whole)[0]) == 0
    markers = [place for marker in re.finditer(rb"\xff[\xc4\xd0-\xd7\xda]", whole) for place in marker.span()]
    for cut in [*markers, *range(len(whole) - 8, 600, -29)]:
        with pytest.raises(Unreadable, match="broken_image"):
            decode(whole[:cut])


@pytest.mark.parametrize("kind", [b"iCCP", b"zTXt", b"iTXt"])
@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
def test_a_pngs_large_metadata_is_skipped_without_being_unpacked(kind, place):
    exif = Image.Exif()
    exif[0x0112] = 6
    plain = encoded(CAT.resize((24, 16)), exif=exif)
    head = b"XML:com.adobe.xmp\0\1\0\0\0" if kind == b"iTXt" else b"name\0\0"
    chunk = io.BytesIO()
    PngImagePlugin.putchunk(chunk, kind, head + zlib.compress(bytes(32 << 20), 1))
    tracemalloc.start()
    try:
        image, facts = decode(data := plain[:place] + chunk.getvalue() + plain[place:])
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert distance(image, decode(plain)[0]) == 0
    assert (facts.width, facts.sha256) == (16, hashlib.sha256(data).hexdigest())


@given(st.sampled_from(SMALL), st.integers(0, 300), st.binary(min_size=1, max_size=2))
def test_a_damaged_image_is_a_picture_or_unreadable(image, at, noise):
    with contextlib.suppress(Unreadable):
        assert decode(image[:at] + noise + image[at + len(noise) :])[0].mode == "RGB"


def test_blur_and_blankness_are_seen():
    def facts(image):
        return decode(encoded(image, "JPEG"))[1]

    assert worth_recaptioning(facts(ImageOps.pad(CAT, (256, 256), color="white")), B32.policy)
    assert not worth_recaptioning(facts(CAT.filter(ImageFilter.GaussianBlur(6))), B32.policy)
    assert facts(Image.new("RGB", (300, 200), "teal")).blankness == 1
    logo = Image.new("RGB", (600, 600), "white")
    logo.paste("red", (280, 280, 330, 330))
    assert facts(logo).blankness < B32.policy.image.max_blankness


@given(st.integers(1, 70), st.integers(1, 70), st.tuples(*[st.sampled_from([0, 5, 128, 250, 255])] * 3), st.integers(0))
def test_sharpness_and_blankness_are_what_their_definitions_give(width, height, colour, seed):
    rng = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), colour)
    for _ in range(width * height // 10):
        pixels[rng.integers(height), rng.integers(width)] += rng.integers(-14, 15, 3)
    image = Image.fromarray((pixels := pixels.clip(0, 255)).astype(np.uint8))
    facts, inner = decode(encoded(image, "PNG"))[1], laplace(np.asarray(image.convert("L"), float))[1:-1, 1:-1]
    assert facts.sharpness == pytest.approx(inner.var() if inner.size else 0, rel=1e-4, abs=1e-4)
    assert facts.blankness == pytest.approx((abs(pixels - colour) <= 8).all(axis=2).mean())


def test_sound_small_photos_are_worth_a_new_caption(data):
    paths = sorted((data / "flickr8k/images").iterdir())[:500]
    assert np.mean([worth_recaptioning(decode(path.read_bytes())[1], B32.policy) for path in paths]) >= 0.99
