"""Holds re-captioning back until dedup has seen the pairs, so that the VLM gets none that is about to be dropped."""

import time

from pairsift.streams.kafka.cluster import SOURCES, Cluster, Role, Topic
from pairsift.streams.kafka.groups import Group
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.runtime.loop import NotReady

WAIT_S, POLL_S = 1.5, 0.1


class DedupGate:
    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._reader, self._groups = reader, {role: Group(cluster, role) for role in (Role.DEDUP, Role.ROUTE)}
        self._passed: list[int] = []  # By partition, dedup's moves are made for all of `recaption` before this offset.
        self._awaited: list[int] = []
        self._ends: dict[Role, list[int]] = {}

    def wait(self, last_offsets: dict[int, int]) -> None:
        """Returns if these records of `recaption` may go to the VLM. Raises `NotReady` after a short wait if not."""
        deadline = time.monotonic() + WAIT_S
        while not (self._passed and all(offset < self._passed[number] for number, offset in last_offsets.items())):
            if not self._groups[Role.DEDUP].has_members():  # A run has marked its copies beforehand.
                return
            self._awaited = self._awaited or self._reader.ends(Topic.RECAPTION)
            if self._has_caught_up(Role.DEDUP) and self._has_caught_up(Role.ROUTE):
                self._passed, self._awaited, self._ends = self._awaited, [], {}
            elif time.monotonic() > deadline:
                raise NotReady
            else:
                time.sleep(POLL_S)

    def _has_caught_up(self, role: Role) -> bool:
        """Tells whether a role has handled all that its topic held when this was first asked."""
        if role not in self._ends:
            self._ends[role] = self._reader.ends(SOURCES[role])
        return not self._groups[role].behind(self._ends[role])
