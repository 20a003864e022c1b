"""Any bytes give pairs, dead pairs or a message, and a bad row leaves its neighbours alone."""

import json
import tarfile
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pairsift.schemas.errors import PairsiftError
from tests.batch.readers.test_bad_sizes import END, FIRST, LAST, START, header, member
from tests.batch.test_inputs import brief, save

MARKS = [*(bytes([byte]) for byte in b'",;\t|\r\n\0\xff\\{}[] '), b"\xef\xbb\xbf", b"\xed\xa0\xbd", b"image", b"a.jpg"]
NOISE = st.lists(st.sampled_from(MARKS) | st.binary(max_size=4), max_size=12).map(b"".join)
TEXT = st.text(st.characters() | st.sampled_from("\ud83d\0/\\."), max_size=8)
NAMES = st.sampled_from(["image", "text", "key", "url", "lang", "status", "path", "bytes"]) | TEXT
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | TEXT | st.just("a.jpg"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
OBJECTS = st.dictionaries(NAMES, VALUES, max_size=4).map(lambda row: json.dumps(row).encode())
TABLES = {
    "p.csv": (b"image,text\na.jpg,first\n", b"\na.jpg,last\n"),
    "p.tsv": (b"image\ttext\na.jpg\tfirst\n", b"\na.jpg\tlast\n"),
    "p.jsonl": (b'{"image": "a.jpg", "text": "first"}\n' * 9, b'\n{"image": "a.jpg", "text": "last"}\n'),
}


def _pax(records):
    lines = [f" {key}={value}\n".encode() for key, value in records.items()]
    return member("x", b"".join(b"%d%s" % (len(line) + 2, line) for line in lines), tarfile.XHDTYPE)


FILES = st.sampled_from(["5.jpg", "5.txt", "5.en.txt", "5.json", "../5.png", "/", "", "\udcff.jpg"])
KINDS = st.sampled_from([bytes([kind]) for kind in b"00125LKSxg?"])
PAX_KEYS = ["size", "path", "hdrcharset", *(f"GNU.sparse.{key}" for key in ("map", "size", "realsize", "major"))]
BLOCKS = (
    st.builds(member, FILES, NOISE | OBJECTS, KINDS)
    | st.builds(header, FILES, st.sampled_from([-512, -1, 0, 1 << 33, 1 << 70]), KINDS)
    | st.dictionaries(st.sampled_from(PAX_KEYS), st.sampled_from(["-1024", "0", "9" * 30, "x,1"])).map(_pax)
    | NOISE.map(lambda noise: noise.ljust(512, b"\0"))
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("bytes") / "a.jpg", b"A").parent


@pytest.mark.parametrize("name", [*TABLES, "s.tar"])
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 600), NOISE), max_size=3))
def test_a_damaged_file_gives_pairs_or_a_message(folder, name, edits):
    content = bytearray(b"".join(TABLES.get(name, (START, END))))
    for place, removed, noise in edits:
        at = int(place * len(content))
        content[at : at + removed % (len(content) + 1)] = noise
    with suppress(PairsiftError):
        brief(save(folder / name, bytes(content)))


@pytest.mark.parametrize("name", TABLES)
@given(NOISE | OBJECTS)
def test_a_bad_row_leaves_its_neighbours_alone(folder, name, row):
    try:
        found = brief(save(folder / name, row.join(TABLES[name])))
    except PairsiftError as error:
        causes = ["could each be"] if name == "p.jsonl" else ["quote", "encoding"]
        assert any(cause in str(error) for cause in causes)
    else:
        assert (found[0], found[-1]) == (FIRST, LAST)


@example([_pax({"GNU.sparse.realsize": "0"}), header("5.jpg", 1 << 33, tarfile.REGTYPE)])
@given(st.lists(BLOCKS, max_size=4))
def test_bad_members_leave_their_neighbours_alone(folder, blocks):
    # The folder takes any long name or pax header that is left over, since those are for the member after them.
    found = brief(save(folder / "s.tar", b"".join([START, *blocks, header("x", 0, tarfile.DIRTYPE), END])))
    assert found[0] == FIRST and LAST in found


def test_a_member_never_takes_its_neighbours_bytes(folder):
    longer = _pax({"GNU.sparse.realsize": "999"}) + member("5.jpg", b"A") + member("5.txt", b"middle")
    found = brief(save(folder / "s.tar", START + longer + END))
    assert [pair for pair in found if isinstance(pair, tuple)] == [FIRST, (b"A", "middle"), LAST]
