import asyncio
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import faust
import pytest
from confluent_kafka import KafkaError, KafkaException

from pairsift.schemas.records import Decoys, Route
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.wire.codec import VERDICT
from pairsift.streams.embedded.broker import embedded_broker
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.monitoring.health import DelayedStop, Health, Heartbeat
from pairsift.streams.monitoring.metrics import REGISTRY
from pairsift.streams.monitoring.server import serving
from pairsift.streams.runtime.loop import BatchResult, LoopSettings, Stage, TransactionLoop
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stats.app import StatsWorker
from pairsift.streams.stats.collector import WindowCollector
from pairsift.streams.stats.windows import LABELS, OTHER, Windows
from tests.monitors import get, total
from tests.pipelines import feed, recaption, replayed, sifted
from tests.support import (
    B32,
    PAIRSIFT,
    apply,
    compacted,
    eventually,
    free_ports,
    on,
    policy,
    produce,
    proposal,
    propose,
    route,
    started,
)

ACCEPTED = verdict_on(proposal("a cat"), B32.policy, 1)


def sizes(table):
    return {name: sums.outcomes.total() for name, sums in table.items()}


def test_a_window_slides_and_counts_each_first_verdict_once():
    windows = Windows({"1m": 60, "1h": 3600})
    windows.assign({0: 0, 1: 0}, 0)
    for partition, offset, at, revision in [(0, 0, 0, 1), (0, 0, 0, 1), (0, 1, 0, 2), (1, 5, 100, 1), (2, 0, 100, 1)]:
        windows.add(partition, offset, at, replace(ACCEPTED, revision=revision), B32.policy)

    def counts(now):
        return [sizes(table).get("en", 0) for table in windows.tables(now)[0].values()]

    assert [counts(now) for now in (101, 159, 164)] == [[1, 2], [1, 2], [0, 2]]
    windows.assign({1: 0}, 170)
    assert (counts(170), windows.positions(), counts(3900)) == ([0, 1], {1: 6}, [0, 0])


def test_a_flood_of_sources_is_bounded_and_does_not_hide_a_large_one():
    windows = Windows({"5m": 300})
    windows.assign({0: 0}, 0)
    seen = set()
    for n in range(5000):
        source = "late" if n > 2500 and n % 5 == 0 else f'<b>{n}"\n' + "x" * 500
        windows.add(0, n, n / 100, replace(ACCEPTED, source=source), B32.policy)
        if n % 500 == 499:
            seen |= (found := sizes(windows.tables(n / 100)[1]["5m"])).keys()
    assert sum(found.values()) == 5000 and found["late"] >= 400 and found[OTHER] > 4000
    assert len(seen) <= LABELS + 1 and all(len(name) <= 64 and "<" not in name for name in seen)


def test_a_large_new_source_takes_the_label_of_a_small_one():
    windows = Windows({"5m": 300})
    windows.assign({0: 0}, 0)
    for n in range(100 * LABELS + 300):
        windows.add(0, n, 0, replace(ACCEPTED, source=str(min(n // 100, LABELS))), None)
        if n % 100 == 99:
            found = sizes(windows.tables(0)[1]["5m"])
    assert (found[str(LABELS)], found[OTHER], len(found)) == (300, 100, LABELS + 1)


def test_a_language_that_the_model_cannot_read_is_not_taken_for_noise():
    windows = Windows({"5m": 300})
    windows.assign({0: 0}, now := time.time())
    for n in range(200):
        made = proposal("text", lang="zh" if n % 2 else "en", decoys=Decoys(0.7 if n % 2 else 0, (0.1,), None))
        windows.add(0, n, now, verdict_on(made, B32.policy, 1), B32.policy)
    families = WindowCollector(windows, lambda: B32.policy).collect()
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert (values["pairsift_source_assessed_pairs"], values["pairsift_source_noisy_pairs"]) == (100, 0)


def test_two_stats_workers_share_the_totals_and_ignore_aborted_replayed_and_recaptioned_pairs(broker, tmp_path):
    def routers(name):
        return sum(sample.value for family in REGISTRY.collect() for sample in family.samples if sample.name == name)

    counters = [f"pairsift_{name}_total" for name in ("pairs", "duplicate_pairs", "recaptioned_pairs")]
    before = list(map(routers, counters))
    topic_set = sifted(broker, policy(0.2), [*feed(200), *feed(7)], tmp_path, partitions=4)
    accepted = sum(verdict.route is Route.ACCEPT for verdict in compacted(topic_set.cluster, Topic.STATE).values())
    captioned = recaption(topic_set, tmp_path)
    apply(topic_set, policy(0.4))
    replayed(topic_set, tmp_path)
    assert [routers(name) - start for name, start in zip(counters, before, strict=True)] == [200, 7, len(captioned)]
    producer = topic_set.cluster.producer("aborting")
    producer.begin_transaction()
    producer.produce(topic_set.cluster.name(Topic.VERDICTS), VERDICT.encode(ACCEPTED), partition=0)
    producer.flush()
    producer.abort_transaction()

    ports = free_ports(2)

    def shares(**labels):
        return [total(f"127.0.0.1:{port}", "pairsift_source_pairs", window="5m", **labels) for port in ports]

    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(
                started([*PAIRSIFT, "worker", "stats", "--metrics-port", port, *on(topic_set.cluster)])
            )

        first = start(ports[0])
        eventually(lambda: shares() == [200, 0])
        assert shares(route="accept") == [accepted, 0] and shares(source="site0") == [67, 0]
        start(ports[1])
        propose(topic_set, feed(100, seed=1))
        route(topic_set, tmp_path, None)
        eventually(lambda: all(found := shares()) and sum(found) == 300)
        first.terminate()
        assert first.wait(30) == 0
        eventually(lambda: shares() == [0, 300], 15)  # Sooner than a session would time out.


def test_a_stats_worker_that_stops_during_a_rebalance_leaves_its_group(broker, tmp_path, monkeypatch, caplog):
    cluster, (port,) = sifted(broker, policy(0.2), feed(20), tmp_path, partitions=2).cluster, free_ports(1)
    stop, on_stop = threading.Event(), faust.App.on_stop

    async def overtaken(app):
        rebalances = app.rebalancing_count
        other.terminate()
        await asyncio.to_thread(eventually, lambda: app.rebalancing_count > rebalances and other.poll() == 0)
        await on_stop(app)

    monkeypatch.setattr(faust.App, "on_stop", overtaken)
    with (
        started([*PAIRSIFT, "worker", "stats", "--metrics-port", port, *on(cluster)]) as other,
        ThreadPoolExecutor() as pool,
    ):
        job = pool.submit(StatsWorker(cluster, {"1h": 3600}, stop, Heartbeat()).run)
        try:
            eventually(lambda: 0 < total(f"127.0.0.1:{port}", "pairsift_source_pairs", window="1h") < 20)
        finally:
            stop.set()
        job.result()
    assert not Group(cluster, "stats", source=Topic.VERDICTS).has_members()
    assert "marking coordinator dead" not in caplog.text and "Crashed" not in caplog.text


def test_sigterm_takes_a_named_worker_out_of_its_group_at_once(topic_set, tmp_path):
    (port,) = free_ports(1)
    options = ["--worker-name", "a", "--state-dir", tmp_path, "--metrics-port", port, *on(topic_set.cluster)]
    with started([*PAIRSIFT, "worker", "route", *options], stderr=subprocess.DEVNULL) as worker:
        eventually(lambda: get(f"127.0.0.1:{port}", "/readyz"))
        assert Group(topic_set.cluster, "route").has_members()
        worker.terminate()
        assert worker.wait(30) == 0 and not Group(topic_set.cluster, "route").has_members()


class Held(Stage):
    role, source, batch_size = "held", Topic.RAW, 10

    def __init__(self):
        self.go = threading.Event()

    def start(self, records):
        return lambda: self.go.wait(60) and BatchResult([])


def test_the_probes_notice_a_stuck_loop_and_a_failed_commit_counts_no_record(topic_set, monkeypatch):
    stage, settings = Held(), LoopSettings(heartbeats={"held": Heartbeat()})
    commit, failures = TransactionLoop._commit, [KafkaException(KafkaError(KafkaError.REQUEST_TIMED_OUT))]

    def flaky(loop, batch, outcome):
        if batch.records and failures:
            raise failures.pop()
        commit(loop, batch, outcome)

    monkeypatch.setattr(TransactionLoop, "_commit", flaky)
    with serving(Health(settings.heartbeats, settings.stop, stuck_after_s=1), "p.", "127.0.0.1", 0) as port:

        def statuses():
            return [get(f"127.0.0.1:{port}", path).status_code for path in ("/healthz", "/readyz")]

        def counted():
            return [
                total(f"127.0.0.1:{port}", f"pairsift_{n}_total", role="held")
                for n in ("records", "aborted_transactions")
            ]

        assert statuses() == [200, 503]
        (loop := threading.Thread(target=run_stages, args=[topic_set, [stage], settings, False])).start()
        try:
            eventually(lambda: statuses() == [200, 200])
            produce(topic_set.cluster, Topic.RAW, [(0, None, b"x")])
            eventually(lambda: statuses() == [503, 503])
            assert counted() == [0, 0]
            stage.go.set()
            eventually(lambda: statuses() == [200, 200] and counted() == [1, 1])
        finally:
            stage.go.set()
            settings.stop.set()
            loop.join()


@pytest.mark.parametrize(("seconds", "is_told"), [(0, True), (60, False)])
def test_slow_work_is_told_to_stop_only_after_its_grace(seconds, is_told):
    stop, heartbeat = threading.Event(), Heartbeat(beat_at=0)
    grace = DelayedStop(stop, seconds, heartbeat)
    assert not grace.wait(0.01) and heartbeat.beat_at > 0
    stop.set()
    assert grace.wait(0.01) is is_told


@pytest.mark.slow
def test_the_figures_and_the_lag_go_on_after_the_broker_restarts(tmp_path):
    broker_port, port = free_ports(2)
    with ExitStack() as stack:
        with embedded_broker(tmp_path / "kafka", broker_port) as broker:
            topic_set = sifted(broker.address, policy(0.2), feed(20), tmp_path, partitions=1)
            stack.enter_context(started([*PAIRSIFT, "worker", "stats", "--metrics-port", port, *on(topic_set.cluster)]))
            eventually(lambda: total(f"127.0.0.1:{port}", "pairsift_source_pairs", window="1h") == 20)
        with embedded_broker(tmp_path / "kafka", broker_port):
            propose(topic_set, feed(10, seed=1))
            route(topic_set, tmp_path, None)
            produce(topic_set.cluster, Topic.RAW, [(0, None, b"x")] * 3)
            eventually(lambda: total(f"127.0.0.1:{port}", "pairsift_source_pairs", window="1h") == 30)
            eventually(lambda: total(f"127.0.0.1:{port}", "pairsift_lag_records", group="score") == 3)
