"""How a caller follows a long job, and stops it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from pairsift.schemas.errors import Interrupted
from pairsift.schemas.progress import OnProgress

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Control:
    """A job calls `on_progress` from any of its threads. It ends early once `stop` is set, and sets it if it fails."""

    on_progress: OnProgress = lambda *_: None
    stop: threading.Event = field(default_factory=threading.Event)
    # Wraps the steps that watch `stop` closely. The command line traps Ctrl-C only there, and not during a download.
    while_stoppable: Callable[[threading.Event], AbstractContextManager[object]] = nullcontext

    def counter(self, step: str, total: int, done: int = 0) -> Callable[[int], None]:
        """Reports that a step has begun, and returns a function that adds to the number of items done."""

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.on_progress(step, min(done, total), total)

        advance(0)
        return advance

    def track(self, step: str, items: Iterable[T], total: int) -> Iterator[T]:
        """Yields the items and reports each one as done, until the job is stopped."""
        advance = self.counter(step, total)
        for item in self.until_stopped(items):
            yield item
            advance(1)

    def until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.check()
            yield item

    def check(self, message: str = "Interrupted.") -> None:
        if self.stop.is_set():
            raise Interrupted(message)
