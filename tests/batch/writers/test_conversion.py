import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from pairsift.batch.writers.conversion import claimed_original, convert, is_conversion_of, unconverted
from pairsift.batch.writers.options import ExportOptions
from pairsift.models.image.decode import decode
from pairsift.schemas.errors import PairsiftError
from tests.support import encoded, photo

SMALL = photo().resize((60, 40))


def exported(file, **options):
    chosen = ExportOptions(**options)
    shape = chosen.images, chosen.max_side
    return unconverted(file, decode(file)[1], *shape) or convert(file, *shape)


def turned(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return encoded(SMALL, "JPEG", exif=exif)


@pytest.mark.parametrize(
    "file", [encoded(SMALL, "JPEG"), encoded(SMALL, "JPEG", progressive=True), turned(1), turned(0)], ids=len
)
def test_a_plain_jpeg_goes_through_byte_for_byte(file):
    assert exported(file).data == exported(file, max_side=60).data == file


@pytest.mark.parametrize(
    "file",
    [
        turned(6),
        encoded(SMALL, "JPEG", xmp=b'<x tiff:Orientation="8"/>'),
        encoded(SMALL.convert("L"), "JPEG"),
        encoded(SMALL.convert("CMYK"), "JPEG"),
        encoded(SMALL, "MPO", save_all=True, append_images=[SMALL]),
        encoded(Image.new("RGBA", (9, 5))),
    ],
    ids=["exif", "xmp", "grey", "cmyk", "mpo", "transparent"],
)
def test_any_other_file_is_converted_and_names_its_original(file, tmp_path):
    scored, facts = decode(file)
    for images, kind in (("jpg", "JPEG"), ("png", "PNG")):
        (path := tmp_path / images).write_bytes(exported(file, images=images).data)
        with Image.open(path) as image:
            assert (image.format, image.mode, image.size, dict(image.getexif())) == (kind, "RGB", scored.size, {})
            assert kind == "JPEG" or image.tobytes() == scored.tobytes()
        assert claimed_original(path) == facts.sha256 and is_conversion_of(path.read_bytes(), file)
    assert exported(file, images="original").data == file


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 100))
def test_an_image_is_scaled_down_to_the_largest_side_and_never_up(width, height, side):
    file = exported(encoded(Image.new("RGB", (width, height)), "JPEG"), max_side=side)
    assert Image.open(io.BytesIO(file.data)).size == file.size and max(file.size) == min(side, max(width, height))


@given(st.integers(1, 70), st.sampled_from(["jpg", "png"]))
def test_a_scaled_file_is_known_as_a_conversion_of_its_original_alone(side, images):
    file = exported(original := encoded(SMALL), images=images, max_side=side).data
    assert is_conversion_of(file, original) and not is_conversion_of(file, encoded(SMALL.rotate(180)))


@pytest.mark.parametrize(("size", "fitted"), [((6000, 4200), (5976, 4183)), ((70_000, 2), (65_500, 1))])
def test_no_jpeg_is_larger_than_open_clip_or_libjpeg_takes(size, fitted):
    assert Image.open(io.BytesIO(exported(encoded(Image.new("1", size))).data)).size == fitted


def test_only_the_options_that_are_given_replace_earlier_ones():
    earlier = ExportOptions(images="png", max_side=512)
    assert ExportOptions(images="jpg").over(earlier) == ExportOptions(images="jpg", max_side=512)
    with pytest.raises(PairsiftError, match="--max-side 0"):
        ExportOptions(images="original").over(earlier)
