"""A stream that calibrates itself, on a real broker and made-up embeddings."""

import logging
import subprocess
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pairsift.jobs import stream_calibration
from pairsift.jobs.stream_calibration import StreamCalibration
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Route
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.monitoring.health import Heartbeat
from pairsift.streams.monitoring.metrics import REGISTRY
from pairsift.streams.replay.run import Request, dry_run
from pairsift.streams.runtime.loop import LoopSettings
from pairsift.streams.runtime.runner import run_stages
from pairsift.streams.stages.requested_policy import RequestedPolicy, adopt
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.calibration_mark import CalibrationProgress
from pairsift.streams.state.live_policy import LivePolicy
from pairsift.streams.state.recent import read_window
from tests.banks import embedded, embedded_feed, embeddings
from tests.support import B32, PAIRSIFT, apply, compacted, eventually, on, policy, propose, route, started

KILLED_BEFORE_REPLAY = """
import os
from pairsift.cli.main import main
from pairsift.jobs import stream_calibration
stream_calibration.replay = lambda *_, **__: os.kill(os.getpid(), 9)
main()
"""


@pytest.fixture
def topic_set(cluster):
    return ensure_topics(cluster, 2)


def crawl(count, seed=0, lang="en"):
    made = embedded_feed(count, seed)
    return [replace(p, measurements=replace(p.measurements, lang=lang)) for p in made]


def look_alikes(count):
    """One site's pairs, whose texts all suit all of its pictures."""
    site = embeddings(1, seed=99)[0]
    images, texts = (rows + 0.6 * site for rows in embeddings(count, seed=7))
    images, texts = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (images, texts))
    rows = zip(crawl(count, seed=7), images, texts, strict=True)
    return [replace(p, measurements=embedded(p.measurements, image, text)) for p, image, text in rows]


def work(topic_set, state_dir, *, until_idle=True, stop=None):
    heartbeat = Heartbeat()
    settings = LoopSettings(stop=stop or threading.Event(), heartbeats={Role.ROUTE: heartbeat})
    with closing(StreamCalibration(topic_set, state_dir, lambda: 0 in heartbeat.partitions)) as calibration:
        router = RouteStage(topic_set, RequestedPolicy(), state_dir)
        run_stages(topic_set, [router], settings, until_idle, background=calibration)


def versions(topic_set):
    with Reader(topic_set.cluster) as reader:
        return LivePolicy(topic_set.cluster, reader).versions


def assert_replayed(topic_set, pairs):
    findings = dry_run(topic_set, Request()).findings
    assert (findings.pairs, findings.moved.total(), findings.cases.total()) == (pairs, 0, 0)


def test_a_stream_fits_itself_from_50_pictures_and_again_for_a_new_language(topic_set, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "pairsift")
    feed = crawl(700)
    propose(topic_set, feed[:49])
    work(topic_set, tmp_path)
    assert [(v.policy, v.automatic) for v in versions(topic_set)] == [(B32.policy, True)]
    assert "Used the shipped bands" in caplog.text

    propose(topic_set, feed[49:])
    route(topic_set, tmp_path, None)
    work(topic_set, tmp_path)
    assert versions(topic_set)[-1].policy.banks.keys() == {"default", "en"}
    propose(topic_set, crawl(60, seed=1, lang="de"))
    work(topic_set, tmp_path)
    before = versions(topic_set)
    assert before[-1].policy.banks.keys() == {"default", "en", "de"} and before[-1].fitted_from == 1
    assert_replayed(topic_set, 760)

    monkeypatch.setattr(stream_calibration, "replay", None)
    propose(topic_set, crawl(5, seed=2))
    work(topic_set, tmp_path)
    assert versions(topic_set) == before


def test_a_kill_after_publishing_loses_no_replay_and_both_workers_wait_for_it(topic_set, tmp_path):
    propose(topic_set, crawl(200))
    route(topic_set, tmp_path, None)
    command = ["worker", "route", "--until-idle", "--state-dir", tmp_path, *on(topic_set.cluster), "--worker-name"]
    killed = subprocess.run([*PAIRSIFT[:2], "-c", KILLED_BEFORE_REPLAY, *map(str, command), "a"], timeout=200)
    assert killed.returncode == -9 and len(versions(topic_set)) == 2
    assert dry_run(topic_set, Request()).findings.moved
    with closing(CalibrationProgress(topic_set.cluster)) as progress:
        assert progress.is_provisional()
        with started([*PAIRSIFT, *command, "a"]) as one, started([*PAIRSIFT, *command, "b"]) as other:
            eventually(lambda: one.poll() is not None or other.poll() is not None, 200)
            assert_replayed(topic_set, 200)
            assert one.wait(100) == other.wait(100) == 0
        assert not progress.is_provisional()
    assert len(versions(topic_set)) == 2


def test_a_failure_ends_a_waiting_worker_with_an_error_and_loses_no_pair(topic_set, tmp_path, monkeypatch):
    propose(topic_set, crawl(60))
    monkeypatch.setattr(stream_calibration.Calibrator, "fit", lambda *_: 1 / 0)
    with pytest.raises(PairsiftError, match="Calibration has failed"):
        work(topic_set, tmp_path)
    assert len(compacted(topic_set.cluster, Topic.STATE)) == 60
    assert REGISTRY.get_sample_value("pairsift_calibration_failures_total") >= 3


def test_drift_refits_a_mature_pipeline_on_its_window(topic_set, tmp_path, monkeypatch):
    for module in ("stream_calibration", "fit_schedule"):
        monkeypatch.setattr(f"pairsift.jobs.{module}.WINDOW", 600)
    propose(topic_set, crawl(700))
    route(topic_set, tmp_path, None)
    work(topic_set, tmp_path)
    site = look_alikes(600)
    propose(topic_set, site)
    route(topic_set, tmp_path, None)
    with Reader(topic_set.cluster) as reader:
        window = read_window(reader, reader.ends(Topic.EMBEDDINGS), 100)
    assert not window.is_whole and 80 < len(window.verdicts) <= 100
    assert {verdict.id for verdict in window.verdicts} <= {made.id for made in site}

    def accepted():
        state = compacted(topic_set.cluster, Topic.STATE)
        return sum(state[made.id].route is Route.ACCEPT for made in site)

    before = accepted()
    work(topic_set, tmp_path)
    assert len(versions(topic_set)) == 3 and accepted() < before - 100


def test_an_operators_policy_is_only_measured(topic_set, tmp_path, caplog):
    apply(topic_set, policy(0.0))
    propose(topic_set, crawl(150))
    route(topic_set, tmp_path, None)
    stop = threading.Event()
    (worker := threading.Thread(target=lambda: work(topic_set, tmp_path, until_idle=False, stop=stop))).start()
    try:
        eventually(lambda: "The feed has drifted" in caplog.text)
        gauge = REGISTRY.get_sample_value
        assert gauge("pairsift_decoys_passing_recent", {"lang": "default"}) == pytest.approx(0.5, abs=0.05)
        assert gauge("pairsift_decoys_passing_target", {"lang": "default"}) == 0.05
        assert gauge("pairsift_policy_automatic", {"role": "route"}) == 0
    finally:
        stop.set()
        worker.join()
    assert len(versions(topic_set)) == 1


def test_an_operator_wins_a_race_in_either_order(topic_set):
    with Reader(topic_set.cluster) as reader:
        operator, calibrator = (LivePolicy(topic_set.cluster, reader) for _ in range(2))
        calibrator.establish(B32)
        assert calibrator.apply_fitted(policy(0.1))
        assert operator.apply(policy(0.2)) == 3
        assert not calibrator.apply_fitted(policy(0.3))
    assert [(v.automatic, v.fitted_from) for v in versions(topic_set)] == [(True, 0), (True, 1), (False, 0)]


def test_naming_the_live_policy_ends_automatic_calibration_but_an_old_command_line_does_not(topic_set):
    with Reader(topic_set.cluster) as reader:
        assert adopt(topic_set, reader, RequestedPolicy(None, B32.policy.fingerprint)).is_automatic
        live = adopt(topic_set, reader, RequestedPolicy(B32))
        assert (live.version, live.is_automatic) == (2, False)
        live.apply(B32, automatic=True)
        assert adopt(topic_set, reader, RequestedPolicy(B32)).is_automatic
