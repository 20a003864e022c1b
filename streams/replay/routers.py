"""Lets a replay wait for a pipeline's routers, and runs one itself if there is none."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from pairsift.streams.kafka.cluster import Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.kafka.topics import TopicSet
from pairsift.streams.runtime.loop import LoopSettings, TransactionLoop
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage

log = logging.getLogger(__name__)

POLL_S = 0.05


class Routers:
    def __init__(self, topic_set: TopicSet, reader: Reader, state_dir: Path, sole_name: str | None = None) -> None:
        """`sole_name` names a pipeline's only router, which is known to have ended and is taken over at once."""
        self._topic_set, self._reader, self._state_dir = topic_set, reader, state_dir
        self._group = Group(topic_set.cluster, Role.ROUTE)
        self._settings = LoopSettings(sole_name)
        self._thread = ThreadPoolExecutor(1, "route")
        self._own: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._settings.stop.set()
        self._thread.shutdown()

    def wait(self, on_progress: Callable[[int, int], None]) -> None:
        """Waits until all that is now on `scored` has been routed.

        After that no verdict can come from an older policy than the one that was live when the wait began: a batch with
        any later record is read later still, and a router reads the policy after each batch's records.
        """
        ends, total = self._reader.ends(Topic.SCORED), 0
        while True:
            behind = self._group.behind(ends)
            if total := max(total, behind):
                on_progress(total - behind, total)
            if not behind:
                return
            self.ensure_running()
            time.sleep(POLL_S)

    def ensure_running(self) -> None:
        """Starts a router if none runs, and raises the error of one that was started here and has failed."""
        if self._own is None and (self._settings.name or not self._group.has_members()):
            if not self._settings.name:
                log.info("No router is running, so this command runs one")
            if not self._group.positions() and any(self._reader.ends(Topic.STATE)):
                log.warning("The cluster has forgotten the routers' offsets: all of scored will count as duplicates")
            stage = RouteStage(self._topic_set, RequestedPolicy(), self._state_dir)
            self._own = self._thread.submit(TransactionLoop(self._topic_set, stage, self._settings).run)
        elif self._own and self._own.done():
            self._own.result()
