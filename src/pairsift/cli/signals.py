"""Turns Ctrl-C and SIGTERM into the stop event that a job takes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signal(event: threading.Event | None = None) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second one ends the process at once, and also loses no data."""
    stop = event or threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
