"""Runs several stages' loops in one process, where they feed each other."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from confluent_kafka import KafkaException

from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.runtime.loop import LoopSettings, Stage, TransactionLoop

WATCH_S = 0.1
STANDING_FETCH_WAIT_S = 0.5


class Background(Protocol):
    """Work that goes on beside the stages, and that may give them more to do."""

    def run(self, settings: LoopSettings) -> None:
        """Works until `stop` or `done` is set."""

    def finish(self) -> bool:
        """Says whether nothing is left to do. It is called only while the stages have caught up and wait to end."""


def run_stages(
    topic_set: TopicSet,
    stages: Sequence[Stage],
    settings: LoopSettings,
    until_idle: bool,
    feed: Callable[[], None] = lambda: None,
    watch: Callable[[], None] = lambda: None,
    *,
    background: Background | None = None,
) -> None:
    """Runs `feed` and the stages side by side. One that fails stops the others, and its error is raised.

    Each stage has a consumer and a group of its own, so that routing never queues behind the model, and a score
    worker that comes or goes does not rebalance the routers.
    """
    settings = replace(settings, done=threading.Event())
    if not until_idle:
        settings = replace(settings, fetch_wait_s=STANDING_FETCH_WAIT_S)

    def guarded(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException:
            settings.stop.set()
            raise

    loops = [TransactionLoop(topic_set, stage, settings) for stage in stages]
    jobs = [feed, *(loop.run for loop in loops)]
    if background:
        jobs.append(partial(background.run, settings))
    groups = {stage.source: Group(topic_set.cluster, stage.role, source=stage.source) for stage in stages if until_idle}
    with Reader(topic_set.cluster) as reader, ThreadPoolExecutor(len(jobs), "stage") as pool:

        def all_caught_up() -> bool:
            """Checks all groups at one instant, since the router sends pairs back to `raw` and on to `recaption`."""
            if any(loop.is_busy for loop in loops):  # Asking takes dozens of requests, and the model's cores.
                return False
            ends = {topic: reader.ends(topic) for topic in groups}
            return not any(groups[topic].behind(offsets) for topic, offsets in ends.items()) and all(
                reader.ends(topic) == offsets for topic, offsets in ends.items()
            )

        def is_idle() -> bool:
            return all_caught_up() and (background is None or (background.finish() and all_caught_up()))

        running = [pool.submit(guarded, job) for job in jobs]
        try:
            while wait(running, timeout=WATCH_S).not_done:
                watch()
                with suppress(KafkaException):  # The loops report a broker that stays away.
                    if until_idle and running[0].done() and not settings.stop.is_set() and is_idle():
                        settings.done.set()
        except BaseException:
            settings.stop.set()
            raise
    for job in running:
        job.result()
