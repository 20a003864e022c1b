import random
import shutil
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import load_policy, parse_policy
from pairsift.schemas.records import Fault, Reason, TextFlag
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.wire.codec import PAIR, PROPOSAL, ROUTED, VERDICT
from pairsift.streams.kafka.cluster import OUTPUT_TOPICS, Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.stages import route as router
from pairsift.streams.state import cache as state
from pairsift.streams.state.cache import StateCache
from tests.support import (
    B32,
    BELOW_BAND,
    PAIRSIFT,
    caption,
    compacted,
    eventually,
    on,
    produce,
    proposal,
    propose,
    records,
    route,
)

CAT, DOG = proposal("a cat"), proposal("a dog", BELOW_BAND)


def places(cluster):
    return sorted((id_, route) for route, topic in OUTPUT_TOPICS.items() for id_ in compacted(cluster, topic, ROUTED))


def test_a_pair_is_published_once_and_its_repeats_are_counted(topic_set, tmp_path):
    propose(topic_set, [CAT, DOG, CAT])
    route(topic_set, tmp_path)
    propose(topic_set, [CAT])
    route(topic_set, tmp_path)
    assert [ROUTED.decode(record.value()).pair for record in records(topic_set.cluster, Topic.ACCEPTED)] == [CAT.pair]
    assert len(records(topic_set.cluster, Topic.VERDICTS)) == 2
    latest = {
        v.text: (v.route, v.revision, v.duplicates, v.policy_version)
        for v in compacted(topic_set.cluster, Topic.STATE).values()
    }
    assert latest == {"a cat": ("accept", 1, 2, 1), "a dog": ("recaption", 1, 0, 1)}


def test_a_move_leaves_a_tombstone_and_a_stale_proposal_is_ignored(topic_set, tmp_path):
    moved, stale = (replace(DOG, revision=1, caption=caption(text)) for text in ("first", "second"))
    propose(topic_set, [DOG, moved, stale, proposal("never seen", revision=1)])
    route(topic_set, tmp_path)
    assert places(topic_set.cluster) == [(DOG.id, "accept")]
    assert compacted(topic_set.cluster, Topic.STATE)[DOG.id].text == "first"
    assert [VERDICT.decode(record.value()).revision for record in records(topic_set.cluster, Topic.VERDICTS)] == [1, 2]


def test_a_dead_pair_that_comes_again_sound_is_routed(topic_set, tmp_path):
    propose(topic_set, [replace(CAT, measurements=None, fault=Fault(Reason.METADATA_TOO_LARGE, "too much")), CAT])
    route(topic_set, tmp_path)
    assert places(topic_set.cluster) == [(CAT.id, "accept")]


def test_garbage_on_scored_goes_to_dead(topic_set, tmp_path):
    produce(topic_set.cluster, Topic.SCORED, [(1, None, b"garbage")])
    propose(topic_set, [CAT])
    route(topic_set, tmp_path)
    (dead,) = compacted(topic_set.cluster, Topic.DEAD, ROUTED).values()
    assert (dead.verdict.reason, dead.pair.fault.data) == ("not_avro", b"garbage")
    assert (CAT.id, "accept") in places(topic_set.cluster)


@pytest.mark.parametrize("mishap", ["deleted", "stale", "ahead of an aborted transaction", "overwritten", "damaged"])
def test_the_local_state_comes_back_right(cluster, tmp_path, mishap, monkeypatch):
    monkeypatch.setattr(state, "CHUNK", 1)  # A restore then takes several slices.
    monkeypatch.setattr(router, "RESTORE_SLICE_S", 0)
    topic_set, folder, bird = ensure_topics(cluster, 1), tmp_path / "state", proposal("a bird")
    propose(topic_set, [CAT])
    route(topic_set, folder)
    shutil.copytree(folder, tmp_path / "before")
    propose(topic_set, [DOG])
    route(topic_set, folder)

    (path,) = folder.rglob("0.sqlite")
    if mishap in ("deleted", "stale"):
        shutil.rmtree(folder)
        if mishap == "stale":
            shutil.copytree(tmp_path / "before", folder)
    elif mishap == "overwritten":
        path.write_bytes(b"no database" * 1000)
    elif mishap == "damaged":
        path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff"))
    else:
        value, offsets = VERDICT.encode(verdict_on(bird, B32.policy, 1)), []
        producer = cluster.producer("crashed")
        producer.begin_transaction()
        producer.produce(cluster.name(Topic.STATE), value, bird.id, on_delivery=lambda _, m: offsets.append(m.offset()))
        producer.flush()
        producer.abort_transaction()
        with closing(StateCache(path, 0)) as cache:
            cache.apply([(bird.id, value)], offsets[0])

    propose(topic_set, [CAT, DOG, bird])
    route(topic_set, folder)
    assert {v.text: v.duplicates for v in compacted(cluster, Topic.STATE).values()} == {
        "a cat": 1,
        "a dog": 1,
        "a bird": 0,
    }
    assert len(records(cluster, Topic.VERDICTS)) == 3


def test_a_cache_is_saved_after_so_many_records_or_so_long(tmp_path, monkeypatch):
    def saved():
        with closing(sqlite3.connect(tmp_path / "0.sqlite")) as db:
            return db.execute("SELECT (SELECT count(*) FROM state), (SELECT offset FROM last)").fetchone()

    monkeypatch.setattr(state, "CHUNK", 3)
    with closing(StateCache(tmp_path / "0.sqlite", 0)) as cache:
        for offset in range(4):
            cache.apply([(str(offset), b"")], offset)
        assert saved() == (3, 2)
        monkeypatch.setattr(state, "SAVE_S", 0)
        cache.save_if_due()
        assert saved() == (4, 3)


def test_a_router_never_replaces_the_live_policy(topic_set, tmp_path):
    route(topic_set, tmp_path)
    route(topic_set, tmp_path, parse_policy(f"# Only a comment differs.\n{B32.toml}", "same.toml"))
    with pytest.raises(PairsiftError, match="never replaces the live policy"):
        route(topic_set, tmp_path, parse_policy(f"recaption_below = 0.1\n{B32.toml}", "other.toml"))
    assert len(records(topic_set.cluster, Topic.POLICY)) == 1


def test_a_policy_for_another_model_is_refused_and_leaves_no_trace(topic_set, tmp_path):
    propose(topic_set, [CAT])
    with pytest.raises(PairsiftError, match="do not compare"):
        route(topic_set, tmp_path, load_policy("classic"))
    route(topic_set, tmp_path, policy=None)
    assert places(topic_set.cluster) == [(CAT.id, "accept")]


def test_a_score_from_another_model_goes_back_to_be_scored_again(topic_set, tmp_path):
    route(topic_set, tmp_path)
    propose(topic_set, [proposal("a cat", fingerprint="other")])
    route(topic_set, tmp_path)
    assert [PAIR.decode(record.value()) for record in records(topic_set.cluster, Topic.RAW)] == [CAT.pair]
    assert places(topic_set.cluster) == []


def test_routers_that_are_killed_frozen_and_added_route_each_pair_once(topic_set, tmp_path):
    rng, cluster, sent, running = random.Random(1), topic_set.cluster, Counter(), {}

    def start(name):
        command = ["worker", "route", "--rules", "match", "--worker-name", name, "--state-dir", tmp_path, *on(cluster)]
        running[name] = subprocess.Popen([*PAIRSIFT, *command], stderr=subprocess.PIPE)

    def feed():
        """Returns as soon as the routers are at work on it."""
        with Reader(cluster) as reader:
            before = [reader.end(Topic.STATE, partition) for partition in range(3)]
            batch = [proposal(f"pair {n}", 0.33 if n % 2 else BELOW_BAND) for n in rng.choices(range(6000), k=2500)]
            sent.update(p.id for p in batch)
            propose(topic_set, batch)
            eventually(lambda: [reader.end(Topic.STATE, partition) for partition in range(3)] != before)

    try:
        start("a")
        feed()
        start("b")
        for name in "aba":
            feed()
            running[name].kill()
            running[name].communicate()
            start(name)
        feed()
        for process in running.values():  # So that the freeze meets a router, and not its imports.
            assert any(b"Ready to route" in line for line in process.stderr)
        running["a"].send_signal(signal.SIGSTOP)
        feed()
        eventually(lambda: sum(1 + v.duplicates for v in compacted(cluster, Topic.STATE).values()) >= sent.total())
        running["a"].send_signal(signal.SIGCONT)
        feed()
        eventually(lambda: sum(1 + v.duplicates for v in compacted(cluster, Topic.STATE).values()) >= sent.total())
        for process in running.values():
            process.terminate()
            _, errors = process.communicate(timeout=90)
            assert process.returncode == 0, errors
    finally:
        for process in running.values():
            process.kill()
    assert {id_: 1 + v.duplicates for id_, v in compacted(cluster, Topic.STATE).items()} == sent
    published = [record.key().decode() for topic in OUTPUT_TOPICS.values() for record in records(cluster, topic)]
    assert sorted(published) == sorted(sent)


@pytest.mark.parametrize(
    ("old", "new"), [(PROPOSAL.encode(proposal(""))[:10], b"\xc3\x01" + bytes(8)), (b"url", b"ads")]
)
def test_a_newer_releases_proposal_waits_for_a_newer_router(topic_set, tmp_path, old, new):
    made = proposal("a cat", text_flag=TextFlag.URL)
    produce(topic_set.cluster, Topic.SCORED, [(0, made.id, PROPOSAL.encode(made).replace(old, new))])
    with pytest.raises(PairsiftError, match="Upgrade the routers"):
        route(topic_set, tmp_path)
    assert records(topic_set.cluster, Topic.DEAD) == []
