import threading

import pytest
from tenacity import stop_after_attempt

from pairsift.models.retry import retrying
from pairsift.schemas.errors import Stopped


class RecordingEvent(threading.Event):
    """Notes the calls that a worker counts as heartbeats, and sets itself in its fifth pause."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def is_set(self):
        self.calls.append("is_set")
        return super().is_set()

    def wait(self, timeout):
        self.calls.append(timeout)
        if len(self.calls) == 10:
            self.set()


def test_pauses_double_up_to_the_longest_and_all_go_through_the_stop_event():
    stop = RecordingEvent()
    with pytest.raises(Stopped):
        retrying(ValueError, stop, 0.25, 1.5)(int, "x")
    assert stop.calls[::2] == ["is_set"] * 6 and stop.calls[1::2] == [0.25, 0.5, 1, 1.5, 1.5]


def test_giving_up_raises_the_last_error_and_another_error_is_not_retried():
    with pytest.raises(ValueError, match="'x'"):
        retrying(ValueError, stop := RecordingEvent(), 1, 1, stop=stop_after_attempt(2))(int, "x")
    assert stop.calls == ["is_set", 1, "is_set"]
    with pytest.raises(TypeError):
        retrying(ValueError, stop := RecordingEvent(), 1, 1)(int, None)
    assert stop.calls == ["is_set"]
