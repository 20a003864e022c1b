"""Data sets as other tools write them."""

import base64
import gzip
import io
import json
import random
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables import json_stream, parquet
from pairsift.batch.readers.tables.jsonl import stream_jsonl
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import IMAGE_BYTES
from tests.batch.test_inputs import brief, read, save, tar_bytes
from tests.support import encoded, pairsift, photo, write_jsonl

JPEG = b"\xff\xd8\xff" + bytes(range(256))
BASE64 = base64.b64encode(JPEG).decode()
AX, AY, BX, BY = (b"A", "x"), (b"A", "y"), (b"B", "x"), (b"B", "y")
QUESTION, ANSWER = {"from": "human", "value": "<image>\nDescribe it."}, {"from": "gpt", "value": "x"}
ROWS = [
    ({"image": "a.jpg", "text": None, "caption": "x"}, [AX]),
    ({"image": "a.jpg", "text": " ", "alt": "x"}, [AX]),
    ({"image": "a.jpg", "text": "", "title": "the page's"}, [(b"A", "")]),
    ({"image": "a.jpg", "text": "x", "captions": ["y"]}, [AX]),
    ({"image": "a.jpg", "text": None, "captions": ["x", "y"]}, [AX, AY]),
    ({"image": "a.jpg", "caption": ["x", "y"]}, [AX, AY]),
    ({"image": "a.jpg", "captions": []}, [(b"A", "")]),
    ({"image": "a.jpg", "captions": '["x", "y"]'}, [AX, AY]),
    ({"image": "a.jpg", "captions": "['x' 'y']"}, ["bad_row"]),
    ({"images": "['a.jpg', 'b.jpg']", "captions": str(["x", "it's \n"])}, [AX, (b"B", "it's \n")]),
    ({"image": "a.jpg", "sentences": {"raw": "x", "tokens": ["x"]}}, [AX]),
    ({"image": "a.jpg", "text": '["x", "y"]'}, [(b"A", '["x", "y"]')]),
    ({"image": "a.jpg", "sentences": [{"raw": "x"}, {"raw": "y"}]}, [AX, AY]),
    ({"image": ["a.jpg"], "text": "x"}, [AX]),
    ({"images": [{"path": "a.jpg", "bytes": None}], "text": "x"}, [AX]),
    ({"file_names": ["a.jpg", "b.jpg"], "text": "x"}, [AX, BX]),
    ({"images": ["a.jpg", "b.jpg"], "captions": ["x", "y"]}, [AX, BY]),
    ({"images": ["a.jpg", "b.jpg"], "captions": ["x", "y", "z"]}, ["bad_row"]),
    ({"images": [], "text": "x"}, ["no_image"]),
    ({"images": ["a.jpg"], "text": "<__dj__image>\nx <|__dj__eoc|>"}, [AX]),
    ({"images": ["a.jpg", "b.jpg"], "text": "<image> x <|__dj__eoc|> z <|__dj__eoc|> y <image>"}, [AX, BY]),
    ({"images": ["a.jpg", "b.jpg"], "text": "<__dj__image> x"}, ["bad_row"]),
    ({"image": "a.jpg", "text": "the <image> tag"}, [(b"A", "the <image> tag")]),
    ({"image": "a.jpg", "conversations": [QUESTION, ANSWER]}, [AX]),
    ({"image": "a.jpg", "conversations": [QUESTION, ANSWER] * 2}, ["bad_row"]),
    ({"filepath": "a.jpg", "title": "x"}, [AX]),
    ({"image": BASE64, "text": "x"}, [(JPEG, "x")]),
    ({"image": base64.encodebytes(JPEG).decode(), "text": "x"}, [(JPEG, "x")]),
    ({"image_base64": base64.urlsafe_b64encode(JPEG).decode().rstrip("="), "text": "x"}, [(JPEG, "x")]),
    ({"image": {"bytes": BASE64, "path": "gone.jpg"}, "text": "x"}, [(JPEG, "x")]),
    ({"image": f"data:image/png;base64,{BASE64}", "text": "x"}, [(JPEG, "x")]),
    ({"image": "data:image/png;base64,no*base64", "text": "x"}, ["bad_row"]),
]
LAST = {"image": "b.jpg", "text": "y"}


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "a.jpg", "A")
    return save(tmp_path / "b.jpg", "B").parent


@pytest.mark.parametrize(("row", "pairs"), ROWS)
def test_a_row_gives_the_same_pairs_in_every_format(folder, monkeypatch, row, pairs):
    lines = write_jsonl(folder / "p.jsonl", [row, LAST])
    assert brief(lines) == [*pairs, BY]
    expected = read(lines)
    assert read(save(folder / "p.jsonl.gz", gzip.compress(lines.read_bytes()))) == expected
    assert read(save(folder / "lines.json", lines.read_bytes())) == expected
    for indent in (None, 0, 2):
        assert read(save(folder / "p.json", json.dumps([row, LAST], indent=indent))) == expected
        assert read(save(folder / "p.json", json.dumps({"data": [row, LAST]}, indent=indent))) == expected
    pq.write_table(pa.Table.from_pylist([row, row]), folder / "p.parquet")
    assert brief(folder / "p.parquet", lines) == [*pairs * 3, BY]
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.read_bytes())))
    assert read(Path("-")) == list(stream_jsonl(io.StringIO(lines.read_text()), ReadOptions())) == expected


def test_text_that_is_in_no_pair_stays_in_the_metadata(folder):
    text = "<image> x <|__dj__eoc|> of no image <|__dj__eoc|>"
    rows = [{"images": ["a.jpg"], "text": text}, {"images": ["a.jpg"] * 2, "text": text}]
    assert [json.loads(pair.metadata)["text"] for pair in read(write_jsonl(folder / "p.jsonl", rows))] == [text] * 2


def test_a_named_text_column_has_no_stand_in_and_rows_without_one_are_named(folder, caplog):
    rows = [{"image": "a.jpg", "text": None, "caption": "x"}, {"image": "b.jpg", "description": "y"}]
    assert brief(write_jsonl(folder / "p.jsonl", rows), text_column="text") == [(b"A", ""), (b"B", "")]
    assert "line 2, which has 'image', 'description'" in caplog.text


def test_open_clips_table_has_tabs_in_a_csv(folder):
    assert brief(save(folder / "train.csv", "title\tfilepath\nx, y\ta.jpg\n")) == [(b"A", "x, y")]


@pytest.mark.parametrize(
    "sidecar", [{"captions": ["x", "y"]}, {"caption": ["x", "y"], "text": None}, {"captions": '["x", "y"]'}]
)
@pytest.mark.parametrize("text", [[], [("0.txt", b"\n")]])
def test_a_samples_json_may_list_its_captions(tmp_path, sidecar, text):
    members = [("0.jpg", b"A"), ("0.json", json.dumps(sidecar).encode()), *text]
    for name, content in members:
        save(tmp_path / name, content)
    assert brief(tmp_path) == brief(save(tmp_path / "s.tar", tar_bytes(members))) == [AX, AY]


def both(tmp_path, files):
    """The files in a folder, and in a tar."""
    (tmp_path / "files").mkdir()
    members = [(name, json.dumps(data).encode() if isinstance(data, dict) else data) for name, data in files.items()]
    for name, content in members:
        save(tmp_path / "files" / name, content)
    return tmp_path / "files", save(tmp_path / "s.tar", tar_bytes(members))


@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        ({"0.left.jpg": b"A", "0.right.jpg": b"B", "0.json": {"caption": "x"}}, [AX, BX]),
        ({"0.left.jpg": b"A", "0.right.jpg": b"B", "0.json": {"captions": ["x", "y"]}}, ["bad_row"] * 2),
        ({"0.input.jpg": b"A", "0.json": {"captions": ["x", "y"]}}, [AX, AY]),
        ({"gin.jpg": b"A", "gin.label.jpg": b"B", "gin.label.json": {"caption": "x"}}, [(b"A", ""), BX]),
        ({"0.jpg": b"A", "0.txt": b"x", "0.jpg~": JPEG, "0.jpg.bak": JPEG, "1.raw": JPEG}, [AX]),
        ({"0.jpg": b"A", "0.json": {"alt": "x"}, "1.json": {"captions": ["", "y"]}}, [AX, *["missing_image"] * 2]),
        (
            {"0.jpg": b"A", "0.json": {}, "1.json": {"file_name": "1.jpg", "captions": ["x", "y"]}},
            [(b"A", ""), *["missing_image"] * 2],
        ),
    ],
)
def test_an_image_gets_its_own_captions_and_no_others(tmp_path, files, pairs):
    for path in both(tmp_path, files | {"z.jpg": b"Z", "z.txt": b"z"}):
        assert [pair for pair in brief(path) if pair != (b"Z", "z")] == pairs


@pytest.mark.parametrize("sidecar", [{"caption": None, "alt": "x"}, {"filepath": "0.jpg", "title": "x"}])
def test_a_text_file_leaves_other_fields_that_repeat_it_in_the_metadata(tmp_path, sidecar):
    for path in both(tmp_path, {"0.jpg": b"A", "0.txt": b"x", "0.json": sidecar}):
        assert [json.loads(pair.metadata) for pair in read(path)] == [sidecar]


def test_a_table_in_a_tar_is_not_read_once_for_each_image_that_is_named_like_it(tmp_path):
    members = [(f"train.{n}.jpg", b"A") for n in range(200)] + [("train.json", b'[{"image": "train.0.jpg"}]')]
    with pytest.raises(PairsiftError, match=r"If the texts are in train\.json"):
        read(save(tmp_path / "s.tar", tar_bytes(members)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "PPM", "ICO"])
def test_an_image_is_known_by_its_bytes_whatever_its_name(tmp_path, kind):
    image = encoded(photo().resize((16, 16)), kind)
    names = {"0.img": "0.txt", "1": "1.txt", "2.jpe": "2.txt", "3.image": "3.txt"}
    members = [member for name, text in names.items() for member in ((name, image), (text, b"x"))]
    for name, content in members:
        save(tmp_path / name, content)
    assert brief(tmp_path) == brief(save(tmp_path / "s.tar", tar_bytes(members))) == [(image, "x")] * 4


def test_text_files_of_several_lines_are_one_caption_and_are_named(folder, caplog):
    save(folder / "a.txt", "x\ny\n")
    assert brief(folder)[0] == (b"A", "x\ny") and "each file is read as one caption" in caplog.text


@pytest.mark.parametrize("images_in", ["val2017", "images/val2017", "annotations"])
@pytest.mark.parametrize("order", [1, -1])
def test_cocos_captions(tmp_path, caplog, images_in, order):
    for name in ("annotations", images_in):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    for name in "abc":
        save(tmp_path / images_in / f"{name}.jpg", name.upper())
    images = [{"id": n, "file_name": f"{name}.jpg", "license": 4} for n, name in enumerate("abc")]
    captions = [{"id": 7, "image_id": n, "caption": text} for n, text in [(1, "y"), (0, "x"), (9, "z"), (1, "x")]]
    coco = dict([("info", {"year": 2017}), ("licenses", [{}]), ("images", images), ("annotations", captions)][::order])
    path = save(tmp_path / "annotations/captions_val2017.json", json.dumps(coco))
    save(tmp_path / "annotations/instances_val2017.json", json.dumps(coco | {"annotations": [{"bbox": []}]}))
    assert brief(path) == brief(tmp_path) == [BY, AX, "missing_image", BX, (b"C", "")]
    assert json.loads(read(path)[0].metadata) == {"id": 7, "image_id": 1, "license": 4}
    assert "instances_val2017.json" in caplog.text


def test_cocos_first_annotation_may_be_a_bad_one(folder):
    coco = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{}, {"image_id": 1, "caption": "x"}]}
    assert brief(save(folder / "p.json", json.dumps(coco))) == ["missing_image", AX]


def test_a_caption_of_coco_goes_to_no_other_image_of_its_id_or_name(tmp_path):
    for name, content in {"val/a.jpg": "A", "val/b.jpg": "B", "images/a.jpg": "another"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save(tmp_path / name, content)
    images = [{"id": n, "file_name": f"{name}.jpg"} for n, name in [(1, "a"), (1, "a"), (2, "a"), (2, "b")]]
    coco = {"images": images, "annotations": [{"image_id": 1, "caption": "x"}, {"image_id": 2, "caption": "y"}]}
    assert brief(save(tmp_path / "captions_val.json", json.dumps(coco))) == [AX, "bad_row", (b"A", ""), (b"B", "")]


def test_a_json_table_may_be_named_like_its_images(tmp_path):
    save(tmp_path / "train.1.jpg", "A")
    save(tmp_path / "train.json", json.dumps([{"image": "train.1.jpg", "text": "x"}]))
    assert brief(tmp_path) == [AX]


def test_karpathys_splits_and_llavas_folder(tmp_path):
    (tmp_path / "images").mkdir()
    save(tmp_path / "images/a.jpg", "A")
    karpathy = {"images": [{"filepath": "images", "filename": "a.jpg", "sentences": [{"raw": "x"}, {"raw": "y"}]}]}
    assert brief(save(tmp_path / "dataset_coco.json", json.dumps(karpathy))) == [AX, AY]
    assert brief(save(tmp_path / "llava.json", json.dumps([{"image": "a.jpg", "conversations": [ANSWER]}]))) == [AX]
    assert brief(write_jsonl(tmp_path / "lines.json", [{"image": "a.jpg", "text": "x"}] * 2)) == [AX, AX]


@given(
    st.lists(st.recursive(st.floats() | st.integers() | st.text() | st.none(), st.lists, max_leaves=4)),
    st.integers(1, 9),
    st.sampled_from([None, 1]),
)
def test_a_json_array_is_read_alike_wherever_its_chunks_end(items, chunk, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "CHUNK_CHARS", chunk)
        file = io.StringIO(json.dumps({"n": 1.5e300, "rows": items}, indent=indent))
        found = [json.loads(item) for _, item in json_stream.JsonStream(file, "p.json").items()]
    assert json.dumps(found) == json.dumps(items)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("p.jsonl", '{"text": "x", "image": "', '"}\n{"image": "b.jpg", "text": "y"}'),
        ("p.json", '[{"text": "x", "image": "', '"}, {"image": "b.jpg", "text": "y"}]'),
        ("p.tsv", "text\timage\nx\t", "\ny\tb.jpg"),
    ],
    ids=["lines", "array", "tsv"],
)
def test_an_image_at_its_limit_fits_in_base64(folder, name, before, after):
    image = JPEG + random.Random(0).randbytes(IMAGE_BYTES - len(JPEG))
    path = save(folder / name, before + base64.b64encode(image).decode() + after)
    assert [(pair.image, pair.fault) for pair in open_inputs([path], ReadOptions()).pairs()] == [
        (image, None),
        (b"B", None),
    ]


def test_base64_in_a_csv_may_have_line_breaks(folder):
    image = JPEG + random.Random(0).randbytes(IMAGE_BYTES // 4)
    path = save(folder / "p.csv", b'image,text\n"%s",x\nb.jpg,y' % base64.encodebytes(image))
    assert brief(path) == [(image, "x"), BY]


def test_gzip_is_known_by_its_bytes(tmp_path):
    tar = tar_bytes([("0.jpg", b"A"), ("0.txt", b"x")])
    assert brief(save(tmp_path / "s.tar", gzip.compress(tar)), save(tmp_path / "s.tar.gz", tar)) == [AX, AX]


def test_json_lines_in_a_gzip_file_that_is_cut_short_are_kept(folder):
    packed = gzip.compress(write_jsonl(folder / "p.jsonl", [LAST] * 3).read_bytes(), compresslevel=0)
    assert brief(save(folder / "p.jsonl.gz", packed[:-20])) == [BY, BY, "truncated_file"]


def test_a_brace_pattern_names_shards_unless_a_file_has_its_name(tmp_path):
    (home := tmp_path / "{a,b}").mkdir()
    for name in ("08", "09", "10"):
        save(home / f"s-{name}.tar", tar_bytes([("0.jpg", b"A"), ("0.txt", name.encode())]))
    assert [int(pair.text) for pair in read(home / "s-{10..08}.tar", home / "s-{08,10}.tar")] == [10, 9, 8, 8, 10]
    with pytest.raises(PairsiftError, match=r"no file or folder .*s-11\.tar, which"):
        read(home / "s-{08..11}.tar")
    assert brief(save(home / "s-{08..10}.tar", tar_bytes([("0.jpg", b"A"), ("0.txt", b"x")]))) == [AX]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", "time,status\n1,ok\n"),
        ("log.csv", 'file,path,status\na.jpg,.,"open\n'),
        ("log.csv", ""),
        ("urls.tsv", "url\tcaption\nhttps://example.com/a.jpg\tx\n"),
        ("log.jsonl", '{"level": "info"}\n'),
        ("log.jsonl", '{"file": "fetch.py", "path": "/", "level": "info"}\n'),
        ("sync.jsonl", '{"path": "s3://bucket/a.jpg", "size": 1}\n'),
        ("settings.json.gz", gzip.compress(b"{\n// a comment\n}")),
        ("classes.json", json.dumps(["cat"] * 200, indent=1)),
        ("settings.json", "{\n// a comment\n}"),
    ],
    ids=range(10),
)
def test_a_stray_table_in_a_folder_is_named_and_left_out(folder, caplog, name, content):
    save(folder / name, content)
    with pytest.raises(PairsiftError, match=name):  # It may be where the captions are.
        read(folder)
    save(folder / "a.txt", "x")
    assert brief(folder) == [AX, (b"B", "")] and name in caplog.text


def test_a_caption_that_is_in_a_table_and_beside_its_image_is_read_once(folder):
    write_jsonl(folder / "metadata.jsonl", [{"file_name": "./a.jpg", "text": "x"}, {"file_name": "b.jpg", "text": "x"}])
    save(folder / "a.txt", "x\n")
    save(folder / "b.txt", "y\n")
    assert brief(folder) == [AX, BX, BY]


def test_a_packed_or_json_copy_of_a_table_is_named_and_left_out(folder, caplog):
    lines = write_jsonl(folder / "p.jsonl", [LAST]).read_bytes()
    save(folder / "p.jsonl.gz", gzip.compress(lines))
    save(folder / "p.json", json.dumps([LAST]))
    save(folder / "q.jsonl.gz", gzip.compress(lines.replace(b"b.jpg", b"a.jpg")))
    assert brief(folder) == [BY, AY] and caplog.text.count("is taken for a copy of p.jsonl") == 2


def test_a_readme_beside_a_table_costs_no_further_reading_of_it(tmp_path, monkeypatch):
    pq.write_table(pa.table({"image": [b"A"] * 1000, "text": ["x"] * 1000}), tmp_path / "p.parquet")
    save(tmp_path / "README.md", "About the data")
    save(tmp_path / "dataset_infos.json", "{}")
    sizes, convert = [], parquet._python_rows
    monkeypatch.setattr(parquet, "_python_rows", lambda batch: sizes.append(len(batch)) or convert(batch))
    assert len(read(tmp_path)) == 1000 and sum(sizes) < 1500


def test_a_file_whose_every_pair_would_be_dead_for_one_cause_is_refused(folder):
    sound = write_jsonl(folder / "sound.jsonl", [LAST] * 200)
    gone = write_jsonl(folder / "gone.jsonl", [{"image": "elsewhere/a.jpg", "text": "x"}] * 100)
    for paths in ([gone], [sound, gone], [folder]):
        with pytest.raises(PairsiftError, match=r"Every pair in \S+gone.jsonl .*missing_image.*elsewhere/a.jpg"):
            read(*paths)
    save(folder / "a.jpg", "version https://git-lfs.github.com/spec/v1")
    with pytest.raises(PairsiftError, match="Git LFS"):
        read(save(folder / "p.csv", "image,text\na.jpg,x\n"))
    with pytest.raises(PairsiftError, match="missing_image"):
        read(save(folder / "s.tar", tar_bytes([("0.txt", b"x"), ("1.json", b'{"caption": "y"}')])))


def test_one_dead_shard_does_not_refuse_a_crawl(folder, caplog):
    sound = write_jsonl(folder / "sound.jsonl", [LAST] * 20)
    small = write_jsonl(folder / "small.jsonl", [{"image": "gone.jpg", "text": "x"}] * 30)
    failed = write_jsonl(folder / "failed.jsonl", [{"jpg": None, "text": "x", "status": "failed_to_download"}] * 200)
    assert brief(sound, small, failed) == [BY] * 20 + ["missing_image"] * 30 + ["download_failed"] * 200
    assert "small.jsonl" in caplog.text and "failed.jsonl" in caplog.text


@pytest.mark.parametrize("bad", ["not JSON", '{"image": "gone.jpg"}', '{"image": "https://example.com/a.jpg"}', "{}"])
def test_a_file_whose_first_rows_alone_are_bad_is_read(folder, bad):
    *dead, last = read(save(folder / "p.jsonl", f"{bad}\n" * 1100 + json.dumps(LAST)))
    assert len(dead) == 1100 and all(pair.fault for pair in dead) and last.text == "y"


def test_a_parquet_file_whose_first_rows_alone_are_urls_is_read(folder):
    images = [*["https://example.com/a.jpg"] * 200, None, "b.jpg"]
    pq.write_table(pa.table({"image": images, "text": ["y"] * 202}), folder / "p.parquet")
    assert brief(folder / "p.parquet") == [*["no_image"] * 201, BY]


def test_stdin_can_be_read_at_two_places_at_once(folder, monkeypatch):
    lines = write_jsonl(folder / "p.jsonl", [{"image": "a.jpg", "text": str(n)} for n in range(1000)])
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.read_bytes())))
    inputs = open_inputs([Path("-")], ReadOptions())
    pairs = inputs.pairs()
    texts = [pair.text for pair in (next(pairs), *inputs.pairs_at([900]), *pairs)]
    assert texts == ["0", "900", *map(str, range(1, 1000))]


@pytest.mark.slow
def test_score_reads_stdin(tmp_path):
    save(tmp_path / "cat.jpg", encoded(photo(), "JPEG")[:-2])
    line = json.dumps({"images": ["cat.jpg"], "captions": ["A close-up of a tabby cat", "A red tractor in a field"]})
    printed = pairsift("score", "-", "--model", "clip-b32", input=line, cwd=tmp_path).stdout
    assert [json.loads(line)["failed"] for line in printed.splitlines()] == [[], ["near_duplicate", "below_band"]]
