"""Waiting for something that a broker does in its own time."""

from collections.abc import Callable

from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed


def poll_until(condition: Callable[[], bool], timeout_s: float, interval_s: float) -> bool:
    """Returns False if the condition still fails after `timeout_s`. An error that it raises ends the wait."""
    polling = Retrying(
        retry=retry_if_not_result(bool),
        stop=stop_after_delay(timeout_s),
        wait=wait_fixed(interval_s),
        retry_error_callback=lambda _: False,
    )
    return polling(condition)
