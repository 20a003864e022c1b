import csv
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import IMAGE_NAMES, TEXT_NAMES, ReadOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.wire.codec import PAIR
from tests.support import write_jsonl

EXPECTED = [(b"A", "Größe, 猫"), (b"B", "NA")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "img").mkdir()
    (tmp_path / "img/a.jpg").write_bytes(b"A")
    (tmp_path / "img/b.jpg").write_bytes(b"B")
    return tmp_path


def read(*paths, **options):
    source = open_inputs(paths, ReadOptions(**options))
    pairs = list(source.pairs())
    assert source.count == len(pairs)
    assert [PAIR.decode(PAIR.encode(pair)) for pair in pairs] == pairs
    return pairs


def brief(*paths, **options):
    return [pair.fault.reason if pair.fault else (pair.image, pair.text) for pair in read(*paths, **options)]


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tar_bytes(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'image,text\nimg/a.jpg,"Größe, 猫"\nimg/b.jpg,NA'),
        ("p.CSV", "\ufeffsep=;\r\nIMAGE_PATH;Caption;;\r\n;;;\r\nimg\\a.jpg;Größe, 猫;;\r\n\r\nimg/b.jpg;NA;;\r\n"),
        ("p.csv", 'My crawl, May\n\nid, jpg, ALT\n1, img/a.jpg , "Größe, 猫"\nid, jpg, ALT\n2, img/b.jpg, NA\n'),
        ("p.tsv", "TEXT\timage\rGröße, 猫\timg/a.jpg\rNA\timg/b.jpg\r"),
        ("p.jsonl", '\ufeff{"Image": "img/a.jpg", "Caption": "Größe, 猫"}\r\n\r\n{"image": "img/b.jpg", "alt": "NA"}'),
    ],
)
def test_a_table_as_users_save_it(folder, name, content):
    assert brief(save(folder / name, content)) == EXPECTED


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")).map(str.strip), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_caption_survives_a_csv(tmp_path_factory, texts, separator):
    path = save(tmp_path_factory.getbasetemp() / "a.jpg", "A").with_name("any.csv")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("image", "text"), *(("a.jpg", text) for text in texts)])
    assert [pair.text for pair in read(path)] == texts


def test_quotes_in_a_plain_tsv_are_text(folder):
    path = save(folder / "p.tsv", 'image\ttext\nimg/a.jpg\t"Up" poster\nimg/b.jpg\t"5 nails\n')
    assert brief(path) == [(b"A", '"Up" poster'), (b"B", '"5 nails')]


def test_other_columns_and_encodings_can_be_named(folder):
    path = save(folder / "p.csv", "Bild;Titel;text\nimg/a.jpg;Größe;x\n".encode("cp1252"))
    (pair,) = read(path, image_column="bild", text_column="Titel", encoding="cp1252")
    assert (pair.image, pair.text, pair.metadata) == (b"A", "Größe", '{"text":"x"}')


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.csv", "url,caption\nhttps://example.com/a.jpg,x\n", "only image URLs.*img2dataset"),
        ("p.jsonl", '{"image": "https://example.com/a.jpg", "text": "x"}', "only image URLs.*img2dataset"),
        ("p.csv", "image,title\na.jpg,x\n", "no text column among 'image', 'title'.*--text-column"),
        ("p.csv", "image,caption,alt\na.jpg,x,y\n", "caption and alt could each be the text"),
        ("p.csv", "image,text,text\na.jpg,x,y\n", "two columns are named 'text'"),
        ("p.csv", 'image,text\na.jpg,x\na.jpg,"open\nb.jpg,y\n', "line 3"),
        ("p.csv", "image,text\na.jpg,Größe\n".encode("cp1252"), "line 2 .*--encoding"),
        pytest.param("p.csv", "image,text" + ",n" * 40_000, "a header may have", id="wide"),
        ("p.jsonl", '{"image": "a.jpg", "text": "x"}\n'.encode("utf-16"), "--encoding"),
        ("p.jsonl", "image,text\na.jpg,x\n", "not JSON Lines.*line 1"),
        ("p.json", '[\n{"image": "a.jpg", "text": "x"},\n{"image": a.jpg}]', "line 3 cannot be read as JSON"),
        ("p.json", '[{"image": "a.jpg", "text": "x"}, {"ima', "line 1 cannot be read as JSON"),
        ("p.json", '{\n"a.jpg": "x"\n}', "has no rows"),
        ("p.json", '{"images": [{"id": 1, "file_name": "a"}], "annotations": [{"image_id": 1}]}', "no text column"),
        pytest.param("p.csv.gz", gzip.compress(b"image,text\na.jpg,x\n")[:-9], "cut short", id="cut gzip"),
        ("p.parquet", "PAR1", "not a whole parquet file"),
        ("p.tar", "hello" * 500, "not a tar"),
        ("p.jsonl", "", "no pairs"),
        ("p.xlsx", "", "is no input"),
    ],
)
def test_a_file_that_holds_no_pairs_is_refused_with_the_cause(folder, name, content, words):
    with pytest.raises(PairsiftError, match=words):
        open_inputs([save(folder / name, content)], ReadOptions())


def test_a_bad_line_is_one_dead_pair(folder):
    os.mkfifo(folder / "pipe.jpg")
    lines = {
        b'{"image": "img/a.jpg", "text": null}': (b"A", ""),
        b'{"image": "img/a.jpg", "text": NaN}': (b"A", ""),
        b'{"image": "img/a.jpg", "text": 42}': (b"A", "42"),
        b'{"image": "img/a.jpg", "text": "cut \\ud83d"}': (b"A", "cut \ufffd"),
        b'{"image": "img/a.jpg", "text": {"en": "x"}}': "bad_row",
        b'{"image": "img/a.jpg", "text": "%s"}' % (b"x" * 30_000): "text_too_long",
        b'{"image": "img/a.jpg", "text": "%s"}' % (b"x " * 4_500_000): "bad_row",
        b'{"image": "img/a.jpg", "te': "bad_row",
        b'{"image": "img/a.jpg", "text": "\xff"}': "bad_row",
        b"[" * 100_000: "bad_row",
        b'{"image": "img/c.jpg", "text": "x"}': "missing_image",
        b'{"image": "pipe.jpg", "text": "x"}': "missing_image",
        b'{"image": "a\\u0000.jpg", "text": "x"}': "missing_image",
        b'{"image": "https://example.com/a.jpg", "text": "x"}': "no_image",
        b'{"text": "x"}': "no_image",
        b'{"image": "img/b.jpg", "text": "last"}': (b"B", "last"),
    }
    path = save(folder / "p.jsonl", b"\n".join(lines))
    assert brief(path) == list(lines.values())
    assert read(path)[7].fault.data == b'{"image": "img/a.jpg", "te'


def test_an_unquoted_comma_is_not_taken_for_a_shorter_caption(folder):
    assert brief(save(folder / "p.csv", "image,text\nimg/a.jpg,red, ripe\nimg/b.jpg,NA\n")) == ["bad_row", EXPECTED[1]]


def test_labels_and_metadata_are_carried_through(folder):
    labels = {"url": "https://example.com/a", "source": "news", "lang": "zh-CN", "domain": "art"}
    (pair,) = read(
        write_jsonl(folder / "p.jsonl", [{"image": "img/a.jpg", "text": " x ", "key": 7, "tags": [1], **labels}])
    )
    assert {name: getattr(pair, name) for name in labels} == labels
    assert (pair.key, pair.text, json.loads(pair.metadata)) == ("7", " x ", {"tags": [1], "image": "img/a.jpg"})


def test_parquet_with_paths_bytes_and_failed_downloads(folder):
    texts = [text for _, text in EXPECTED]
    tables = {
        "paths": {"image_path": ["img/a.jpg", "img/b.jpg"], "TEXT": texts},
        "datasets": {"image": [{"bytes": b"A", "path": "x"}, {"bytes": None, "path": "img/b.jpg"}], "text": texts},
        "img2dataset": {
            "jpg": [b"A", b"B", None],
            "caption": [*texts, "x"],
            "status": ["success"] * 2 + ["failed_to_download"],
        },
    }
    for name, table in tables.items():
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
        assert brief(folder / f"{name}.parquet") == EXPECTED + ["download_failed"] * (name == "img2dataset")


@pytest.mark.parametrize(
    "names",
    [
        ["1.jpg", "1.txt", "2.jpg", "2.txt"],
        ["1.jpg", "1.txt", "1.png", "1.txt"],
        ["1.left.jpg", "1.txt", "1.right.jpg", "1.txt"],
        ["./x/v1.2.JPG", "./x/v1.2.txt", "../v1.3.jpg", "../v1.3.jpg.txt"],
    ],
)
def test_tar_members_pair_up_whatever_their_keys(tmp_path, names):
    members = list(zip(names, [b"A", "Größe, 猫\n".encode(), b"B", b"NA"], strict=True))
    assert brief(save(tmp_path / "s.tar", tar_bytes(members))) == EXPECTED
    assert brief(save(tmp_path / "joined.tar", tar_bytes(members[:2]) + tar_bytes(members[2:]))) == EXPECTED
    assert brief(save(tmp_path / "s.tar.gz", gzip.compress(tar_bytes(members)))) == EXPECTED


def test_a_tar_made_from_a_folder_has_its_members_in_any_order(tmp_path):
    members = [("1.jpg", b"A"), ("2.txt", b"NA"), ("2.jpg", b"B"), ("1.txt", "Größe, 猫".encode())]
    assert brief(save(tmp_path / "s.tar", tar_bytes(members))) == EXPECTED


@pytest.mark.parametrize("cut", [2048, 2100, 2560, 3072, 3300, 3585])
def test_a_tar_cut_short_gives_its_whole_samples_and_says_so(tmp_path, cut):
    whole = tar_bytes([("1.jpg", b"A"), ("1.txt", b"one"), ("2.jpg", b"B"), ("2.txt", b"two")])
    first, *rest = brief(save(tmp_path / "s.tar", whole[:cut]))
    assert first == (b"A", "one")
    assert set(rest) == {"truncated_file"}


def test_a_folder_of_images_with_texts_beside_them(folder):
    save(folder / "img/a.txt", "\ufeffGröße, 猫\r\n")
    save(folder / "img/c.txt", "its image is gone")
    save(folder / "img/README.txt", "not a caption")
    save(folder / "img/._a.jpg", "a resource fork")
    assert brief(folder) == [EXPECTED[0], (b"B", ""), "missing_image"]


def test_a_tables_images_are_not_read_twice(folder):
    save(folder / "p.csv", 'image,text\nimg/a.jpg,"Größe, 猫"\nimg/b.jpg,NA')
    assert brief(folder) == EXPECTED


def test_img2datasets_output_works_as_it_is(data, tmp_path):
    shutil.copy(data / "img2dataset/webdataset/cc12m-train-0000.tar", tmp_path / "00000.tar")
    pq.write_table(
        pa.table({"url": ["https://example.com/a"], "caption": ["x"], "key": ["0"]}), tmp_path / "00000.parquet"
    )
    save(tmp_path / "00000_stats.json", "{}")
    pairs = read(tmp_path)
    assert len(pairs) == 32 and all(pair.image and pair.text and pair.url and pair.key for pair in pairs)
    assert read(*sorted(tmp_path.iterdir())) == pairs
    assert set(read(data / "img2dataset/files")) == set(pairs)
    with pytest.raises(PairsiftError, match="img2dataset"):
        read(data / "img2dataset/url-list/test_1000.parquet")


@pytest.mark.parametrize("kind", ["jsonl", "json", "tar"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_input(folder, kind):
    def peak(count):
        path = folder / f"{count}.{kind}"
        if kind == "tar":
            save(path, tar_bytes((f"{n}.jpg", b"A") for n in range(count)))
        elif kind == "json":
            images = [{"id": n, "file_name": "img/a.jpg"} for n in range(count)]
            annotations = [{"image_id": n, "caption": "long " * 40} for n in range(count)]
            save(path, json.dumps({"images": images, "annotations": annotations}, indent=1))
        else:
            write_jsonl(path, [{"image": "img/a.jpg", "text": f"caption {n}"} for n in range(count)])
        tracemalloc.start()
        try:
            assert sum(1 for _ in open_inputs([path], ReadOptions()).pairs()) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(6000) < peak(1500) + 200_000


def test_every_usual_column_name_works(folder):
    for image, text in [(name, "text") for name in (*IMAGE_NAMES, "FileName")] + [
        ("image", name) for name in TEXT_NAMES
    ]:
        assert brief(write_jsonl(folder / "p.jsonl", [{image: "img/b.jpg", text: "NA"}])) == EXPECTED[1:]


def test_quotes_in_a_plain_tsv_do_not_join_its_rows(folder):
    texts = ['"The best day of my...', "a dog", 'Monitor 27"']
    path = save(folder / "p.tsv", "image\ttext\n" + "".join(f"img/a.jpg\t{text}\n" for text in texts))
    assert brief(path) == [(b"A", text) for text in texts]


def test_captions_in_an_unexpected_place_are_not_taken_for_missing(folder, caplog):
    save(folder / "img/a.json", '{"description": "x"}')
    assert brief(folder) == [(b"A", ""), (b"B", "")] and "pass --text-column" in caplog.text
    assert brief(folder, text_column="description")[0] == (b"A", "x")
    with pytest.raises(PairsiftError, match="has 'descr'"):
        read(folder, text_column="descr")
    with pytest.raises(PairsiftError, match=r"captions\.txt, pass that file"):
        read(save(folder / "captions.txt", "image,caption\n").parent)
    with pytest.raises(PairsiftError, match=r"metadata\.jsonl in"):
        read(save(folder / "s.tar", tar_bytes([("1.jpg", b"A"), ("metadata.jsonl", b"{}")])))


def test_a_table_in_another_folder_owns_its_images_and_unread_files_are_named(folder, caplog):
    (folder / "meta").mkdir()
    write_jsonl(folder / "meta/p.jsonl", [{"image": "../img/b.jpg", "text": "NA"}])
    save(folder / "meta/more.jsonl.zst", b"")
    save(folder / "img/b.json", '{"width": 1}')
    assert brief(folder) == EXPECTED[1:]
    assert "more.jsonl.zst" in caplog.text and "a.jpg" in caplog.text and "b.jpg" not in caplog.text


def test_a_text_named_for_one_image_is_not_its_namesakes(folder):
    save(folder / "img/b.png", "C")
    save(folder / "img/b.jpg.txt", "NA")
    assert brief(folder)[1:] == [(b"B", "NA"), (b"C", "")]


@pytest.mark.parametrize(
    ("members", "pairs"),
    [
        ({"0.jpg": b"A", "0.png": b"B", "0.txt": b"x"}, [(b"A", "x"), (b"B", "x")]),
        ({"0.jpg": b"A", "0.en.txt": b"x", "0.de.txt": b"y"}, [(b"A", "x"), (b"A", "y")]),
        ({"0.left.jpg": b"A", "0.txt": b"x"}, [(b"A", "x")]),
        ({"v1.2.jpg": b"A", "v1.3.txt": b"x"}, [(b"A", ""), "missing_image"]),
        ({"0.input.jpg": b"A", "0.outputs.txt": b"x"}, [(b"A", "x")]),
        ({"0.input.jpg": b"A", "0.json": b'{"caption": "x"}'}, [(b"A", "x")]),
        ({"0.jpg": b"A", "0.info.json": b'{"caption": "x"}'}, [(b"A", "x")]),
        ({"0.jpg": b"A", "0.txt": b"x", "0.de.txt": b"y"}, [(b"A", "x"), (b"A", "y")]),
        ({"0.jpg": b"A", "0.seg.png": b"B", "0.txt": b"x"}, [(b"A", "x")]),
        ({"0.rgb.jpg": b"A", "0.mask.png": b"B", "0.txt": b"x"}, [(b"A", "x")]),
        ({"cat.1.jpg": b"A", "cat.2.jpg": b"B", "cat.2.txt": b"x"}, [(b"A", ""), (b"B", "x")]),
    ],
)
def test_webdatasets_keys_end_at_the_first_dot(tmp_path, members, pairs):
    assert brief(save(tmp_path / "s.tar", tar_bytes(members.items()))) == pairs
    (tmp_path / "s.tar").unlink()
    for name, content in (members | {"z.jpg": b"Z", "z.txt": b"z"}).items():
        save(tmp_path / name, content)
    assert sorted(brief(tmp_path), key=str) == sorted([*pairs, (b"Z", "z")], key=str)


@pytest.mark.parametrize("names", [("0.jpg", "0.en.txt"), ("0.left.jpg", "0.txt")])
def test_a_key_that_comes_again_keeps_its_own_text(tmp_path, names):
    members = zip(names * 2, [b"A", "Größe, 猫".encode(), b"B", b"NA"], strict=True)
    assert brief(save(tmp_path / "s.tar", tar_bytes(members))) == EXPECTED


@given(
    st.lists(st.tuples(st.sampled_from(["1", "1.2", "1.3"]), st.sampled_from(["jpg", "png", "webp"])), min_size=1),
    st.sampled_from([["txt"], ["json"], ["txt", "json"]]),
    st.sampled_from([list, sorted, reversed]),
)
def test_joined_tars_may_repeat_a_key_with_another_format(tmp_path_factory, images, suffixes, order):
    members = []
    for n, (key, kind) in enumerate(images):
        texts = {"txt": b"%d" % n, "json": b'{"caption": "%d"}' % n}
        members += order([(f"{key}.{kind}", b"%d" % n), *((f"{key}.{suffix}", texts[suffix]) for suffix in suffixes)])
    path = save(tmp_path_factory.getbasetemp() / "joined.tar", tar_bytes(members))
    assert brief(path) == [(b"%d" % n, str(n)) for n in range(len(images))]


def test_a_caption_that_pandas_takes_for_missing_stays_text(folder):
    texts = ["null", "NaN", "None", "#N/A", "007", "a\0b", "=cmd|' /C calc'!A0", "\u202eكلب"]
    path = save(folder / "p.csv", "image,text\n" + "".join(f"img/a.jpg,{text}\n" for text in texts))
    assert brief(path) == [(b"A", text) for text in texts]


def test_hard_links_in_a_tar_are_followed(folder):
    os.link(folder / "img/a.jpg", folder / "img/b2.jpg")
    save(folder / "img/b2.txt", "linked")
    with tarfile.open(folder / "s.tar", "w") as tar:
        tar.add(folder / "img", ".")
    assert (b"A", "linked") in brief(folder / "s.tar")


def test_a_gzip_file_with_altered_bytes_is_refused(tmp_path):
    packed = gzip.compress(tar_bytes([("1.jpg", b"A"), ("1.txt", b"a black dog")]), compresslevel=0)
    with pytest.raises(PairsiftError, match="is damaged"):
        read(save(tmp_path / "s.tar.gz", packed.replace(b"black", b"white")))


def test_odd_parquet_values_affect_only_their_row(folder):
    texts = pa.array([b"\xff", b"NA"]).view(pa.string())
    seen = pa.array([1, 1_700_000_000_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"jpg": [b"A", b"B"], "text": texts, "seen": seen}), folder / "p.parquet")
    assert brief(folder / "p.parquet") == ["bad_row", EXPECTED[1]]
    assert "20.123456789" in read(folder / "p.parquet")[1].metadata


def test_long_cells_are_read_and_the_hosts_csv_limit_stays_as_it_was(folder):
    script = """
import csv, pathlib, sys
csv.field_size_limit(100)
from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables.rows import ReadOptions
for pair in open_inputs([pathlib.Path(sys.argv[1])], ReadOptions()).pairs():
    print(len(pair.metadata) > 150_000, csv.field_size_limit())
"""
    path = save(folder / "p.csv", f"image,text,page\nimg/a.jpg,A cat,{'a cat ' * 25_000}naps\n")
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == ["True", "100"]
