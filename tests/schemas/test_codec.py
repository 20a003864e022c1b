import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas import limits
from schemas.codec import PAIR, PROPOSAL, ROUTED, VERDICT, salvage
from schemas.decide import verdict_on
from schemas.errors import Unreadable
from schemas.records import Fault, Pair, Proposal, Reason, Routed, pair_id
from tests.support import B32, proposal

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


@given(st.integers(10, len(SOUND)), st.binary(max_size=40))
def test_a_damaged_record_is_a_pair_or_unreadable(cut, noise):
    with contextlib.suppress(Unreadable):
        assert isinstance(PAIR.decode(SOUND[:cut] + noise + SOUND[cut + 1 :]), Pair)


def test_the_id_tells_image_from_text():
    assert pair_id(b"ab", "c") != pair_id(b"a", "bc")


def test_the_largest_records_fit_in_a_message_with_their_verdict():
    wide = "\U0001f600"
    label = wide * limits.LABEL_CHARS
    largest = Pair(
        bytes(limits.IMAGE_BYTES), wide * limits.TEXT_CHARS, label, None, label, label, label, "x" * limits.MIB
    )
    assert limits.excess(largest) is None
    fault = Fault(Reason.NOT_AVRO, label)
    over = Pair(largest.image, "x" * 30 * limits.MIB, url="x" * 30 * limits.MIB, metadata="x" * limits.MIB)
    assert max(len(PAIR.encode(largest)), len(PAIR.encode(limits.sendable(over)))) <= limits.RAW_BYTES
    for pair in (largest, salvage(bytes(30 * limits.MIB), fault)):
        verdict = verdict_on(Proposal("0" * 32, pair, fault=fault), None, 0)
        assert len(ROUTED.encode(Routed(pair, verdict))) < limits.MESSAGE_BYTES - 1000


def test_a_record_of_an_earlier_schema_opens_whole():
    stored = bytes.fromhex("c301c4c3e81f0b7f86b0020a696d6167650a6120636174020237000000000000")
    assert PAIR.decode(stored) == Pair(b"image", "a cat", key="7") and stored[:10] != SOUND[:10]
