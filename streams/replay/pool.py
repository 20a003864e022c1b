"""Partitions replayed side by side, each process reporting through shared memory."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Executor, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.replay.partition import PartitionReplay, Progress
from pairsift.streams.replay.plan import Findings, Plan

POLL_S = 0.1
WIDTH = len(Progress._fields)
STOP = -1  # The board has a row for each partition, and then this flag.

_local = threading.local()


def replay_partitions(topic_set: TopicSet, plan: Plan, processes: int, watch: Callable[[Progress], None]) -> Findings:
    context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork.
    board = context.RawArray("q", topic_set.partitions * WIDTH + 1)
    pool: Executor = (
        ProcessPoolExecutor(processes, context, _start, (board,))
        if processes > 1
        else ThreadPoolExecutor(1, "replay", _start, (board,))
    )
    findings = Findings()
    try:
        shares = (range(first, topic_set.partitions, processes) for first in range(processes))  # Ids spread evenly.
        running = {pool.submit(_replay, topic_set, share, plan) for share in shares}
        while running:
            ended, running = wait(running, POLL_S, FIRST_EXCEPTION)
            for job in ended:
                findings.add(job.result())
            watch(Progress(*(sum(board[column:STOP:WIDTH]) for column in range(WIDTH))))
    except BrokenProcessPool as error:
        raise PairsiftError("A process of this replay was killed. Run it again, with fewer --processes.") from error
    finally:
        board[STOP] = 1
        pool.shutdown(cancel_futures=True)
    return findings


def _start(board: Any) -> None:
    _local.board = board
    parent = multiprocessing.parent_process()
    if parent and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

        def end_with_parent() -> None:  # Otherwise a killed replay's children would wait for work for ever.
            parent.join()
            os._exit(1)

        threading.Thread(target=end_with_parent, daemon=True).start()


def _replay(topic_set: TopicSet, partitions: range, plan: Plan) -> Findings:
    def report(partition: int, progress: Progress) -> None:
        _local.board[partition * WIDTH : (partition + 1) * WIDTH] = progress
        if _local.board[STOP]:
            raise PairsiftError("The replay was stopped.")

    findings = Findings()
    with Reader(topic_set.cluster) as reader:
        for partition in partitions:
            findings.add(PartitionReplay(topic_set, reader, partition, plan, partial(report, partition)).run())
    return findings
