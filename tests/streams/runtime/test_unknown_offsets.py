"""librdkafka may report a delivery as a success with no offset. A broker cannot be made to cause that at will."""

import logging
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.producer import send
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.runtime.loop import UNKNOWN_OFFSET, Output
from pairsift.streams.state.cache import StateCache
from tests.support import B32, apply, compacted, proposal, propose, records, route


class WithoutOffsets(Producer):
    def produce(self, *arguments, on_delivery, **options):
        report = SimpleNamespace(offset=lambda: None)
        super().produce(*arguments, on_delivery=lambda error, _: on_delivery(error, report), **options)


@contextmanager
def no_offsets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pairsift.streams.kafka.cluster.Producer", WithoutOffsets)
        yield


def test_records_that_were_sent_are_counted_without_their_offsets(topic_set):
    with no_offsets():
        assert send(topic_set.cluster, [Output(Topic.RAW, 0, None, b"x")] * 3) == 3
    assert len(records(topic_set.cluster, Topic.RAW)) == 3


def test_a_router_goes_on_and_its_next_start_keeps_the_cache(cluster, tmp_path, caplog):
    topic_set, cat, dog = ensure_topics(cluster, 1), proposal("a cat"), proposal("a dog")
    apply(topic_set, B32)
    propose(topic_set, [cat])
    route(topic_set, tmp_path)
    propose(topic_set, [dog, cat])
    with no_offsets():
        route(topic_set, tmp_path)

    with Reader(cluster) as reader, closing(StateCache(next(tmp_path.rglob("0.sqlite")), 0)) as cache:
        starts, read = [], reader.read
        reader.read = lambda topic, partition, start: starts.append(start) or read(topic, partition, start)
        cache.catch_up(reader)
    assert starts == [0, 1]  # It checks the last record whose offset it knows, and reads on from there.

    propose(topic_set, [dog, cat])
    with caplog.at_level(logging.INFO, "pairsift"):
        route(topic_set, tmp_path)
    assert "Rebuilding" not in caplog.text
    assert {id_: v.duplicates for id_, v in compacted(cluster, Topic.STATE).items()} == {cat.id: 2, dog.id: 1}
    assert len(records(cluster, Topic.ACCEPTED)) == 2


def test_a_cache_that_never_knew_an_offset_is_not_trusted_on_another_topic(topic_set, tmp_path):
    with closing(StateCache(tmp_path / "0.sqlite", 0)) as cache:
        cache.apply([("an id of a deleted pipeline", b"its verdict")], UNKNOWN_OFFSET)
    with Reader(topic_set.cluster) as reader, closing(StateCache(tmp_path / "0.sqlite", 0)) as cache:
        assert cache.catch_up(reader) and not list(cache)
