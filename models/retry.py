"""Retries with exponential back-off, for the image stores and VLM servers that a worker waits for."""

import logging
import math
import random
import threading
import time
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from pairsift.models.vlm.base import check

WARN_EVERY_S = 30

_random = random.SystemRandom()  # The host program may have seeded the module's own generator.


def retrying(
    error: type[Exception],
    stop_event: threading.Event,
    first_pause_s: float,
    longest_pause_s: float,
    *,
    jitter: bool = False,
    **options: Any,
) -> Retrying:
    """Retries on `error` until the `stop` in tenacity's `options` gives up, and then raises that error.

    It raises `Stopped` once `stop_event` is set. A worker counts each call of that event's `is_set` or `wait` as its
    heartbeat, so every attempt and every pause must go through the event. `jitter` shortens a pause by up to half.
    """

    def pause(seconds: float) -> None:
        stop_event.wait(seconds * (_random.uniform(0.5, 1) if jitter else 1))

    return Retrying(
        retry=retry_if_exception_type(error),
        before=lambda _: check(stop_event),
        wait=wait_exponential(first_pause_s, longest_pause_s),
        sleep=pause,
        reraise=True,
        **options,
    )


def last_error(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


class ThrottledLog:
    """Logs at most one warning every `WARN_EVERY_S` seconds, however many threads are waiting for one service."""

    def __init__(self, log: logging.Logger) -> None:
        self._log, self._warned_at = log, -math.inf

    def warning(self, message: str, *arguments: object) -> None:
        if (now := time.monotonic()) - self._warned_at > WARN_EVERY_S:
            self._warned_at = now
            self._log.warning(message, *arguments)
