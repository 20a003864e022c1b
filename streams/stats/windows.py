"""Counts the first verdicts of recent pairs in sliding windows, for the partitions that this worker owns."""

import bisect
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from pairsift.models.noise.counts import VerdictCounts
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Verdict

SLOTS = 20  # A window slides by one of these, so it is up to a twentieth longer than its name says.
SCORE_EDGES = tuple(step / 50 for step in range(-5, 24))
OTHER, NO_SOURCE = "(other)", "(none)"
NAME_CHARS = 64
SLOT_NAMES = 200  # One slot tells this many sources or languages apart, and counts the rest as OTHER.
LABELS, SMALL_LABELS, SMALL = 50, 25, 100  # Half of the labels are kept for names with at least SMALL pairs.


@dataclass(slots=True)
class WindowCounts(VerdictCounts):
    """The metrics' figures for one language or one source."""

    scores: Counter[int] = field(default_factory=Counter)  # By the index of the bucket's upper edge in SCORE_EDGES.
    score_sum: float = 0

    def add(self, verdict: Verdict, lang: str, policy: Policy | None) -> None:
        if m := self.count(verdict, lang, policy):
            self.scores[bisect.bisect_left(SCORE_EDGES, m.score)] += 1
            self.score_sum += m.score

    def merge(self, other: "WindowCounts") -> None:
        self.merge_counts(other)
        self.scores.update(other.scores)
        self.score_sum += other.score_sum


Table = dict[str, WindowCounts]


class _Dimension:
    """Keeps the counts by language, or by source.

    A crawler can put anything in `source`, so both the names that are kept and those that become labels are bounded.
    """

    def __init__(self, windows: Mapping[str, float]) -> None:
        self._windows = windows
        self._slots: dict[tuple[str, int, int], Table] = {}  # The key is the window, the partition and the slot.
        self._labels: set[str] = set()

    def counts_for(self, partition: int, at: float, name: str) -> Iterator[tuple[str, WindowCounts]]:
        for window, seconds in self._windows.items():
            table = self._slots.setdefault((window, partition, int(at * SLOTS // seconds)), {})
            kept = name if name in table or name in self._labels or len(table) < SLOT_NAMES else OTHER
            yield kept, table.get(kept) or table.setdefault(kept, WindowCounts())

    def forget(self, now: float, partitions: Collection[int]) -> None:
        first = {window: now * SLOTS // seconds - SLOTS for window, seconds in self._windows.items()}
        self._slots = {k: table for k, table in self._slots.items() if k[2] >= first[k[0]] and k[1] in partitions}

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


class Windows:
    """Holds the windows in memory only. A worker that is given a partition reads its last window again."""

    def __init__(self, windows: Mapping[str, float]) -> None:
        self.span_s = max(windows.values()) * (1 + 1 / SLOTS)
        self._languages, self._sources = _Dimension(windows), _Dimension(windows)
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
                return
            languages = list(self._languages.counts_for(partition, at, _label(verdict.lang)))
            sources = self._sources.counts_for(partition, at, _label(verdict.source or ""))
            for (lang, of_language), (_, of_source) in zip(languages, sources, strict=True):
                of_language.add(verdict, lang, policy)
                of_source.add(verdict, lang, policy)

    def expire(self, now: float) -> None:
        with self._lock:
            self._languages.forget(now, self._next)
            self._sources.forget(now, self._next)

    def tables(self, now: float) -> tuple[dict[str, Table], dict[str, Table]]:
        """Returns the languages' tables and the sources' tables, each keyed by window."""
        self.expire(now)
        with self._lock:
            return self._languages.tables(), self._sources.tables()


def _label(name: str) -> str:
    """Makes a crawler's name safe as a label, since Grafana shows it and an alert may carry it into a chat."""
    return "".join(c if c.isalnum() or c in " ._-:/@" else "_" for c in name[:NAME_CHARS]).strip() or NO_SOURCE
