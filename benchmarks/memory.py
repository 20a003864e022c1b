"""The memory of a process and all its children."""

import threading
from contextlib import suppress

import psutil

EVERY_S = 0.25


class Meter:
    """Inside a `with`, it keeps the peak."""

    def __init__(self, pid: int) -> None:
        self._process, self.peak = psutil.Process(pid), 0

    def now(self) -> int:
        """Resident bytes. Pages that a forked child shares with its parent count once."""
        total = 0
        with suppress(psutil.Error):
            total = self._process.memory_info().rss
            for child in self._process.children(recursive=True):
                is_fork = child.cmdline() == self._process.cmdline()
                total += child.memory_full_info().uss if is_fork else child.memory_info().rss
        self.peak = max(self.peak, total)
        return total

    def __enter__(self) -> "Meter":
        self._done = threading.Event()
        threading.Thread(target=self._watch, args=[self._done], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(EVERY_S):
            self.now()
