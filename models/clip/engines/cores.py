"""Runs a separate forward pass on each CPU core.

When torch spreads one pass over several threads, they wait for each other after every operation. So whatever takes a
core from one of them, such as a decoder or a broker, would stop them all.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import torch

SMALLEST_SHARE = 8  # A pass under an eighth of the full size would mostly wait for the weights to come from memory.

Item = TypeVar("Item")
T = TypeVar("T")


class Cores:
    def __init__(self, count: int) -> None:
        self.count, self._lock = count, threading.Lock()
        self._callers = 0
        self._threads: ThreadPoolExecutor | None = _start_threads(count)

    def map(self, work: Callable[[Sequence[Item]], T], items: Sequence[Item], full: int) -> list[T]:
        """Splits the items into passes of at most `full`, and returns the result of `work` for each.

        If there are too few items to keep every core busy, the passes run in turn, and each uses all cores. But if
        another caller's passes have the cores, they use one, since they would only be stopped all the time.
        """
        least = max(1, full // SMALLEST_SHARE)
        if self.count == 1 or len(items) < 2 * least * self.count:
            with one_thread() if self._is_busy() else nullcontext():
                return [work(items[start : start + full]) for start in range(0, len(items), full)]
        parts, start = [], 0
        while start < len(items):  # The last ones are short, so that the cores finish together.
            size = min(max(math.ceil((len(items) - start) / self.count), least), full)
            parts.append(items[start : (start := start + size)])
        with self._lock:
            self._threads = self._threads or _start_threads(self.count)
            results = self._threads.map(work, parts)
            self._callers += 1
        try:
            return list(results)
        finally:
            with self._lock:
                self._callers -= 1

    def _is_busy(self) -> bool:
        with self._lock:
            return self._callers > 0

    def close(self) -> None:
        """Waits for the passes in progress, and ends the threads. The next `map` starts new ones."""
        with self._lock:
            if self._threads:
                self._threads.shutdown()
            self._threads = None


def _start_threads(count: int) -> ThreadPoolExecutor:
    """Starts `count` threads, in each of which torch uses one core."""
    threads, everyone = ThreadPoolExecutor(count, "core"), threading.Barrier(count)
    with one_thread():  # A thread keeps the thread count that is set when it first asks torch for it.
        try:
            list(threads.map(lambda _: (torch.get_num_threads(), everyone.wait()), range(count)))
        finally:
            everyone.abort()  # Otherwise, after Ctrl-C, the threads that have started would keep the process alive.
    return threads


@contextmanager
def one_thread() -> Iterator[None]:
    """Limits torch to one thread until the block ends.

    OpenMP keeps a team of workers for each thread that has used it. Once there is a spare team, all workers sleep
    between operations, which is slow.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
