import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Fault, Pair, Proposal, Reason
from pairsift.schemas.wire.codec import PAIR, ROUTED, id_of, salvage
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.ops.audit import audit
from pairsift.streams.replay.plan import Case, Selection
from pairsift.streams.replay.run import Request, dry_run
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from pairsift.streams.state.block_list import BlockList
from tests.pipelines import exported, feed, recaption, replayed, sifted
from tests.support import (
    B32,
    PAIRSIFT,
    apply,
    caption,
    compacted,
    drain,
    encoded,
    eventually,
    expire,
    on,
    photo,
    policy,
    produce,
    proposal,
    propose,
    records,
    route,
    running,
)

A, B = policy(0.1), policy(0.3, 0.45, "recaption_below = 0.2")


def random_policy(rng):
    def band():
        low = rng.randrange(40) / 100
        return low, round(low + rng.randrange(5, 40) / 100, 2)

    settings = [
        f"unreadable = {rng.sample(['en', 'de', 'zh'], rng.randrange(2))}",
        f"placeholders = {['acme'][: rng.randrange(2)]}",
        rng.choice(["", f"recaption_below = {rng.randrange(50) / 100}"]),
        f"image.min_side = {rng.choice([8, 32, 200])}",
        f"recaption.min_sharpness = {rng.choice([1.0, 15.0])}",
    ]
    for table in rng.sample(["languages.en", "languages.zh", "domains.art"], rng.randrange(4)):
        settings.append("{} = {{low = {}, high = {}}}".format(table, *band()))
    return policy(*band(), "\n".join(settings))


def ends(topic_set):
    with Reader(topic_set.cluster) as reader:
        return {topic: reader.ends(topic) for topic in Topic}


@settings(max_examples=4, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True))
def test_a_replay_ends_where_a_fresh_run_would(broker, tmp_path, rng):
    first, second, pairs = random_policy(rng), random_policy(rng), feed(150, rng.randrange(1000))
    topic_set, fresh = sifted(broker, first, pairs, tmp_path), sifted(broker, second, pairs, tmp_path)
    captioned = recaption(topic_set, tmp_path)
    recaption(fresh, tmp_path)
    under_first, under_second = exported(topic_set), exported(fresh)
    assert under_first != under_second

    for applied, expected in ((second, under_second), (first, under_first)):
        apply(topic_set, applied)
        before, foreseen = compacted(topic_set.cluster, Topic.STATE), dry_run(topic_set, Request()).findings
        found = replayed(topic_set, tmp_path)
        after = compacted(topic_set.cluster, Topic.STATE)
        touched = [(old, after[id_]) for id_, old in before.items() if after[id_].revision != old.revision]
        for id_ in before.keys() - {old.id for old, _ in touched}:  # These may only fail other rules than before.
            assert after[id_] == before[id_] or after[id_].failed != before[id_].failed
        assert found.moved == foreseen.moved == Counter((old.lang, old.route, new.route) for old, new in touched)
        assert all((o.route, o.reason, o.detail, o.text) != (n.route, n.reason, n.detail, n.text) for o, n in touched)
        captioned += recaption(topic_set, tmp_path)
        assert exported(topic_set) == expected
    assert len(captioned) == len(set(captioned))
    assert not audit(topic_set).anomalies


def test_a_dry_run_and_a_second_replay_write_nothing(broker, tmp_path):
    topic_set = sifted(broker, A, feed(60), tmp_path)
    before = ends(topic_set)
    assert dry_run(topic_set, Request(), B).findings.moved and not dry_run(topic_set, Request()).findings.moved
    assert ends(topic_set) == before
    apply(topic_set, B)
    assert replayed(topic_set, tmp_path).moved
    before = ends(topic_set)
    assert not replayed(topic_set, tmp_path).moved and ends(topic_set) == before


def test_a_replay_keeps_to_its_limits(broker, tmp_path):
    pairs = [p for p in feed(90) if p.measurements]
    topic_set = sifted(broker, A, pairs, tmp_path)
    apply(topic_set, policy(0.1, more="image.min_side = 1000"))
    selection = Selection(since=11_000, until=71_000, langs={"en", "zh"}, sources={"site1"})
    found = replayed(topic_set, tmp_path, selection=selection)
    chosen = [p for p in pairs if 10 <= int(p.pair.key[3:]) < 70 and p.measurements.lang != "de"]
    chosen = [p for p in chosen if p.pair.source == "site1"]
    moved = {id_ for id_, verdict in compacted(topic_set.cluster, Topic.STATE).items() if verdict.revision > 1}
    assert moved == {p.id for p in chosen if p.measurements.image.width > 32} != set()
    assert (found.pairs, found.oldest) == (len(chosen), 1000)


class Lingering(RouteStage):
    """Decides its first batch, and then waits before it commits."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.decided, self.go_on = threading.Event(), threading.Event()

    def start(self, records):
        outcome = super().start(records)()
        self.decided.set()
        self.go_on.wait(60)
        return lambda: outcome


def test_a_replay_waits_for_a_batch_under_the_old_policy_and_bears_a_live_feed(broker, tmp_path):
    pairs = feed(900)
    topic_set, sent = sifted(broker, A, pairs[:300], tmp_path), Counter(p.id for p in pairs[:600])
    propose(topic_set, pairs[300:600])
    router = Lingering(topic_set, RequestedPolicy(), tmp_path)
    with running(topic_set, router), ThreadPoolExecutor() as pool:
        assert router.decided.wait(60)
        apply(topic_set, B)
        replaying = pool.submit(replayed, topic_set, tmp_path)
        assert wait([replaying], 2).not_done
        router.go_on.set()
        start = 0
        while not replaying.done() or start < 30:  # Old pairs again, and new ones.
            propose(topic_set, batch := pairs[start % 30 :: 30])
            sent.update(p.id for p in batch)
            start += 1
        assert replaying.result().moved
    route(topic_set, tmp_path, None)
    assert exported(topic_set) == exported(sifted(broker, B, pairs, tmp_path))
    assert {id_: 1 + v.duplicates for id_, v in compacted(topic_set.cluster, Topic.STATE).items()} == sent


def test_a_replay_that_is_killed_halfway_is_finished_by_the_next(broker, tmp_path):
    pairs = feed(4000)
    topic_set = sifted(broker, A, pairs, tmp_path, partitions=8)
    apply(topic_set, B)
    due = dry_run(topic_set, Request()).findings.moved.total()
    command = [*PAIRSIFT, "replay", "--processes", "2", "--state-dir", tmp_path, *on(topic_set.cluster)]
    with Reader(topic_set.cluster) as reader:
        before = reader.ends(Topic.SCORED)
        with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as first:
            try:
                eventually(lambda: reader.ends(Topic.SCORED) != before)
                first.kill()
                first.communicate(timeout=30)  # Returns once its children have let go of the pipe too.
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(first.pid, 9)
    assert 0 < replayed(topic_set, tmp_path).moved.total() < due
    assert exported(topic_set) == exported(sifted(broker, B, pairs, tmp_path))


UNGUARDED_SCRIPT = """
import sys
from prometheus_client import Counter, generate_latest
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.topics import ensure_topics
from pairsift.streams.replay.run import Request, dry_run

print("started", flush=True)
print(dry_run(ensure_topics(Cluster(*sys.argv[1:])), Request(processes=2)).findings.pairs)
Counter("own", "The script's own metric.")
print(b"own_created" in generate_latest())
"""


def test_a_script_without_a_main_guard_runs_once_and_keeps_its_own_metrics(broker, tmp_path):
    cluster = sifted(broker, A, feed(30), tmp_path).cluster
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, script, broker, cluster.prefix]
    assert subprocess.check_output(command, text=True, timeout=300).split() == ["started", "30", "True"]


def test_a_killed_child_and_a_childs_error_both_end_the_replay_and_leave_no_process(broker, tmp_path):
    def children():
        own = [process for process in psutil.process_iter(["ppid", "cmdline"]) if process.info["ppid"] == os.getpid()]
        return [child for child in own if "pairsift.streams.replay.pool" in (child.info["cmdline"] or ())]

    topic_set = sifted(broker, A, feed(30), tmp_path)
    with pytest.raises(PairsiftError, match="A process of this replay was killed"):
        dry_run(topic_set, Request(processes=2), on_progress=lambda *_: [child.kill() for child in children()[:1]])
    produce(topic_set.cluster, Topic.STATE, [(1, "id", b"no verdict")])
    for processes in (1, 2):
        with pytest.raises(PairsiftError, match=r"A record of state \[1\] is no verdict"):
            dry_run(topic_set, Request(processes=processes))
    assert not children()


def test_pairs_that_retention_has_removed_are_reported_and_can_be_crawled_again(broker, tmp_path):
    lost, kept = proposal("lost", 0.25), proposal("kept", 0.25)
    topic_set = sifted(broker, B, [lost], tmp_path, partitions=1)
    expire(topic_set.cluster, Topic.DROPPED)
    propose(topic_set, [kept])
    route(topic_set, tmp_path, None)
    apply(topic_set, A)
    assert +dry_run(topic_set, Request()).findings.cases == {Case.AT_RISK: 2}
    found = replayed(topic_set, tmp_path)
    assert (found.moved.total(), found.cases) == (1, {Case.EXPIRED: 1})
    assert (audit(topic_set).expired, audit(topic_set).anomalies) == (1, {})
    propose(topic_set, [lost])
    route(topic_set, tmp_path, None)
    assert compacted(topic_set.cluster, Topic.ACCEPTED, ROUTED).keys() == {lost.id, kept.id}


def test_a_pair_that_is_gone_from_accepted_is_no_expiry(broker, tmp_path):
    topic_set = sifted(broker, A, [proposal("a cat", 0.25)], tmp_path, partitions=1)
    expire(topic_set.cluster, Topic.ACCEPTED)
    apply(topic_set, B)
    found = replayed(topic_set, tmp_path)
    assert (found.moved, found.cases) == ({}, {Case.MISSING: 1})


@pytest.mark.parametrize("by", ["id", "image"])
def test_no_replay_or_crawl_brings_a_blocked_pair_back(broker, tmp_path, by):
    one, other = (proposal(text, 0.4) for text in ("one", "other"))
    one = replace(one, pair=replace(one.pair, url="https://example.com/1.jpg", metadata="{}"))
    topic_set = sifted(broker, A, [one], tmp_path)
    digest = one.id if by == "id" else one.measurements.image.sha256
    with Reader(topic_set.cluster) as reader:
        BlockList(topic_set.cluster, reader).add([digest])
    assert not exported(topic_set)[1]  # Even if the command dies here.
    assert replayed(topic_set, tmp_path, selection=Selection(digests={digest})).named == {digest}
    apply(topic_set, B)
    propose(topic_set, [one, other])
    assert not replayed(topic_set, tmp_path).moved
    assert set(exported(topic_set)[1]) == ({other.id} if by == "id" else set())
    dropped = compacted(topic_set.cluster, Topic.DROPPED, ROUTED).values()
    assert {(routed.verdict.reason, routed.pair.image, routed.pair.url) for routed in dropped} == {
        ("blocked", None, None)
    }


def test_rescoring_covers_both_texts_and_the_dead_and_counts_no_duplicate(topic_set, measurer, tmp_path):
    cat, true_text = encoded(photo()), "A close-up of a tabby cat with green eyes"
    plain, rescued, revived = (
        replace(proposal(text, score, image=cat, fingerprint="old"), arrived_at=7)
        for text, score in ((true_text, 0.4), ("A surfer rides a big wave", 0.0), (f"{true_text}.", 0))
    )
    rescued = replace(rescued, caption=caption(true_text, 0.4, fingerprint="old"))
    revived = replace(revived, measurements=None, fault=Fault(Reason.NOT_AN_IMAGE, "no decoder then"))
    newer = Pair(cat, f"{true_text}!")
    unread = salvage(PAIR.encode(newer), Fault(Reason.UNKNOWN_SCHEMA, "too new then"))
    hopeless = Pair(text="gone", fault=Fault(Reason.DOWNLOAD_FAILED, "404"))
    apply(topic_set, replace(A, toml=A.toml.replace(B32.policy.fingerprint, "old")))
    propose(topic_set, [plain, rescued, revived, *(Proposal(id_of(p), p, fault=p.fault) for p in (unread, hopeless))])
    route(topic_set, tmp_path, None)

    apply(topic_set, B32)
    assert replayed(topic_set, tmp_path).cases == {Case.OTHER_MODEL: 2}
    assert len(exported(topic_set)[1]) == 2
    sent = replayed(topic_set, tmp_path, rescore=True, retry_dead=True).cases
    assert sent == {Case.RESCORED: 2, Case.RETRIED: 2, Case.HOPELESS: 1}
    assert replayed(topic_set, tmp_path, rescore=True).cases == {Case.UNDER_WAY: 2}
    assert len(records(topic_set.cluster, Topic.RAW)) == 4

    drain(topic_set, ScoreStage(topic_set, measurer), RouteStage(topic_set, RequestedPolicy(), tmp_path))
    state = compacted(topic_set.cluster, Topic.STATE)
    assert {id_ for id_, v in state.items() if v.route == "accept"} == {plain.id, rescued.id, revived.id, id_of(newer)}
    assert state[rescued.id].text == true_text and state[rescued.id].arrived_at == 7
    assert state[rescued.id].judged.score == pytest.approx(state[plain.id].judged.score, abs=0.005)
    assert {id_ for id_, v in state.items() if v.route == "dead"} == {id_of(hopeless)}
    assert not any(verdict.duplicates for verdict in state.values())
    assert not replayed(topic_set, tmp_path, rescore=True).cases and not audit(topic_set).anomalies
