"""What a reader returns for one file or folder: its pairs, counted, and what it had to leave out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pairsift.schemas.records import Fault, Pair, Reason

LazyPair = Callable[[], Pair]  # Calling it reads the image. Call it before taking the next one.

NAMED_KINDS = 10
_NO_IMAGE = re.compile(rb"\s*<|version https://git-lfs")
_DATA_SUFFIX = re.compile(r"\.(?:txt|jsonl?|ndjson|csv|tsv|parquet|xlsx?|gz|zst|bz2|xz|zip)")
_PAPERWORK = re.compile(
    r"\..*|(?:readme.*\.|licen[cs]e(?:-.*)?\.)(?:md|txt|rst)|readme|licen[cs]e|\d+_stats\.json|sizes\.json",
    re.IGNORECASE,
)


class Unread:
    """Files that gave no pair, by their suffix, with the first name of each kind."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._first: dict[str, str] = {}

    def add(self, name: str, where: str) -> None:
        """`name` is the file's own, and `where` is what the user is told."""
        if not is_paperwork(name):
            self._count(Path(name).suffix.lower(), where, 1)

    def update(self, other: "Unread") -> None:
        for kind, count in other._counts.items():
            self._count(kind, other._first[kind], count)

    def _count(self, kind: str, where: str, count: int) -> None:
        if kind not in self._counts and len(self._counts) >= NAMED_KINDS and not _DATA_SUFFIX.fullmatch(kind):
            kind = "other"
        self._counts[kind] += count
        self._first.setdefault(kind, where)

    def possible_texts(self) -> str:
        return ", ".join(where for kind, where in self._first.items() if _DATA_SUFFIX.fullmatch(kind))

    def __str__(self) -> str:
        return ", ".join(
            self._first[kind] + (f" and {count - 1:,} more like it" if count > 1 else "")
            for kind, count in self._counts.items()
        )


def is_paperwork(name: str) -> bool:
    """Recognises hidden files, and those that describe a data set and are no part of it."""
    return bool(_PAPERWORK.fullmatch(name.rpartition("/")[2]))


@dataclass(frozen=True, slots=True)
class Source:
    """One file or folder that has been checked and counted."""

    name: str
    count: int
    rows: Callable[[], Iterator[LazyPair]]
    common_fault: Fault | None  # This is the first pair's fault, if every pair is dead for the same reason.
    has_texts: bool = True  # False for images of which none has a text.
    has_lines: bool = False  # Whether most of its text files have several lines.
    unread: Unread = field(default_factory=Unread)


def survey(rows: Iterable[LazyPair], known_count: int | None = None) -> tuple[int, Fault | None]:
    """Finds a source's `count` and `common_fault`. Images are read only until a pair is valid, usually the first."""
    rows, count, first = iter(rows), 0, None
    for count, row in enumerate(rows, start=1):
        fault = _fault(row())
        first = first or fault
        if not (first and fault and fault.reason == first.reason):
            return known_count or count + sum(1 for _ in rows), None
    return count, first


def _fault(pair: Pair) -> Fault | None:
    if pair.fault:
        return Fault(pair.fault.reason, pair.fault.detail)  # The data is left out, since it may take megabytes.
    if _NO_IMAGE.match(pair.image or b""):
        return Fault(Reason.NOT_AN_IMAGE, f"{pair.key or 'the image'} is a web page, SVG or a pointer of Git LFS")
    return None
