import os

import pytest

from pairsift.schemas import limits
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import PAIR, ROUTED
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests.support import compacted, drain, encoded, photo, produce, route

CAT = Pair(encoded(photo()), "A close-up of a tabby cat with green eyes", "k", "u", "s", "en-GB", "pets", '{"n": 1}')


def sift(topic_set, measurer, state_dir, values):
    produce(topic_set.cluster, Topic.RAW, [(0, None, value) for value in values])
    drain(topic_set, ScoreStage(topic_set, measurer), RouteStage(topic_set, RequestedPolicy(), state_dir))
    return [list(compacted(topic_set.cluster, topic, ROUTED).values()) for topic in (Topic.ACCEPTED, Topic.DEAD)]


def test_unreadable_records_go_to_dead_whole_and_spare_their_neighbours(topic_set, measurer, tmp_path):
    bad_pairs = {
        "no_image": Pair(text="no picture"),
        "broken_image": Pair(CAT.image[:9000], "cut short"),
        "not_an_image": Pair(b"<html>", "an error page"),
        "text_too_long": Pair(CAT.image, "word " * 200_000),
    }
    bad_bytes = {
        "not_avro": b"plain text",
        "unknown_schema": b"\xc3\x01" + bytes(20),
        "broken_record": PAIR.encode(CAT)[:99],
    }
    values = [*bad_bytes.values(), PAIR.encode(CAT), *map(PAIR.encode, bad_pairs.values())]
    (accepted,), dead = sift(topic_set, measurer, tmp_path, values)
    assert accepted.pair == CAT
    assert {d.verdict.reason: d.pair.fault.data if d.pair.fault else d.pair for d in dead} == bad_pairs | bad_bytes


def test_the_largest_image_gets_through_and_the_largest_garbage_reaches_dead(topic_set, measurer, tmp_path):
    largest = Pair(CAT.image.ljust(limits.IMAGE_BYTES, b"\0"), CAT.text)
    garbage = b"x" + os.urandom(limits.RAW_BYTES - 1000)
    (accepted,), (dead,) = sift(topic_set, measurer, tmp_path, [PAIR.encode(largest), garbage])
    assert accepted.pair == largest and dead.pair.fault.data == garbage


def test_pictures_of_odd_shapes_and_odd_texts_get_their_verdicts(topic_set, measurer, tmp_path):
    shapes = {(1, 1): "junk_image", (332, 27): "small_image", (20_000, 50): "below_band"}
    texts = {"   ": "junk_text", "🐱🐱": "junk_text", "قطة بعيون خضراء\u202e": "unreadable_language"}
    texts |= {"A tabby\0 cat with green eyes": "in_band", "<b>A tabby cat</b> with green&nbsp;eyes": "in_band"}
    pairs = [Pair(encoded(photo().resize(size)), "A red lorry on a road", why) for size, why in shapes.items()]
    pairs += [Pair(CAT.image, text, why) for text, why in texts.items()]
    pairs += [Pair(b"", "nothing", "no_image")]
    sift(topic_set, measurer, tmp_path, [None, *map(PAIR.encode, pairs)])
    verdicts = compacted(topic_set.cluster, Topic.STATE).values()
    assert len(verdicts) == 10 and [v.reason for v in verdicts] == [v.key or "not_avro" for v in verdicts]


def test_a_worker_with_another_model_than_the_live_policys_is_refused(topic_set, measurer, tmp_path):
    route(topic_set, tmp_path, load_policy("siglip2-b16"))
    with pytest.raises(PairsiftError, match="pass --model siglip2-b16"):
        ScoreStage(topic_set, measurer)
