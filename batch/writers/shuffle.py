"""Shuffles any number of samples on disk."""

import pickle
import sqlite3
import tempfile
from collections.abc import Iterator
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
        self._index.execute("CREATE TABLE samples (id TEXT, start INTEGER)")
        self.count = self.bytes = 0

    def add(self, sample: Sample) -> None:
        file = self._files[sample.id[0]]
        self._index.execute("INSERT INTO samples VALUES (?, ?)", (sample.id, start := file.tell()))
        pickle.dump(sample, file, pickle.HIGHEST_PROTOCOL)
        self.count, self.bytes = self.count + 1, self.bytes + file.tell() - start

    def __iter__(self) -> Iterator[Sample]:
        last = None
        for id_, start in self._index.execute("SELECT * FROM samples ORDER BY id"):
            file = self._files[id_[0]]
            if last and last is not file:
                last.close()
            (last := file).seek(start)
            yield pickle.load(file)

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries once more to write what nobody will read.
            self._open.close()
