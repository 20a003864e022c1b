"""Files past a limit. The gigabytes are holes, so they take neither disk nor time."""

import gzip
import io
import json
import os
import subprocess
import tarfile
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairsift.batch.readers.discover import open_inputs
from pairsift.batch.readers.tables import parquet
from pairsift.batch.readers.tables.jsonl import stream_jsonl
from pairsift.batch.readers.tables.lines import LINE_CHARS
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MIB
from tests.batch.test_inputs import brief, save
from tests.support import program

GIB = 1 << 30
FIRST, LAST = (b"A", "first"), (b"A", "last")
TABLES = {  # What stands before and after the middle row's text.
    "p.csv": (b'image,text\r\na.jpg,first\r\na.jpg,"', b'"\r\na.jpg,last\r\n'),
    "p.tsv": (b'image\ttext\na.jpg\tfirst\na.jpg\t"', b"\na.jpg\tlast\n"),
    "p.jsonl": (b'{"image": "a.jpg", "text": "first"}\n{"text": "', b'"}\n{"image": "a.jpg", "text": "last"}\n'),
}


@pytest.fixture(autouse=True)
def memory_cap(tmp_path):
    save(tmp_path / "a.jpg", b"A")
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * MIB


def with_hole(path, before, size, after=b""):
    with path.open("wb") as file:
        file.write(before)
        file.seek(size, os.SEEK_CUR)
        file.write(after)
        file.truncate()
    return path


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def member(name, content, kind=tarfile.REGTYPE):
    return header(name, len(content), kind) + content + bytes(-len(content) % 512)


START = member("1.jpg", b"A") + member("1.txt", b"first")
END = member("9.jpg", b"A") + member("9.txt", b"last") + bytes(1024)


@pytest.mark.parametrize("name", TABLES)
def test_a_long_line_is_one_dead_pair_and_an_endless_one_is_named(tmp_path, name):
    before, after = TABLES[name]
    assert brief(with_hole(tmp_path / name, before, 5 * MIB, after)) == [FIRST, "bad_row", LAST]
    with pytest.raises(PairsiftError, match=r"line [23] has more than"):
        brief(with_hole(tmp_path / name, before, GIB, after))


def test_a_pipe_goes_on_after_a_line_of_any_length(tmp_path):
    before, after = TABLES["p.jsonl"]
    path = with_hole(tmp_path / "p.jsonl", before, 70 * MIB, after)
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        pairs = stream_jsonl(io.TextIOWrapper(cat.stdout, "utf-8"), ReadOptions())
        assert [pair.text for pair in pairs] == ["first", "", "last"]


@pytest.mark.parametrize("pieces", [1, 100])
def test_the_lines_of_a_long_quoted_cell_are_not_taken_for_rows(tmp_path, pieces):
    cell = (b"x " * (LINE_CHARS // pieces // 2) + b"\n") * pieces + b"a.jpg,no row\n"
    with pytest.raises(PairsiftError, match="line 3: the row is over the limit"):
        brief(save(tmp_path / "p.csv", cell.join(TABLES["p.csv"])))


def test_many_large_rows_are_not_held_at_once(tmp_path):
    line = b'{"image": "a.jpg", "text": "x", "html": "%s"}\n' % (b"x" * 2 * MIB)
    with (tmp_path / "p.jsonl").open("wb") as file:
        file.writelines([*[line] * 36, b'{"image": "a.jpg", "text": "last"}'])
    assert brief(tmp_path / "p.jsonl") == [*["metadata_too_large"] * 36, LAST]


@pytest.mark.parametrize(
    ("name", "reason"), [("5.jpg", "image_too_large"), ("5.txt", "text_too_long"), ("5.json", "metadata_too_large")]
)
def test_a_huge_part_of_a_sample_is_named(tmp_path, name, reason):
    image = b"" if name == "5.jpg" else member("5.jpg", b"A")
    tar = with_hole(tmp_path / "s.tar", START + image + header(name, 8 * GIB), 8 * GIB, END)
    assert brief(tar) == [FIRST, reason, LAST]
    tar.unlink()
    save(tmp_path / "5.jpg", b"A")
    with_hole(tmp_path / name, b"", 8 * GIB)
    assert brief(tmp_path) == [reason, (b"A", "")]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(header("5.jpg", 8 * GIB), id="size"),
        pytest.param(header("5.jpg", -512), id="negative size"),
        pytest.param(header("x", 8 * GIB, tarfile.GNUTYPE_LONGNAME), id="long name"),
        pytest.param(header("x", 8 * GIB, tarfile.XHDTYPE), id="pax"),
        pytest.param(member("x", b"21 GNU.sparse.size=x\n", tarfile.XHDTYPE) + header("x", 0), id="pax number"),
        pytest.param(member("x", b"x", tarfile.GNUTYPE_LONGNAME) * 400 + b"?" * 512, id="chain"),
    ],
)
def test_a_header_that_lies_costs_no_other_sample(tmp_path, damage):
    assert brief(save(tmp_path / "s.tar", START + damage + END)) == [FIRST, LAST, "truncated_file"]


def test_a_download_that_stopped_in_a_file_of_full_size_is_not_a_whole_tar(tmp_path):
    assert brief(with_hole(tmp_path / "s.tar", START, 5 * MIB)) == [FIRST, "truncated_file"]


@pytest.mark.parametrize("kind", ["gnu", "pax"])
def test_a_sparse_member_is_not_misread(tmp_path, kind):
    with_hole(tmp_path / "1.jpg", b"A", 8 * GIB, b"A")
    with_hole(tmp_path / "2.jpg", b"A", MIB, b"A")
    save(tmp_path / "a.txt", "last")
    command = [program("tar"), "--sparse", f"--format={kind}", "-cf", "s.tar", "1.jpg", "2.jpg", "a.jpg", "a.txt"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert brief(tmp_path / "s.tar") == ["image_too_large", "bad_row", LAST]


def test_a_gzip_bomb_does_not_fill_the_disk(tmp_path):
    bomb = gzip.compress(START + header("5.jpg", GIB)) + gzip.compress(bytes(4 * MIB)) * 256 + gzip.compress(END)
    with pytest.raises(PairsiftError, match="over 200 times its size"):
        brief(save(tmp_path / "s.tar.gz", bomb))


def test_a_gzip_bomb_of_lines_is_refused(tmp_path):
    bomb = gzip.compress(b"".join(TABLES["p.jsonl"])) + gzip.compress(b" " * MIB + b"\n") * 1024
    with pytest.raises(PairsiftError, match="over 200 times its size"):
        brief(save(tmp_path / "p.jsonl.gz", bomb))


def test_an_endless_item_of_a_json_array_is_refused(tmp_path):
    path = save(tmp_path / "p.json", b'[{"image": "a.jpg", "text": "first"},\n{"text": "' + b"x " * 6 * MIB + b'"}]')
    with pytest.raises(PairsiftError, match=r"line 2 .*item is over the limit"):
        brief(path)


@pytest.mark.parametrize("pattern", ["{0..99999999999}.tar", "{a,b}" * 40, "{" + "{a,b}" * 40 + ",c}"])
def test_a_pattern_of_countless_names_is_refused_unexpanded(tmp_path, pattern):
    with pytest.raises(PairsiftError, match=r"more than 1,000,000 names|cannot be nested"):
        brief(tmp_path / pattern)


def test_a_row_of_countless_captions_is_one_dead_pair(tmp_path):
    rows = [{"image": "a.jpg", "text": text} for text in ("first", ["x"] * 1001, "last")]
    assert brief(save(tmp_path / "p.json", json.dumps(rows))) == [FIRST, "bad_row", LAST]


def test_a_row_of_countless_fields_is_one_dead_pair(tmp_path):
    wide = json.dumps({"image": "a.jpg", "text": "wide"} | dict.fromkeys(map(str, range(10_000)), 0)).encode()
    before, after = TABLES["p.jsonl"]
    path = save(tmp_path / "p.jsonl", before.removesuffix(b'{"text": "') + wide + after.removeprefix(b'"}'))
    first, dead, last = open_inputs([path], ReadOptions()).pairs()
    assert (first.text, last.text, dead.fault.data) == ("first", "last", wide)
    assert "10,002 fields" in dead.fault.detail


@pytest.mark.parametrize("nulls", [0, 100_000])
def test_a_parquet_bomb_is_refused_unopened(tmp_path, monkeypatch, nulls):
    monkeypatch.setattr(parquet, "ANY_RATIO_BYTES", MIB)
    table = pa.table({"image": [bytes(8 * MIB), *[None] * nulls], "text": ["zeros"] * (nulls + 1)})
    pq.write_table(table, tmp_path / "p.parquet", compression="zstd")
    with pytest.raises(PairsiftError, match="row group 0 unpacks"):
        open_inputs([tmp_path / "p.parquet"], ReadOptions())


def test_a_large_value_that_every_row_of_a_parquet_file_repeats_is_not_held_many_times(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 8 * MIB)
    images = pa.DictionaryArray.from_arrays([0] * 40, [bytes(4 * MIB)])
    pq.write_table(pa.table({"image": images, "text": ["zeros"] * 40}), tmp_path / "p.parquet", compression="zstd")
    assert [len(pair.image) for pair in open_inputs([tmp_path / "p.parquet"], ReadOptions()).pairs()] == [4 * MIB] * 40
