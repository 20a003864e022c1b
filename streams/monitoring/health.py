"""Tells Kubernetes's probes whether a worker's loops are alive and making progress."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

STUCK_AFTER_S = 600  # Kafka, too, gives a batch this long.
BROKER_SILENT_S = 60
STALLED_AFTER_S = 30  # How long a backlog may see no progress. A dead broker's partitions get a new leader sooner.
BUSY_CORES = 0.2  # This is far above what a worker uses while it only waits.


@dataclass(slots=True)
class Heartbeat:
    """Tracks when a worker's loop was last alive, when it last made progress, and whether it has work waiting."""

    beat_at: float | None = None  # None until it starts: a model may take any time to download.
    has_joined: bool = False
    # The last assignment. It is kept through a rebalance, so that a rebalance which never ends shows as a stall.
    partitions: frozenset[int] = frozenset()
    positions: Mapping[int, int] = field(default_factory=dict)  # Its next offsets, if it commits none to its group.
    progress_at: float = -math.inf
    backlog_since: float = math.inf

    def tick(self) -> None:
        """Records that the loop is alive, though it may be only waiting."""
        self.beat_at = time.monotonic()

    def beat(self) -> None:
        """Records that the loop is alive and has made progress."""
        self.beat_at = self.progress_at = time.monotonic()

    def note_backlog(self, ends: Sequence[int], positions: Mapping[int, int]) -> None:
        """Takes the end of each partition of its topic, and how far each has been handled."""
        has_backlog = any(end > positions.get(n, 0) for n, end in enumerate(ends) if n in self.partitions)
        self.backlog_since = min(self.backlog_since, time.monotonic()) if has_backlog else math.inf

    def is_stalled_for(self, seconds: float) -> bool:
        return time.monotonic() - max(self.backlog_since, self.progress_at) > seconds

    def is_older_than(self, seconds: float) -> bool:
        return self.beat_at is not None and time.monotonic() - self.beat_at > seconds


@dataclass(slots=True)
class Health:
    loops: dict[str, Heartbeat]
    stop: threading.Event
    stuck_after_s: float = STUCK_AFTER_S
    stalled_after_s: float = STALLED_AFTER_S
    broker: Heartbeat = field(default_factory=Heartbeat)

    def why_not_alive(self) -> str | None:
        """Names a stuck loop. A broker, store or VLM that is down does not count, since a restart would not help."""
        stuck = [role for role, heartbeat in self.loops.items() if heartbeat.is_older_than(self.stuck_after_s)]
        return f"The {stuck[0]} loop has been stuck for over {self.stuck_after_s:g} s." if stuck else None

    def why_not_ready(self) -> str | None:
        if self.stop.is_set():
            return "Stopping."
        if waiting := [role for role, heartbeat in self.loops.items() if not heartbeat.has_joined]:
            return f"The {waiting[0]} loop has not joined its group."
        if self.broker.is_older_than(BROKER_SILENT_S):
            return "Kafka does not answer."
        if stalled := [
            role for role, heartbeat in self.loops.items() if heartbeat.is_stalled_for(self.stalled_after_s)
        ]:
            return f"The {stalled[0]} loop has a backlog, and has made no progress for over {self.stalled_after_s:g} s."
        return self.why_not_alive()


class CpuWatch:
    """Counts CPU use as progress, since a model reports nothing during a forward pass, however long."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat, self._checked_at, self._cpu_s = heartbeat, time.monotonic(), time.process_time()

    def check(self) -> None:
        """Records progress but no heartbeat, so a loop that spins for ever still counts as stuck in the end."""
        now, cpu_s = time.monotonic(), time.process_time()
        if now > self._checked_at + 1:
            if cpu_s - self._cpu_s > BUSY_CORES * (now - self._checked_at):
                self._heartbeat.progress_at = now
            self._checked_at, self._cpu_s = now, cpu_s


class DelayedStop(threading.Event):
    """A stop event that is set some seconds after the worker's own, so that the current batch can finish.

    Slow work calls `is_set` at every token and every request, which serves as its loop's heartbeat. It calls `wait`
    only before a retry. While retries go on, the loop counts as alive but not as making progress.
    """

    def __init__(self, stop: threading.Event, seconds: float, heartbeat: Heartbeat) -> None:
        super().__init__()
        self._stop, self._seconds, self._heartbeat = stop, seconds, heartbeat
        self._deadline: float | None = None
        self._retried_at = -math.inf

    def is_set(self) -> bool:
        if self._heartbeat.beat_at is not None:
            is_retrying = time.monotonic() < self._retried_at + STALLED_AFTER_S
            (self._heartbeat.tick if is_retrying else self._heartbeat.beat)()
        if self._deadline is None and self._stop.is_set():
            self._deadline = time.monotonic() + self._seconds
        return self._deadline is not None and time.monotonic() >= self._deadline

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._retried_at = end
        while not self.is_set() and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
        return self.is_set()
