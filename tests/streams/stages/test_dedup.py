import shutil

import pytest

from pairsift.jobs.pipeline import Pipeline
from pairsift.jobs.takedown import take_down
from pairsift.schemas.records import Route
from pairsift.schemas.wire.codec import ROUTED
from pairsift.streams.dedup.gate import DedupGate
from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.runtime.loop import NotReady
from pairsift.streams.stages.dedup import DedupStage
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from tests.copies import deduping, made_up, marked, tangle
from tests.pipelines import replayed
from tests.support import (
    BELOW_BAND,
    apply,
    compacted,
    drain,
    eventually,
    expire,
    on,
    pairsift,
    policy,
    propose,
    quiet,
    route,
    running,
)


def work(topic_set, folder):
    drain(
        topic_set, RouteStage(topic_set, RequestedPolicy(), folder / "route"), DedupStage(topic_set, folder / "dedup")
    )


def reasons(verdicts):
    return {id_: (verdict.route, verdict.reason) for id_, verdict in verdicts.items()}


def state(topic_set):
    return compacted(topic_set.cluster, Topic.STATE)


def test_a_stream_that_loses_its_index_and_is_replayed_ends_as_a_fresh_run(topic_set, tmp_path):
    pairs = tangle(0)
    apply(topic_set, deduping())
    for part in (pairs[:30], pairs[30:]):
        propose(topic_set, part)
        work(topic_set, tmp_path)
        shutil.rmtree(tmp_path / "dedup")
    assert reasons(state(topic_set)) == reasons(marked(pairs, deduping()))
    for file in (deduping(0.35, "max_captions = 1"), policy(0.2)):
        apply(topic_set, file)
        replayed(topic_set, tmp_path / "route")
        expected = marked(pairs, file)
        assert reasons(state(topic_set)) == reasons(expected)
        stored = {id_: routed.pair for id_, routed in compacted(topic_set.cluster, Topic.ACCEPTED, ROUTED).items()}
        assert stored == {pair.id: pair.pair for pair in pairs if expected[pair.id].route is Route.ACCEPT}


def test_the_best_copy_that_has_not_expired_takes_the_place_of_a_blocked_one(topic_set, tmp_path):
    best, expired, third, fourth = (made_up(1, width) for width in (900, 700, 500, 300))
    apply(topic_set, deduping())
    propose(topic_set, [best, expired])
    work(topic_set, tmp_path)
    expire(topic_set.cluster, Topic.DROPPED)
    propose(topic_set, [third, fourth])
    work(topic_set, tmp_path)
    take_down(Pipeline(topic_set), {best.id}, tmp_path / "route", quiet)
    verdicts = state(topic_set)
    assert verdicts[best.id].is_blocked
    assert compacted(topic_set.cluster, Topic.ACCEPTED, ROUTED).keys() == {third.id}
    assert verdicts[fourth.id].duplicate_of == third.id


def test_recaptioning_waits_until_the_copies_have_been_moved(topic_set, tmp_path):
    apply(topic_set, deduping())
    propose(topic_set, [made_up(1, 300), waiting := made_up(1, 600, score=BELOW_BAND)])
    route(topic_set, tmp_path, None)
    record = {topic_set.partition_for(waiting.id): 0}
    with Reader(topic_set.cluster) as reader, running(topic_set, *(DedupStage(topic_set, tmp_path) for _ in "ab")):
        gate, group = DedupGate(topic_set.cluster, reader), Group(topic_set.cluster, Role.DEDUP)
        eventually(lambda: group.has_members() and not group.behind(reader.ends(Topic.STATE)))
        with pytest.raises(NotReady):
            gate.wait(record)
        route(topic_set, tmp_path, None)
        gate.wait(record)
    assert not compacted(topic_set.cluster, Topic.RECAPTION, ROUTED)


def test_a_router_brings_dedup_along_and_it_runs_on_pgvector(topic_set, tmp_path, postgres):
    pairs = tangle(1)
    apply(topic_set, deduping())
    propose(topic_set, pairs)
    options = ["--until-idle", "--metrics-port", 0, "--state-dir", tmp_path, "--dedup-database", postgres]
    pairsift("worker", "route", *options, *on(topic_set.cluster))
    assert reasons(state(topic_set)) == reasons(marked(pairs, deduping()))
    assert not list(tmp_path.rglob("dedup.sqlite"))
