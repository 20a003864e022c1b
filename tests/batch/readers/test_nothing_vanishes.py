"""Everything in an input is a pair, a dead record or a named warning."""

import json
import logging
import re
import tempfile
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.batch.test_inputs import read, save, tar_bytes

IMAGES = ["jpg", "png", "JPE", "img", "image", "input.jpg", "left.jpg", "seg.png", "2.jpg", ""]
TEXTS = ["txt", "caption", "en.txt", "outputs.txt", "jpg.txt", "2.txt", "3.txt"]
SIDECARS = ["json", "info.json", "2.json"]
NAMES = st.tuples(st.sampled_from(["a", "b", "sub/a"]), st.sampled_from([*IMAGES, *TEXTS, *SIDECARS, "cls", "npy"]))
ANCHOR = [("z.jpg", b"Z"), ("z.txt", b"a sound pair, so that the input is not refused")]


def mark(number):
    return f"[mark {number}]"


def member(number, key, suffix):
    """A file that can be recognised wherever it ends up."""
    content = mark(number).encode()
    if suffix in IMAGES:
        content = b"\xff\xd8\xff" + content
    elif suffix in SIDECARS:
        content = json.dumps({"captions" if number % 2 else "note": [mark(number)]}).encode()
    return f"{key}.{suffix}".rstrip("."), content


def outcome(path):
    """All that the pairs hold, and the warnings."""
    handler, logger = BufferingHandler(1000), logging.getLogger("pairsift")
    logger.addHandler(handler)
    try:
        pairs = read(path)
    finally:
        logger.removeHandler(handler)
    return repr(pairs), " ".join(record.getMessage() for record in handler.buffer)


def assert_accounted_for(members, path):
    """A warning names the first file of each suffix, and counts the others."""
    pairs, warnings = outcome(path)
    left = [name for number, (name, _) in enumerate(members) if mark(number) not in pairs]
    for suffix in {Path(name).suffix.lower() for name in left}:
        names = [name for name in left if Path(name).suffix.lower() == suffix]
        named = "|".join(map(re.escape, names))
        found = re.search(rf"[ /](?:{named})(?: in \S+tar)?(?: and (\d+) more like it)?[,.] ", warnings)
        assert found and 1 + int(found[1] or 0) == len(names), (names, warnings)


@settings(max_examples=300)
@given(st.lists(NAMES, max_size=8))
def test_every_member_of_a_tar(names):
    members = [member(number, *name) for number, name in enumerate(names)]
    with tempfile.TemporaryDirectory() as folder:
        assert_accounted_for(members, save(Path(folder, "s.tar"), tar_bytes(members + ANCHOR)))


@settings(max_examples=300)
@given(st.lists(NAMES, max_size=8, unique=True), st.booleans())
def test_every_file_of_a_folder(names, has_table):
    members = [member(number, *name) for number, name in enumerate(names)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sub").mkdir()
        for name, content in members + ANCHOR + [("p.csv", "image,text\na.jpg,x\nz.jpg,y")] * has_table:
            save(Path(folder, name), content)
        assert_accounted_for(members, Path(folder))


IMAGE_COLUMNS = st.sampled_from(["image", "images", "file_name"])
TEXT_COLUMNS = st.sets(st.sampled_from(["text", "captions", "description"]))
SHAPES = st.sampled_from([None, "one", 0, 1, 2, 3])


@pytest.mark.parametrize("name", ["p.jsonl", "p.json"])
@given(st.lists(st.tuples(IMAGE_COLUMNS, SHAPES, TEXT_COLUMNS, st.tuples(SHAPES, SHAPES, SHAPES)), max_size=4))
def test_every_image_and_caption_of_a_table(name, shapes):
    marks = []

    def value(shape):
        if isinstance(shape, int):
            return [value("one") for _ in range(shape)]
        marks.extend([mark(len(marks))] if shape else [])
        return shape and marks[-1]

    rows = [
        {image: value(shape)} | {text: value(own) for text, own in zip(sorted(texts), text_shapes, strict=False)}
        for image, shape, texts, text_shapes in shapes
    ] + [{"image": "z.jpg", "text": "z"}]
    with tempfile.TemporaryDirectory() as folder:
        for file in ["z.jpg", *marks[::2]]:
            save(Path(folder, file), "image")
        content = json.dumps(rows) if name == "p.json" else "\n".join(map(json.dumps, rows))
        pairs, _ = outcome(save(Path(folder, name), content))
    assert [found for found in marks if found not in pairs] == []


@given(st.lists(st.tuples(st.sampled_from(IMAGES[:7]), st.sampled_from(TEXTS[:5])), min_size=1, max_size=5))
def test_a_shard_has_the_samples_that_webdataset_finds(suffixes):
    from webdataset.tariterators import group_by_keys

    members = [member(2 * n + i, f"s{n}", suffix) for n, both in enumerate(suffixes) for i, suffix in enumerate(both)]
    samples = group_by_keys({"fname": name, "data": content, "__url__": ""} for name, content in members)
    expected = {tuple(value for field, value in sample.items() if not field.startswith("__")) for sample in samples}
    with tempfile.TemporaryDirectory() as folder:
        pairs = read(save(Path(folder, "s.tar"), tar_bytes(members)))
    assert sorted((pair.image, pair.text.encode()) for pair in pairs) == sorted(expected)
