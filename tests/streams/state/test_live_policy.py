import threading
from concurrent.futures import ThreadPoolExecutor

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.state.live_policy import LivePolicy
from tests.support import apply, compacted, eventually, policy, proposal, propose, route, running


def test_a_running_router_judges_the_very_next_pair_by_a_new_version(topic_set, tmp_path):
    seen = []
    with running(topic_set, RouteStage(topic_set, RequestedPolicy(policy(0.3)), tmp_path)):
        for text, low in (("a", None), ("b", 0.4), ("c", 0.3)):
            if low:
                apply(topic_set, policy(low))
            propose(topic_set, [pair := proposal(text, 0.35)])
            verdict = eventually(lambda pair=pair: compacted(topic_set.cluster, Topic.STATE).get(pair.id))
            seen.append((verdict.policy_version, verdict.route))
    assert seen == [(1, "accept"), (2, "recaption"), (3, "accept")]


def test_of_several_applies_at_once_one_wins_and_the_others_are_told(topic_set):
    lows, ready = (0.1, 0.2, 0.3, 0.4), threading.Barrier(4)

    def attempt(low):
        with Reader(topic_set.cluster) as reader:
            live = LivePolicy(topic_set.cluster, reader)
            ready.wait()
            try:
                return live.apply(policy(low))
            except PairsiftError as error:
                return str(error)

    with ThreadPoolExecutor(4) as pool:
        told = dict(zip(lows, pool.map(attempt, lows), strict=True))
    (winner,) = (low for low, message in told.items() if message == 1)
    assert sum("Another apply" in str(message) for message in told.values()) == 3
    with Reader(topic_set.cluster) as reader:
        live = LivePolicy(topic_set.cluster, reader)
    assert (live.version, live.policy.default.low) == (1, winner)


def test_a_router_restarted_with_its_first_policy_follows_the_live_one(topic_set, tmp_path):
    route(topic_set, tmp_path, policy(0.3))
    apply(topic_set, policy(0.4))
    propose(topic_set, [proposal("a cat", 0.35)])
    route(topic_set, tmp_path, policy(0.3))
    (verdict,) = compacted(topic_set.cluster, Topic.STATE).values()
    assert (verdict.policy_version, verdict.route) == (2, "recaption")
