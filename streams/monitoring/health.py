"""Whether a worker's loops are turning, for Kubernetes's probes."""

import threading
import time
from dataclasses import dataclass, field

STUCK_AFTER_S = 600  # Kafka, too, gives a batch this long.
BROKER_SILENT_S = 60


@dataclass(slots=True)
class Pulse:
    """Of one loop."""

    beat_at: float | None = None  # None until it starts: a model may take any time to download.
    has_joined: bool = False

    def beat(self) -> None:
        self.beat_at = time.monotonic()

    def is_older_than(self, seconds: float) -> bool:
        return self.beat_at is not None and time.monotonic() - self.beat_at > seconds


@dataclass(slots=True)
class Health:
    loops: dict[str, Pulse]
    stop: threading.Event
    stuck_after_s: float = STUCK_AFTER_S
    broker: Pulse = field(default_factory=Pulse)

    def why_not_alive(self) -> str | None:
        """A broker, store or VLM that is down is no reason: a restart would not bring it back."""
        stuck = [role for role, pulse in self.loops.items() if pulse.is_older_than(self.stuck_after_s)]
        return f"The {stuck[0]} loop has been stuck for over {self.stuck_after_s:g} s." if stuck else None

    def why_not_ready(self) -> str | None:
        if self.stop.is_set():
            return "Stopping."
        if waiting := [role for role, pulse in self.loops.items() if not pulse.has_joined]:
            return f"The {waiting[0]} loop has not joined its group."
        return "Kafka does not answer." if self.broker.is_older_than(BROKER_SILENT_S) else self.why_not_alive()


class Grace(threading.Event):
    """The stop signal for slow work. It comes late, so that the batch in hand can finish. Slow work asks it at every
    token and every retry, and that is its loop's pulse."""

    def __init__(self, stop: threading.Event, seconds: float, pulse: Pulse) -> None:
        super().__init__()
        self._stop, self._seconds, self._pulse = stop, seconds, pulse
        self._deadline: float | None = None

    def is_set(self) -> bool:
        if self._pulse.beat_at is not None:
            self._pulse.beat()
        if self._deadline is None and self._stop.is_set():
            self._deadline = time.monotonic() + self._seconds
        return self._deadline is not None and time.monotonic() >= self._deadline

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.is_set() and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
        return self.is_set()
