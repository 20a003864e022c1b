"""The faults. Each does its harm, waits, and undoes what the system cannot undo by itself."""

import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from confluent_kafka import KafkaException

from benchmarks.cheap import band
from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Topic
from tests.endurance import matching
from tests.endurance.fleet import KAFKA, SESSION_S
from tests.support import apply, live_policy, on, started

WEIGHTS = {
    "kill_worker": 34,
    "delete_state": 8,
    "freeze_worker": 10,
    "add_or_remove_worker": 14,
    "kill_replay": 7,
    "fill_disk": 5,
    "take_vlm_away": 5,
    "kill_leader": 4,
    "kill_all_brokers": 1,
}


def schedule(count, kinds, seed):
    """Every kind once, and the rest by weight."""
    rng = random.Random(seed)
    chosen = [*kinds, *rng.choices(kinds, [WEIGHTS[kind] for kind in kinds], k=max(count - len(kinds), 0))]
    rng.shuffle(chosen)
    return chosen


class Faults:
    """Each method says whether it found something to harm."""

    def __init__(self, topic_set, brokers, fleet, fingerprint, low, vlm_is_away):
        self._topic_set, self._brokers, self._fleet = topic_set, brokers, fleet
        self._fingerprint, self._low, self._vlm_is_away = fingerprint, low, vlm_is_away
        self._one_outage, self._one_replay = threading.Lock(), threading.Lock()

    def kill_worker(self, rng):
        if worker := self._pick(rng, "score", "route", "recaption"):
            worker.process.kill()
        return bool(worker)

    def delete_state(self, rng):
        """Under a running router, or a killed one."""
        if worker := self._pick(rng, "route"):
            if rng.random() < 0.5:
                worker.process.kill()
            shutil.rmtree(self._fleet.state_dir(worker), ignore_errors=True)
        return bool(worker)

    def freeze_worker(self, rng):
        if worker := self._pick(rng, "score", "route"):
            worker.is_frozen, process = True, worker.process
            process.send_signal(signal.SIGSTOP)
            time.sleep(SESSION_S * rng.uniform(1.3, 2.2))
            process.send_signal(signal.SIGCONT)
            worker.is_frozen = False
        return bool(worker)

    def add_or_remove_worker(self, rng):
        role = rng.choice(["score", "route"])
        if len(self._fleet.serving(role)) < 3:
            self._fleet.add(role)
            return True
        if worker := self._pick(rng, role):
            self._fleet.remove(worker)
        return bool(worker)

    def kill_replay(self, rng):
        """In the midst of its sending."""
        command = [sys.executable, "-m", "tests.endurance.dying_replay", rng.randrange(1, 20), "replay", *KAFKA]
        command += [
            *on(self._topic_set.cluster),
            "--processes",
            1,
            "--state-dir",
            self._brokers.folders[0].parent / "replay",
        ]
        with self._one_replay, suppress(PairsiftError, KafkaException):
            file, _ = live_policy(self._topic_set)
            if is_automatic := bool(file.policy.dedup):  # The change stops calibration, whose replay would come first.
                file = matching.edited(file, image={"min_side": rng.choice(matching.MIN_SIDES)})
            else:
                file = band(self._low + rng.choice([-0.02, 0, 0.02]), self._fingerprint)
            apply(self._topic_set, file)
            with started(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as replay:
                was_killed = replay.wait(300) == -signal.SIGKILL
            if is_automatic:
                apply(self._topic_set, file, automatic=True)
            return was_killed
        return False

    def fill_disk(self, rng):
        """From now on the router can write to no file, until it is started again."""
        if worker := self._pick(rng, "route"):
            with suppress(ProcessLookupError):
                resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (0, 0))
                return True
        return False

    def take_vlm_away(self, rng):
        self._vlm_is_away.set()
        time.sleep(rng.uniform(2, 6))
        self._vlm_is_away.clear()
        return True

    def kill_leader(self, rng):
        cluster = self._topic_set.cluster
        topic = cluster.name(rng.choice([Topic.RAW, Topic.SCORED, Topic.STATE, Topic.ACCEPTED]))
        with self._one_outage:
            partitions = cluster.describe().topics[topic].partitions.values()
            if not (leaders := [partition.leader for partition in partitions if partition.leader >= 0]):
                return False
            return self._outage([rng.choice(leaders)], rng.uniform(4, 6))

    def kill_all_brokers(self, rng):
        with self._one_outage:
            return self._outage(list(self._brokers.folders), rng.uniform(0, 2))

    def _outage(self, nodes, seconds):
        self._brokers.kill(*nodes)
        time.sleep(seconds)
        self._brokers.start(*nodes)
        return True

    def _pick(self, rng, *roles):
        workers = [worker for worker in self._fleet.serving(*roles) if worker.is_ready and not worker.is_frozen]
        return rng.choice(workers) if workers else None
