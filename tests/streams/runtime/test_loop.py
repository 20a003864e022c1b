import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.runtime.loop import BatchResult, LoopSettings, Output, Stage
from pairsift.streams.runtime.runner import run_stages
from tests.support import drain, eventually, produce, records

VALUES = [b"%02d" % n for n in range(25)]


class Copy(Stage):
    role, source, batch_size, ahead = "copy", Topic.RAW, 10, 1

    def __init__(self, during=lambda number: None):
        self.events, self.counted, self._during = [], 0, during

    def start(self, batch):
        self.events.append(("start", len(batch)))

        def finish():
            self.events.append(("finish", len(batch)))
            self._during(sum(event == "finish" for event, _ in self.events))
            return BatchResult([Output(Topic.VERDICTS, 0, None, record.value()) for record in batch], self._count)

        return finish

    def _count(self, offsets):
        self.counted += len(offsets)


@pytest.fixture
def fed(cluster):
    topic_set = ensure_topics(cluster, 1)
    produce(cluster, Topic.RAW, [(0, None, value) for value in VALUES])
    return topic_set


def copied(topic_set):
    return [record.value() for record in records(topic_set.cluster, Topic.VERDICTS)]


def test_batches_are_full_and_the_next_starts_before_the_last_finishes(fed):
    stage = Copy()
    drain(fed, stage)
    assert stage.events == [("start", 10), ("start", 10), ("finish", 10), ("start", 5), ("finish", 10), ("finish", 5)]
    assert copied(fed) == VALUES


def test_a_lone_record_does_not_wait_for_a_full_batch(topic_set):
    settings = LoopSettings()
    with ThreadPoolExecutor() as pool:
        worker = pool.submit(run_stages, topic_set, [Copy()], settings, False)
        try:
            produce(topic_set.cluster, Topic.RAW, [(2, None, b"alone")])
            assert eventually(lambda: copied(topic_set)) == [b"alone"]
        finally:
            settings.stop.set()
        worker.result()


def test_a_failed_transaction_is_done_again_and_counted_once(fed):
    def fence(number):
        if number == 2:
            fed.cluster.producer("copy-w")

    stage = Copy(fence)
    drain(fed, stage, name="w")
    assert stage.events.count(("finish", 10)) > 2
    assert (copied(fed), stage.counted) == (VALUES, 25)


def test_a_crash_commits_nothing_of_its_batch(fed):
    def crash(number):
        if number == 2:
            raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError):
        drain(fed, Copy(crash))
    assert copied(fed) == VALUES[:10]
    drain(fed, Copy())
    assert copied(fed) == VALUES


def test_workers_share_the_partitions_and_copy_each_record_once(topic_set):
    values = [b"%03d" % n for n in range(300)]
    produce(topic_set.cluster, Topic.RAW, [(n % 3, None, value) for n, value in enumerate(values)])
    at_work, shared = threading.Event(), threading.Event()

    def slowly(_):
        """Until the other has work. It gets none while this one holds a batch, so the wait has an end."""
        at_work.set()
        shared.wait(2)

    first, second = Copy(slowly), Copy(lambda _: shared.set())
    with ThreadPoolExecutor() as pool:
        worker = pool.submit(drain, topic_set, first)
        at_work.wait(60)
        drain(topic_set, second)
        worker.result()
    assert sorted(copied(topic_set)) == values
    assert first.counted + second.counted == 300 and first.counted and second.counted


def test_aborted_records_are_passed_over_and_an_idle_group_shows_no_lag(fed):
    cluster = fed.cluster
    producer = cluster.producer("crawler")
    producer.begin_transaction()
    producer.produce(cluster.name(Topic.RAW), b"aborted")
    producer.flush()
    producer.abort_transaction()
    drain(fed, Copy())
    with closing(cluster.consumer("copy")) as consumer, Reader(cluster) as reader:
        (position,) = consumer.committed([TopicPartition(cluster.name(Topic.RAW), 0)])
        assert position.offset == reader.end(Topic.RAW, 0) == 27
    assert copied(fed) == VALUES


def expire(topic_set, before):
    admin = topic_set.cluster.admin()
    (answer,) = admin.delete_records([TopicPartition(topic_set.cluster.name(Topic.RAW), 0, before)]).values()
    answer.result()


def test_records_that_expired_unseen_stop_the_worker_until_it_is_told_to_go_on(fed, caplog):
    expire(fed, 5)
    with pytest.raises(PairsiftError, match=r"Offsets 0 to 4 .* expired"):
        drain(fed, Copy())
    drain(fed, Copy(), skip_expired=True)
    assert copied(fed) == VALUES[5:]
    assert "Offsets 0 to 4" in caplog.text


def test_a_commit_that_never_returns_is_given_up_and_done_again(fed, monkeypatch):
    class Hanging(Producer):
        def send_offsets_to_transaction(self, *arguments):
            if not hung:
                hung.append(self)
                threading.Event().wait()
            super().send_offsets_to_transaction(*arguments)

    hung = []
    monkeypatch.setattr("pairsift.streams.kafka.cluster.Producer", Hanging)
    monkeypatch.setattr(Cluster, "transaction_timeout_s", 3)
    drain(fed, Copy())
    assert hung and copied(fed) == VALUES


def test_a_worker_that_is_fenced_once_joins_again_and_one_with_a_namesake_stops(fed, caplog):
    settings = LoopSettings("w")

    def namesake():
        with closing(
            fed.cluster.consumer("copy", {"group.instance.id": "w", "partition.assignment.strategy": "range"})
        ) as c:
            c.subscribe([fed.cluster.name(Topic.RAW)])
            before = caplog.text.count("Joining again")
            eventually(lambda: (c.poll(0.05), worker.done() or caplog.text.count("Joining again") > before)[1])

    with ThreadPoolExecutor() as pool:
        worker = pool.submit(run_stages, fed, [Copy()], settings, False)
        try:
            for count in (25, 26, 27):
                eventually(lambda count=count: len(copied(fed)) == count)
                namesake()
                produce(fed.cluster, Topic.RAW, [(0, None, b"later")])
        finally:
            settings.stop.set()
        with pytest.raises(PairsiftError, match="same --worker-name"):
            worker.result()
