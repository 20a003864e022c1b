"""librdkafka may report a delivery as a success with no offset. A broker cannot be made to cause that at will."""

import logging
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

from streams.cluster import Topic
from streams.loop import UNKNOWN_OFFSET, Output
from streams.reading import Reader
from streams.sending import send
from streams.state import StateCache
from streams.topics import ensure_topics
from tests.support import B32, apply, compacted, proposal, propose, records, route


class WithoutOffsets(Producer):
    def produce(self, *arguments, on_delivery, **options):
        report = SimpleNamespace(offset=lambda: None)
        super().produce(*arguments, on_delivery=lambda error, _: on_delivery(error, report), **options)


@contextmanager
def no_offsets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streams.cluster.Producer", WithoutOffsets)
        yield


def test_records_that_were_sent_are_counted_without_their_offsets(layout):
    with no_offsets():
        assert send(layout.cluster, [Output(Topic.RAW, 0, None, b"x")] * 3) == 3
    assert len(records(layout.cluster, Topic.RAW)) == 3


def test_a_router_goes_on_and_its_next_start_keeps_the_cache(cluster, tmp_path, caplog):
    layout, cat, dog = ensure_topics(cluster, 1), proposal("a cat"), proposal("a dog")
    apply(layout, B32)
    propose(layout, [cat])
    route(layout, tmp_path)
    propose(layout, [dog, cat])
    with no_offsets():
        route(layout, tmp_path)

    with Reader(cluster) as reader, closing(StateCache(next(tmp_path.rglob("0.sqlite")), 0)) as cache:
        starts, read = [], reader.read
        reader.read = lambda topic, partition, start: starts.append(start) or read(topic, partition, start)
        cache.catch_up(reader)
    assert starts == [0, 1]  # It checks the last record whose offset it knows, and reads on from there.

    propose(layout, [dog, cat])
    with caplog.at_level(logging.INFO, "pairsift"):
        route(layout, tmp_path)
    assert "Rebuilding" not in caplog.text
    assert {id_: v.duplicates for id_, v in compacted(cluster, Topic.STATE).items()} == {cat.id: 2, dog.id: 1}
    assert len(records(cluster, Topic.ACCEPTED)) == 2


def test_a_cache_that_never_knew_an_offset_is_not_trusted_on_another_topic(layout, tmp_path):
    with closing(StateCache(tmp_path / "0.sqlite", 0)) as cache:
        cache.apply([("an id of a deleted pipeline", b"its verdict")], UNKNOWN_OFFSET)
    with Reader(layout.cluster) as reader, closing(StateCache(tmp_path / "0.sqlite", 0)) as cache:
        assert cache.catch_up(reader) and not list(cache)
