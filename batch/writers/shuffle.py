"""Shuffles any number of samples on disk."""

import itertools
import json
import pickle
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from pairsift.batch.writers.samples import Sample

HEX_DIGITS = "0123456789abcdef"


class Shuffle:
    """Gives the samples back in the order of their ids. Ids are hashes, so that order is random, yet repeatable.

    The samples wait in one unnamed file for each first digit. A file is freed once it has been read, so the disk needs
    little more room than the shards take.
    """

    def __init__(self, folder: Path) -> None:
        with ExitStack() as stack:
            self._files = {digit: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for digit in HEX_DIGITS}
            self._index = stack.enter_context(closing(sqlite3.connect("")))  # SQLite spills this database to disk.
            self._open = stack.pop_all()
        self._index.execute("CREATE TABLE samples (id TEXT, start INTEGER, size INTEGER)")
        self._ends = dict.fromkeys(HEX_DIGITS, 0)
        self.count = self.bytes = 0

    def add(self, sample: Sample) -> None:
        digit = sample.id[0]
        size = self._files[digit].write(pickle.dumps(sample, pickle.HIGHEST_PROTOCOL))
        self._index.execute("INSERT INTO samples VALUES (?, ?, ?)", (sample.id, self._ends[digit], size))
        self._ends[digit] += size
        self.count, self.bytes = self.count + 1, self.bytes + size

    def find(self, ids: Collection[str]) -> Iterator[Sample]:
        """Yields those of the samples that it has. Call it after the last `add`, and before iterating."""
        query = "SELECT * FROM samples WHERE id IN (SELECT value FROM json_each(?))"
        return itertools.starmap(self._read, self._index.execute(query, (json.dumps(list(ids)),)))

    def __iter__(self) -> Iterator[Sample]:
        places = self._index.execute("SELECT * FROM samples ORDER BY id")
        for digit, in_file in itertools.groupby(places, key=lambda place: place[0][0]):
            yield from itertools.starmap(self._read, in_file)
            self._files[digit].close()

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries once more to write what nobody will read.
            self._open.close()

    def _read(self, id_: str, start: int, size: int) -> Sample:
        (file := self._files[id_[0]]).seek(start)
        sample: Sample = pickle.loads(file.read(size))
        return sample
