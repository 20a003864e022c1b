import io
import itertools
import random

import pytest
from PIL import Image

from pairsift.models.dedup.match import is_same_picture
from pairsift.models.image.decode import decode
from pairsift.models.image.thumbnail import look_alike, thumbnail_of
from pairsift.schemas.records import Pair
from tests.copies import EDITS, banners, jpeg, resized
from tests.support import photo


def thumbnail(file):
    return thumbnail_of(decode(file)[0])


@pytest.mark.parametrize("background", [None, "coffee.png"])
def test_banners_that_differ_in_a_word_do_not_look_alike_but_their_copies_do(background):
    files = banners(1, background and photo(background))
    assert not any(look_alike(a, b) for a, b in itertools.combinations(map(thumbnail, files), 2))
    assert all(look_alike(thumbnail(f), thumbnail(resized(decode(f)[0], random.Random(0)))) for f in files)


def test_a_picture_in_another_colour_of_the_same_brightness_does_not_look_alike():
    brightness, blue, red = (cup := photo("coffee.png")).convert("YCbCr").split()
    assert not look_alike(thumbnail_of(cup), thumbnail_of(Image.merge("YCbCr", (brightness, red, blue)).convert("RGB")))


def test_each_edit_is_the_same_picture_as_its_original_and_as_no_other(measurer):
    rng, photos = random.Random(0), [photo(name) for name in ("chelsea.png", "coffee.png", "astronaut.png")]
    files = [(n, file) for n, one in enumerate(photos) for file in (jpeg(one), *(edit(one, rng) for edit in EDITS))]
    vectors = [made.vectors for made in measurer.stream(Pair(file, "a photo") for _, file in files)]
    for number, original in enumerate(vectors[:: len(EDITS) + 1]):
        expected = [n == number for n, _ in files]
        assert [is_same_picture(original, other) for other in vectors] == expected
        assert [is_same_picture(other, original) for other in vectors] == expected


def test_a_comment_in_the_file_stays_out_of_the_thumbnail():
    """Pillow would copy it, and refuses one that is too long for a JPEG."""
    plain, commented = io.BytesIO(), io.BytesIO()
    (image := photo().resize((40, 40))).save(plain, "GIF")
    image.save(commented, "GIF", comment=b"x" * 70_000)
    assert thumbnail(commented.getvalue()) == thumbnail(plain.getvalue())
