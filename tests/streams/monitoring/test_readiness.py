"""A worker with a backlog of its own and no progress is not ready. No test here lets a loop count as stuck."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.monitoring.health import DelayedStop, Health, Heartbeat
from pairsift.streams.monitoring.lag import watch_lag
from pairsift.streams.runtime.loop import BatchResult, LoopSettings, Stage
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stats.app import StatsWorker, _ConsumerThread
from tests.support import eventually, produce

LIMIT_S = 0.3


@pytest.fixture(autouse=True)
def quick_lag(monkeypatch):
    monkeypatch.setattr("pairsift.streams.monitoring.lag.EVERY_S", 0.05)


class Working(Stage):
    role, source, batch_size, pause_after_s = Role.SCORE, Topic.RAW, 10, 60

    def __init__(self, work):
        self._work = work

    def start(self, records):
        return lambda: (self._work(), BatchResult([]))[1]


@contextmanager
def watched(topic_set, role, run):
    """`run` takes the worker's health, and works until that says to stop."""
    health = Health({role: Heartbeat()}, threading.Event(), stalled_after_s=LIMIT_S)
    with watch_lag(topic_set.cluster, health), ThreadPoolExecutor() as pool:
        job = pool.submit(run, health)
        try:
            eventually(lambda: health.why_not_ready() is None)
            yield health
        finally:
            health.stop.set()
        job.result()


def scoring(topic_set, work):
    def run(health):
        stage = Working(lambda: work(health))
        run_stages(topic_set, [stage], LoopSettings(stop=health.stop, heartbeats=health.loops), False)

    return watched(topic_set, Role.SCORE, run)


def is_stalled(health):
    return "has a backlog" in (health.why_not_ready() or "")


def test_only_the_worker_that_owns_the_backlog_is_not_ready_and_only_until_it_goes_on(cluster):
    topic_set, go = ensure_topics(cluster, 2), threading.Event()

    def hang(health):
        eventually(lambda: go.is_set() or health.stop.is_set())

    with scoring(topic_set, hang) as one, scoring(topic_set, hang) as other:
        eventually(lambda: [len(health.loops[Role.SCORE].partitions) for health in (one, other)] == [1, 1])
        produce(cluster, Topic.RAW, [(*one.loops[Role.SCORE].partitions, None, b"x")])
        eventually(lambda: is_stalled(one))
        since = time.monotonic()
        eventually(lambda: other.broker.beat_at > since + 2 * LIMIT_S)  # It has seen the same lag.
        assert (one.why_not_alive(), other.why_not_ready()) == (None, None)
        go.set()
        eventually(lambda: one.why_not_ready() is None)


def test_a_long_pass_of_a_model_is_progress(topic_set):
    def compute(health):
        while not health.stop.is_set():
            sum(range(1000))

    with scoring(topic_set, compute) as health:
        produce(topic_set.cluster, Topic.RAW, [(0, None, b"x")])
        heartbeat = health.loops[Role.SCORE]
        eventually(lambda: heartbeat.progress_at > heartbeat.backlog_since + LIMIT_S and health.why_not_ready() is None)


def test_tokens_are_progress_and_retries_are_only_life():
    heartbeat = Heartbeat(beat_at=0, backlog_since=time.monotonic() - 100)
    grace = DelayedStop(threading.Event(), 20, heartbeat)
    assert heartbeat.is_stalled_for(50)
    grace.is_set()
    assert not heartbeat.is_stalled_for(50)
    last_token = heartbeat.progress_at
    grace.wait(0.01)
    grace.is_set()
    assert heartbeat.progress_at == last_token < heartbeat.beat_at


def test_a_stats_worker_is_ready_behind_a_commit_marker_and_not_once_it_stops_reading(cluster, monkeypatch):
    topic_set, producer = ensure_topics(cluster, 1), cluster.producer("router")
    producer.begin_transaction()
    producer.produce(cluster.name(Topic.VERDICTS), b"x")
    producer.commit_transaction()

    def run(health):
        StatsWorker(cluster, {"1h": 3600}, health.stop, health.loops[Role.STATS]).run()

    with watched(topic_set, Role.STATS, run) as health:
        eventually(lambda: health.loops[Role.STATS].positions == {0: 2} and health.why_not_ready() is None)
        skipped = threading.Event()

        async def nothing(*_, **__):
            skipped.set()
            await asyncio.sleep(0.05)
            return {}

        monkeypatch.setattr(_ConsumerThread, "getmany", nothing)
        eventually(skipped.is_set)
        produce(cluster, Topic.VERDICTS, [(0, None, b"y")])
        eventually(lambda: is_stalled(health))
