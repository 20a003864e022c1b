"""Counts recent pairs in sliding windows, for the partitions that this worker owns."""

import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Verdict
from pairsift.streams.stats.counts import RuleCounts, Standing, WindowCounts

SLOTS = 20  # A window slides by one of these, so it is up to a twentieth longer than its name says.
OTHER, NO_SOURCE = "(other)", "(none)"
NAME_CHARS = 64
SLOT_NAMES = 200  # One slot tells this many sources or languages apart, and counts the rest as OTHER.
LABELS, SMALL_LABELS, SMALL = 50, 25, 100  # Half of the labels are kept for names with at least SMALL pairs.
FOLLOWED_PAIRS = 200_000  # A worker follows the later moves of this many of its newest pairs.

Table = dict[str, WindowCounts]
Slot = TypeVar("Slot")


class _Slots(Generic[Slot]):
    """Keeps one value for each window, partition and stretch of time."""

    def __init__(self, windows: Mapping[str, float], new: Callable[[], Slot]) -> None:
        self._windows, self._new = windows, new
        self._slots: dict[tuple[str, int, int], Slot] = {}

    def at(self, partition: int, time: float) -> Iterator[Slot]:
        for window, seconds in self._windows.items():
            if (key := (window, partition, int(time * SLOTS // seconds))) not in self._slots:
                self._slots[key] = self._new()
            yield self._slots[key]

    def forget(self, now: float, partitions: Collection[int]) -> None:
        first = {window: now * SLOTS // seconds - SLOTS for window, seconds in self._windows.items()}
        self._slots = {k: slot for k, slot in self._slots.items() if k[2] >= first[k[0]] and k[1] in partitions}


class _Rules(_Slots[RuleCounts]):
    def totals(self) -> dict[str, RuleCounts]:
        totals = {window: RuleCounts() for window in self._windows}
        for (window, _, _), counts in self._slots.items():
            totals[window].merge(counts)
        return totals


class _Dimension(_Slots[Table]):
    """Keeps the counts by language, or by source.

    A crawler can put anything in `source`, so both the names that are kept and those that become labels are bounded.
    """

    def __init__(self, windows: Mapping[str, float]) -> None:
        super().__init__(windows, dict)
        self._labels: set[str] = set()

    def counts_for(self, partition: int, at: float, name: str) -> Iterator[tuple[str, WindowCounts]]:
        for table in self.at(partition, at):
            kept = name if name in table or name in self._labels or len(table) < SLOT_NAMES else OTHER
            yield kept, table.get(kept) or table.setdefault(kept, WindowCounts())

    def tables(self) -> dict[str, Table]:
        """Returns the counts by window and label.

        So that a metric's series do not come and go, a label is given up only to a name with twice as many pairs.
        """
        sizes = Counter[str]()
        for (window, _, _), table in self._slots.items():
            if self._windows[window] == max(self._windows.values()):
                sizes.update({name: counts.pairs for name, counts in table.items() if name != OTHER})
        self._labels &= sizes.keys()
        for name, size in sizes.most_common():
            if len(self._labels) < (LABELS if size >= SMALL else SMALL_LABELS):
                self._labels.add(name)
            elif size >= SMALL and name not in self._labels:
                smallest = min(self._labels, key=sizes.__getitem__)
                if size > 2 * sizes[smallest]:
                    self._labels ^= {smallest, name}
        tables: dict[str, Table] = {window: defaultdict(WindowCounts) for window in self._windows}
        for (window, _, _), table in self._slots.items():
            for name, counts in table.items():
                tables[window][name if name in self._labels else OTHER].merge(counts)
        return tables


class _Followed(NamedTuple):
    """Where a pair stands, and the counts that have it there."""

    at: float
    standing: Standing
    counted_in: tuple[WindowCounts | RuleCounts, ...]


class Windows:
    """Holds the windows in memory only. A worker that is given a partition reads its last window again."""

    def __init__(self, windows: Mapping[str, float]) -> None:
        self.span_s = max(windows.values()) * (1 + 1 / SLOTS)
        self._languages, self._sources = _Dimension(windows), _Dimension(windows)
        self._rules, self._followed = _Rules(windows, RuleCounts), OrderedDict[str, _Followed]()
        self._next: dict[int, int] = {}
        self._lock = threading.Lock()  # Prometheus scrapes from another thread.

    def positions(self) -> dict[int, int]:
        with self._lock:
            return dict(self._next)

    def assign(self, starts: Mapping[int, int], now: float) -> None:
        """Sets the partitions that this worker owns. One that it owned already continues from where it was."""
        with self._lock:
            self._next = {partition: self._next.get(partition, start) for partition, start in starts.items()}
        self.expire(now)

    def add(self, partition: int, offset: int, at: float, verdict: Verdict, policy: Policy | None) -> None:
        with self._lock:
            if partition not in self._next or offset < self._next[partition]:
                return
            self._next[partition] = offset + 1
            if verdict.revision > 1:  # The pair was replayed or re-captioned, so it is not new.
                self._move(verdict, policy)
                return
            counted_in: list[WindowCounts | RuleCounts] = []
            languages = list(self._languages.counts_for(partition, at, safe_label(verdict.lang)))
            sources = self._sources.counts_for(partition, at, safe_label(verdict.source or ""))
            for (lang, of_language), (_, of_source) in zip(languages, sources, strict=True):
                of_language.add(verdict, lang, policy)
                of_source.add(verdict, lang, policy)
                counted_in += of_language, of_source
            for rules in self._rules.at(partition, at):
                rules.add(verdict, policy)
                counted_in.append(rules)
            standing = Standing.of(verdict, policy)
            for counts in counted_in:
                counts.stand(standing, 1)
            self._followed[verdict.id] = _Followed(at, standing, tuple(counted_in))
            if len(self._followed) > FOLLOWED_PAIRS:
                self._followed.popitem(last=False)

    def _move(self, verdict: Verdict, policy: Policy | None) -> None:
        if followed := self._followed.get(verdict.id):
            standing = Standing.of(verdict, policy)
            for counts in followed.counted_in:
                counts.stand(followed.standing, -1)
                counts.stand(standing, 1)
            self._followed[verdict.id] = followed._replace(standing=standing)

    def expire(self, now: float) -> None:
        with self._lock:
            for slots in (self._languages, self._sources, self._rules):
                slots.forget(now, self._next)
            while self._followed and next(iter(self._followed.values())).at < now - self.span_s:
                self._followed.popitem(last=False)

    def tables(self, now: float) -> tuple[dict[str, Table], dict[str, Table]]:
        """Returns the languages' tables and the sources' tables, each keyed by window."""
        self.expire(now)
        with self._lock:
            return self._languages.tables(), self._sources.tables()

    def rule_counts(self) -> dict[str, RuleCounts]:
        """Returns the funnel and the signals of each window, as of the last `expire`."""
        with self._lock:
            return self._rules.totals()


def safe_label(name: str) -> str:
    """Makes a crawler's name safe as a label, since Grafana shows it and an alert may carry it into a chat."""
    return "".join(c if c.isalnum() or c in " ._-:/@" else "_" for c in name[:NAME_CHARS]).strip() or NO_SOURCE
