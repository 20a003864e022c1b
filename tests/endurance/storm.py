"""A steady feed through two score workers, two routers with dedup, and a re-captioner, under faults that overlap."""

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
from tests.endurance import matching, outsider
from tests.endurance.brokers import Brokers
from tests.endurance.faults import WEIGHTS, Faults, schedule
from tests.endurance.fleet import Fleet
from tests.support import apply, eventually, live_policy, on, pairsift
from tests.vlms import obedient, serving

REPEATS, BROKEN = 0.1, 0.01
BACKLOG_SHARES = 10
LAST_MARGIN = 0.05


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
    copies: bool = False  # With copies in the feed, dedup and automatic calibration. It brings its own scorer.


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
    copies: int  # Pairs that are dropped as copies in the end.
    fits: int  # Policy versions that calibration has published.


def weather(storm, folder):
    fingerprint = cheap.NAME if storm.model == cheap.NAME else load_policy(storm.model).policy.fingerprint
    vlm_is_away, last_low = threading.Event(), LAST_MARGIN if storm.copies else storm.low + 0.005

    def vlm(body):
        return None if vlm_is_away.is_set() else obedient(body, cheap.caption(random.randrange(1000)))

    with Brokers(folder, storm.brokers) as brokers, serving(vlm) as (url, _):
        topic_set = ensure_topics(cluster := Cluster(brokers.servers), 4)
        first = matching.first_policy() if storm.copies else cheap.band(storm.low, fingerprint)
        apply(topic_set, first, automatic=storm.copies)
        program = matching.__name__ if storm.copies else storm.program
        scoring = [*on(cluster), "--model", storm.model]
        options = {"score": scoring, "route": on(cluster), "recaption": [*scoring, "--vlm-url", url, "--vlm", "base"]}
        with Fleet(folder, [sys.executable, "-m", program], options) as fleet:
            for role in ("score", "score", "route", "route", "recaption"):
                fleet.add(role)
            eventually(lambda: all(worker.is_ready for worker in fleet.workers), 240)
            crawler = outsider.Crawler(brokers.servers, cluster.prefix)
            done = _rage(
                storm, Faults(topic_set, brokers, fleet, fingerprint, storm.low, vlm_is_away), crawler, cluster
            )
            calm_at = time.time()
            Backlog(cluster).wait_until_under(1)
            last = cheap.band(last_low, fingerprint)
            if storm.copies:
                eventually(lambda: live_policy(topic_set)[0].policy.banks, 300)
                band, image = {"low": last_low, "high": 1.0}, {"min_side": matching.MIN_SIDES[1]}
                last = matching.edited(live_policy(topic_set)[0], default=band, languages={}, image=image)
            apply(topic_set, last)
            pairsift("replay", *on(cluster), "--state-dir", folder / "replay")
            Backlog(cluster).wait_until_under(1)
            routes, wrong = outsider.findings(brokers.servers, cluster.prefix, crawler, last_low)
            copies, wrong_copies = outsider.copies(
                brokers.servers, cluster.prefix, last_low, last.policy.image.min_side
            )
            fits = sum(bool(version.fitted_from) for version in live_policy(topic_set)[1])
        meanwhile = outsider.first_verdicts(brokers.servers, cluster.prefix, before=calm_at)
    sent, wrong = len(crawler.sent), wrong | (wrong_copies if storm.copies else {})
    repeats = crawler.sent.total() - sent
    return Result(done, sent, repeats, meanwhile, routes, wrong, fleet.exits, fleet.tracebacks, copies, fits)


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
    if storm.copies:
        picture, image, text = matching.pair(number)
    else:
        picture = number
        image, text = storm.photos[number] if storm.photos else (cheap.picture(number), cheap.caption(number))
    is_broken = number % round(1 / BROKEN) == 7
    crawler.send(
        f"{'broken' if is_broken else 'pair'} {number} of {picture}", image[:200] if is_broken else image, text
    )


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
