from concurrent.futures import ThreadPoolExecutor

from pairsift.schemas.records import Fault, Pair, Proposal, Reason
from pairsift.schemas.wire.codec import PAIR, ROUTED, id_of, salvage
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.ops.audit import Anomaly, audit
from pairsift.streams.runtime.loop import BatchResult, Stage
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from tests.pipelines import feed, replayed, sifted
from tests.support import apply, compacted, drain, expire, on, pairsift, policy, produce, proposal, propose, running


class Forgetful(Stage):
    """A score worker that commits its offsets, and publishes nothing."""

    role, source, batch_size = "score", Topic.RAW, 100

    def start(self, records):
        return lambda: BatchResult([])


def test_each_kind_of_damage_is_found_and_a_waiting_pair_is_not_damage(broker, tmp_path):
    pairs = [proposal(text) for text in ("sound", "gone", "twice", "astray", "lost", "scored", "unscored")]
    _, gone, twice, astray, lost, scored, unscored = pairs
    topic_set = sifted(broker, policy(0.1), pairs[:4], tmp_path)
    cluster = topic_set.cluster
    produce(cluster, Topic.RAW, [(0, None, PAIR.encode(p.pair)) for p in pairs[:6]])
    found = audit(topic_set)
    assert (found.raw_ids, found.waiting, found.anomalies) == (6, 2, {})

    drain(topic_set, Forgetful())
    propose(topic_set, [scored])
    produce(cluster, Topic.RAW, [(1, None, PAIR.encode(unscored.pair)), (1, None, b"garbage")])
    accepted = compacted(cluster, Topic.ACCEPTED, ROUTED)
    produce(cluster, Topic.ACCEPTED, [(topic_set.partition_for(p.id), p.id, None) for p in (gone, astray)])
    copies = [(topic_set.partition_for(p.id), p.id, ROUTED.encode(accepted[p.id])) for p in (twice, astray)]
    produce(cluster, Topic.DROPPED, copies)
    found = audit(topic_set)
    assert found.waiting == 3
    assert found.examples == {
        Anomaly.LOST: [lost.id],
        Anomaly.NO_OUTPUT: [gone.id],
        Anomaly.TWO_OUTPUTS: [twice.id],
        Anomaly.WRONG_OUTPUT: [astray.id],
    }

    expire(cluster, Topic.RAW)
    result = pairsift("audit", *on(cluster), status=1)
    assert "Retention has removed the start of raw" in result.stdout and twice.id in result.stdout


def test_a_lost_reference_is_found_and_a_record_that_an_older_worker_could_not_read_is_not_lost(broker, tmp_path):
    lost, readable_now = Pair(text="lost", image_uri="s3://crawl/a.jpg"), PAIR.encode(Pair(b"picture", "a cat"))
    dead = salvage(readable_now, Fault(Reason.UNKNOWN_SCHEMA, "too new then"))
    topic_set = sifted(broker, policy(0.1), [Proposal(id_of(dead), dead, fault=dead.fault)], tmp_path)
    produce(topic_set.cluster, Topic.RAW, [(0, None, PAIR.encode(lost)), (0, None, readable_now)])
    drain(topic_set, Forgetful())
    assert audit(topic_set).examples == {Anomaly.LOST: [id_of(lost)]}


def test_moves_that_an_audit_catches_halfway_are_no_anomaly(broker, tmp_path):
    topic_set = sifted(broker, policy(0.1), feed(1500), tmp_path, partitions=1)

    def churn():
        for low in (0.4, 0.1) * 3:
            apply(topic_set, policy(low))
            replayed(topic_set, tmp_path)

    router = RouteStage(topic_set, RequestedPolicy(), tmp_path)
    router.batch_size = 50
    with running(topic_set, router), ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        while not churning.done():
            found = audit(topic_set)
            assert (found.routes.total(), found.anomalies) == (1500, {})
        churning.result()
