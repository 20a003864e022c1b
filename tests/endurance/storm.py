"""A steady feed through two score workers, two routers and a re-captioner, under faults that overlap."""

import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaException

from benchmarks import cheap
from pairsift.schemas.policy.file import load_policy
from pairsift.streams.kafka.admin import Admin
from pairsift.streams.kafka.cluster import SOURCES, Cluster
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.topics import ensure_topics
from tests.endurance import outsider
from tests.endurance.brokers import Brokers
from tests.endurance.faults import WEIGHTS, Faults, schedule
from tests.endurance.fleet import Fleet
from tests.support import apply, eventually, on, pairsift
from tests.vlms import obedient, serving

REPEATS, BROKEN = 0.1, 0.01
BACKLOG_SHARES = 10


@dataclass
class Storm:
    pairs: int
    faults: int
    gap_s: float = 2.5  # Between faults, on average, while the workers keep up.
    kinds: tuple = tuple(WEIGHTS)
    brokers: int = 3
    model: str = cheap.NAME
    photos: tuple = ()  # Of files and captions, for a real model.
    program: str = "benchmarks.cheap"
    low: float = 0.2  # In the midst of the scores, so that a replay has pairs to move.
    seed: int = 0


@dataclass
class Result:
    faults: Counter
    sent: int
    repeats: int
    routed_meanwhile: int  # Pairs that got their first verdict before the last fault was over.
    routes: Counter
    wrong: dict
    exits: Counter  # Why workers ended by themselves.
    tracebacks: list


def weather(storm, folder):
    fingerprint = cheap.NAME if storm.model == cheap.NAME else load_policy(storm.model).policy.fingerprint
    vlm_is_away, last_low = threading.Event(), storm.low + 0.005

    def vlm(body):
        return None if vlm_is_away.is_set() else obedient(body, cheap.caption(random.randrange(1000)))

    with Brokers(folder, storm.brokers) as brokers, serving(vlm) as (url, _):
        topic_set = ensure_topics(cluster := Cluster(brokers.servers), 4)
        apply(topic_set, cheap.band(storm.low, fingerprint))
        scoring = [*on(cluster), "--model", storm.model]
        options = {"score": scoring, "route": on(cluster), "recaption": [*scoring, "--vlm-url", url, "--vlm", "base"]}
        with Fleet(folder, [sys.executable, "-m", storm.program], options) as fleet:
            for role in ("score", "score", "route", "route", "recaption"):
                fleet.add(role)
            eventually(lambda: all(worker.is_ready for worker in fleet.workers), 240)
            crawler = outsider.Crawler(brokers.servers, cluster.prefix)
            done = _rage(
                storm, Faults(topic_set, brokers, fleet, fingerprint, storm.low, vlm_is_away), crawler, cluster
            )
            calm_at = time.time()
            Backlog(cluster).wait_until_under(1)
            apply(topic_set, cheap.band(last_low, fingerprint))
            pairsift("replay", *on(cluster), "--state-dir", folder / "replay")
            Backlog(cluster).wait_until_under(1)
            routes, wrong = outsider.findings(brokers.servers, cluster.prefix, crawler, last_low)
        meanwhile = outsider.first_verdicts(brokers.servers, cluster.prefix, before=calm_at)
    sent = len(crawler.sent)
    return Result(done, sent, crawler.sent.total() - sent, meanwhile, routes, wrong, fleet.exits, fleet.tracebacks)


def _rage(storm, faults, crawler, cluster):
    """Each fault has its share of the feed, and the next waits while the backlog is deep. So no pair has calm."""

    def strike(kind, seed):
        rng = random.Random(seed)
        eventually(lambda: getattr(faults, kind)(rng), 300)
        return kind

    rng, share, strikes, backlog = random.Random(storm.seed), storm.pairs / storm.faults, [], Backlog(cluster)
    with ThreadPoolExecutor(32) as pool:
        for turn, kind in enumerate(schedule(storm.faults, storm.kinds, storm.seed)):
            numbers = range(round(turn * share), round((turn + 1) * share))
            moment = rng.choice(numbers)
            for number in numbers:
                time.sleep(storm.gap_s / share)
                _send(storm, crawler, number)
                if rng.random() < REPEATS:  # A moment ago, so that both may be in work at once, or long ago.
                    _send(storm, crawler, max(0, number - int(rng.choice([3, number + 1]) * rng.random())))
                if number == moment:
                    strikes.append(pool.submit(strike, kind, rng.random()))
            if turn % BACKLOG_SHARES == BACKLOG_SHARES - 1:
                backlog.wait_until_under(BACKLOG_SHARES * share)
        crawler.flush()
    return Counter(job.result() for job in strikes)


def _send(storm, crawler, number):
    image, text = storm.photos[number] if storm.photos else (cheap.picture(number), cheap.caption(number))
    is_broken = number % round(1 / BROKEN) == 7
    crawler.send(f"{'broken' if is_broken else 'pair'} {number}", image[:200] if is_broken else image, text)


class Backlog:
    def __init__(self, cluster):
        self._admin, self._groups = Admin(cluster, 5), {SOURCES[role]: Group(cluster, role, 5) for role in SOURCES}

    def wait_until_under(self, records):
        """Under 1 means at rest: all the workers have caught up, and nothing has been written meanwhile."""

        def is_under():
            with suppress(KafkaException):
                ends = {topic: self._admin.ends(topic) for topic in self._groups}
                if sum(self._groups[topic].behind(offsets) for topic, offsets in ends.items()) < records:
                    return records > 1 or all(self._admin.ends(topic) == offsets for topic, offsets in ends.items())
            time.sleep(0.3)
            return False

        eventually(is_under, 300)
