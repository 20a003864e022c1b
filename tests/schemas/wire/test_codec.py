import contextlib
import io
import json

import fastavro
import pytest
from fastavro.schema import fingerprint, to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.schemas import limits
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.records import DEAD_CAUSES, Decoys, Fault, Pair, Proposal, Reason, Resent, Routed, pair_id
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.wire.codec import AVRO_DIR, PAIR, PROPOSAL, RESENT, ROUTED, VERDICT, id_of, raw_pair, salvage
from tests.support import B32, caption, proposal

labels = st.none() | st.text()
pairs = st.builds(Pair, st.none() | st.binary(), st.text(), labels, labels, labels, labels, labels, labels)
SOUND = PAIR.encode(Pair(b"image", "a caption", key="7"))


@given(pairs)
def test_a_pair_survives_the_wire(pair):
    assert PAIR.decode(PAIR.encode(pair)) == pair


def test_every_record_survives_the_wire():
    proposed = proposal("a cat", revision=3)
    verdict = verdict_on(proposed, B32.policy, 1)
    for codec, record in [(PROPOSAL, proposed), (VERDICT, verdict), (ROUTED, Routed(proposed.pair, verdict))]:
        assert codec.decode(codec.encode(record)) == record


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "not_avro"),
        (b'{"image": "a.jpg"}', "not_avro"),
        (b"\0\0\0\0\x07body", "not_avro"),
        (PROPOSAL.encode(proposal("a cat")), "unknown_schema"),
        (SOUND[:-4], "broken_record"),
        (SOUND + b"more", "broken_record"),
        (SOUND[:10] + b"\x02\xfe\xff\xff\xff\xff\xff\x7f", "broken_record"),  # An image of 256 terabytes.
        (SOUND.replace(b"caption", b"capt\xff\xfen"), "broken_record"),
    ],
)
def test_unreadable_bytes_name_their_cause(value, reason):
    with pytest.raises(Unreadable) as caught:
        PAIR.decode(value)
    assert caught.value.fault.reason == reason


JUDGED = verdict_on(proposal("a cat"), B32.policy, 1)
RECORDS = [
    (PAIR, Pair(b"image", "a cat", key="7", fault=Fault(Reason.BAD_ROW, "why"))),
    (PROPOSAL, proposal("a cat", decoys=Decoys(0.5, (0.1, 0.2), None))),
    (VERDICT, JUDGED),
    (ROUTED, Routed(Pair(b"image"), JUDGED)),
    (RESENT, Resent(True, 1, caption())),
]
GIGABYTES = b"\xfe\xff\xff\xff\x7f"


@settings(max_examples=1000)
@given(st.sampled_from(RECORDS), st.integers(2, 300), st.integers(0, 4), st.binary(max_size=12) | st.just(GIGABYTES))
def test_a_damaged_record_is_a_record_or_unreadable(sample, at, cut, noise):
    codec, record = sample
    sound = codec.encode(record)
    damaged = sound[: at % len(sound)] + noise + sound[at % len(sound) + cut :]
    with contextlib.suppress(Unreadable):
        assert isinstance(codec.decode(damaged), type(record))
    assert len(id_of(raw_pair(damaged))) == 32


def written_with(change, **values):
    schema = json.loads((AVRO_DIR / "pairsift.Pair.avsc").read_text())
    change(schema["fields"])
    fastavro.schemaless_writer(body := io.BytesIO(), fastavro.parse_schema(schema), values)
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")) + body.getvalue()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (["null", "string"], None),
        (["null", "string"], "CC-BY"),
        ("long", 0),
        ({"type": "map", "values": "int"}, {"a": 1}),
    ],
)
def test_a_pair_from_a_newer_schema_is_not_dead(kind, value):
    values = {"image": b"image", "text": "a cat", "key": "7", "lang": "en", "metadata": "{}"}
    newer = written_with(lambda fields: fields.append({"name": "new", "type": kind}), new=value, **values)
    assert raw_pair(newer) == Pair(**values)


@pytest.mark.parametrize(
    "value",
    [
        written_with(lambda fields: fields.insert(2, fields.pop(3)), image=b"image", key="7"),
        written_with(lambda fields: fields.insert(0, {"name": "n", "type": "long"}), image=b"image", n=7),
        written_with(lambda fields: fields.insert(3, fields[2] | {"name": "n"}), image=b"image", n="cc", url="a/b"),
        PROPOSAL.encode(proposal("a cat")),
        SOUND + b"more",
    ],
    ids=["fields swapped", "a field in front", "a field between", "another record", "today's schema"],
)
def test_no_other_record_passes_for_a_newer_pair(value):
    assert raw_pair(value).fault.data == value


@given(st.sampled_from(list(Reason)) | st.text())
def test_a_crawlers_failure_is_a_dead_record_whatever_it_calls_it(reason):
    fault = {"reason": reason, "detail": "after 30 s"}
    pair = raw_pair(written_with(lambda _: None, key="7", source="site", fault=fault))
    assert (pair.key, pair.source) == ("7", "site")
    own = Fault(reason, "after 30 s") if reason in DEAD_CAUSES else Fault("download_failed", f"{reason}: after 30 s")
    assert pair.fault == own
    assert not {"blocked", "in_band", "junk_text", "superseded"} & set(DEAD_CAUSES)


def test_a_crawler_whose_schema_ends_before_image_uri_needs_no_change():
    values = {"image": b"image", "text": "a cat", "key": "7", "lang": "en", "metadata": "{}"}
    assert raw_pair(written_with(list.pop, **values)) == Pair(**values)


def test_the_id_tells_image_from_text():
    assert pair_id(b"ab", "c") != pair_id(b"a", "bc")


def test_the_largest_records_fit_in_a_message_with_their_verdict():
    wide = "\U0001f600"
    label = wide * limits.LABEL_CHARS
    largest = Pair(
        bytes(limits.IMAGE_BYTES), wide * limits.TEXT_CHARS, label, None, label, label, label, "x" * limits.MIB
    )
    assert limits.limit_fault(largest) is None
    fault = Fault(Reason.NOT_AVRO, label)
    over = Pair(largest.image, "x" * 30 * limits.MIB, url="x" * 30 * limits.MIB, metadata="x" * limits.MIB)
    assert max(len(PAIR.encode(largest)), len(PAIR.encode(limits.truncate_to_limits(over)))) <= limits.RAW_BYTES
    for pair in (largest, salvage(bytes(30 * limits.MIB), fault)):
        verdict = verdict_on(Proposal("0" * 32, pair, fault=fault), None, 0)
        assert len(ROUTED.encode(Routed(pair, verdict))) < limits.MESSAGE_BYTES - 1000
