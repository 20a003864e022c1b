"""Replays partitions side by side, in child processes that report to their parent through pipes.

Each child is a fresh `python -m` of this module. `multiprocessing` cannot start them: librdkafka's threads do not
survive a fork, and its other start methods run the user's own script again.
"""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait

from confluent_kafka import KafkaException

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.replay.partition import PartitionReplay, Progress
from pairsift.streams.replay.plan import Findings, Plan

POLL_S = 0.1


def replay_partitions(topic_set: TopicSet, plan: Plan, processes: int, watch: Callable[[Progress], None]) -> Findings:
    """Calls `watch` with the total progress every POLL_S. With one process, the work is done in a thread."""
    findings, progress = Findings(), dict[int, Progress]()
    with ExitStack() as stack:
        running = [stack.enter_context(_child() if processes > 1 else _thread()) for _ in range(processes)]
        for first, pipe in enumerate(running):
            with _noticing_kill():  # Ids spread evenly over the partitions, so these shares are equal.
                pipe.send((topic_set, range(first, topic_set.partitions, processes), plan))
        while running:
            deadline = time.monotonic() + POLL_S
            while running and (left_s := deadline - time.monotonic()) > 0:
                ready = wait(running, left_s)
                for pipe in [pipe for pipe in running if pipe in ready]:
                    with _noticing_kill():
                        report = pipe.recv()
                    match report:
                        case (int() as partition, Progress() as so_far):
                            progress[partition] = so_far
                        case Findings():
                            findings.add(report)
                            running.remove(pipe)
                        case error:
                            raise error
            watch(Progress(*map(sum, zip(*progress.values(), strict=True))))
    return findings


@contextmanager
def _noticing_kill() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise PairsiftError("A process of this replay was killed. Run it again, with fewer --processes.") from error


@contextmanager
def _child() -> Iterator[Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,  # The system closes it however the parent dies, and the child then ends.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Only the parent reacts to Ctrl-C.
        )
    with ours, process:
        try:
            yield ours
        finally:
            process.kill()  # A replay only proposes moves, so it may be cut off anywhere.


@contextmanager
def _thread() -> Iterator[Connection]:
    ours, theirs = Pipe()
    (thread := threading.Thread(target=_serve, args=[theirs], name="replay")).start()
    try:
        yield ours
    finally:
        ours.close()  # The thread's next report fails, which ends it.
        thread.join()


def _serve(pipe: Connection) -> None:
    """Receives a share of the partitions. Sends back its progress, and at the end its findings or its error."""
    with pipe, suppress(EOFError, ConnectionError):  # The parent no longer listens.
        topic_set, partitions, plan = pipe.recv()

        def report(partition: int, progress: Progress) -> None:
            pipe.send((partition, progress))

        findings = Findings()
        try:
            with Reader(topic_set.cluster) as reader:
                for partition in partitions:
                    findings.add(PartitionReplay(topic_set, reader, partition, plan, partial(report, partition)).run())
        except KafkaException as error:  # It cannot be pickled.
            pipe.send(PairsiftError(f"Kafka: {error.args[0].str()}"))
        except Exception as error:
            error.add_note(traceback.format_exc())  # Pickling drops the traceback.
            pipe.send(error)
        else:
            pipe.send(findings)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _serve(Connection(int(sys.argv[1])))
