import threading
from concurrent.futures import ThreadPoolExecutor

from schemas.errors import PairsiftError
from streams.cluster import Topic
from streams.live_policy import LivePolicy
from streams.reading import Reader
from streams.router import RouteStage
from streams.router_policy import PolicyWish
from tests.support import apply, compacted, eventually, policy, proposal, propose, route, running


def test_a_running_router_judges_the_very_next_pair_by_a_new_version(layout, tmp_path):
    seen = []
    with running(layout, RouteStage(layout, PolicyWish(policy(0.3)), tmp_path)):
        for text, low in (("a", None), ("b", 0.4), ("c", 0.3)):
            if low:
                apply(layout, policy(low))
            propose(layout, [pair := proposal(text, 0.35)])
            verdict = eventually(lambda pair=pair: compacted(layout.cluster, Topic.STATE).get(pair.id))
            seen.append((verdict.policy_version, verdict.route))
    assert seen == [(1, "accept"), (2, "recaption"), (3, "accept")]


def test_of_several_applies_at_once_one_wins_and_the_others_are_told(layout):
    lows, ready = (0.1, 0.2, 0.3, 0.4), threading.Barrier(4)

    def attempt(low):
        with Reader(layout.cluster) as reader:
            live = LivePolicy(layout.cluster, reader)
            ready.wait()
            try:
                return live.apply(policy(low))
            except PairsiftError as error:
                return str(error)

    with ThreadPoolExecutor(4) as pool:
        told = dict(zip(lows, pool.map(attempt, lows), strict=True))
    (winner,) = (low for low, message in told.items() if message is None)
    assert sum("Another apply" in (message or "") for message in told.values()) == 3
    with Reader(layout.cluster) as reader:
        live = LivePolicy(layout.cluster, reader)
    assert (live.version, live.policy.default.low) == (1, winner)


def test_a_router_restarted_with_its_first_policy_follows_the_live_one(layout, tmp_path):
    route(layout, tmp_path, policy(0.3))
    apply(layout, policy(0.4))
    propose(layout, [proposal("a cat", 0.35)])
    route(layout, tmp_path, policy(0.3))
    (verdict,) = compacted(layout.cluster, Topic.STATE).values()
    assert (verdict.policy_version, verdict.route) == (2, "recaption")
