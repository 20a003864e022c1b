"""Several loops in one process, each feeding the next."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from streams.loop import LoopSettings, Stage, TransactionLoop
from streams.topics import Layout


def run_stages(
    layout: Layout,
    stages: Sequence[Stage],
    settings: LoopSettings,
    until_idle: bool,
    feed: Callable[[], None] = lambda: None,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Runs `feed` and the stages side by side. One that fails stops the others, and its error is raised.

    Each stage has a consumer and a group of its own, so that routing never queues behind the model, and a score
    worker that comes or goes does not rebalance the routers.
    """
    ended = [threading.Event() for _ in range(len(stages) + 1)]
    jobs = [feed] + [
        TransactionLoop(layout, stage, replace(settings, fed=upstream if until_idle else None)).run
        for stage, upstream in zip(stages, ended, strict=False)
    ]

    def guarded(job: Callable[[], None], done: threading.Event) -> None:
        try:
            job()
        except BaseException:
            settings.stop.set()
            raise
        done.set()

    with ThreadPoolExecutor(len(jobs), "stage") as pool:
        running = [pool.submit(guarded, job, done) for job, done in zip(jobs, ended, strict=True)]
        try:
            while wait(running, timeout=0.2).not_done:
                watch()
        except BaseException:
            settings.stop.set()
            raise
    for job in running:
        job.result()
