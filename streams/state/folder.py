"""Gives each router a folder of its own for its caches, since one that has lost a partition may still write to it."""

import itertools
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class StateFolder:
    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._claim()

    def path(self) -> Path:
        """Returns the folder. If it was deleted, another router may have taken its name, so a new one is claimed."""
        with suppress(FileNotFoundError):
            if Path(self._lock.lock_file).stat().st_ino == self._inode:
                return self._path
        self.release()
        self._claim()
        return self._path

    def release(self) -> None:
        self._lock.release()

    def _claim(self) -> None:
        for number in itertools.count():
            self._path: Path = self._parent / str(number)
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock: FileLock = FileLock(self._path / "lock", timeout=0, thread_local=False)
            with suppress(Timeout):
                self._lock.acquire()
                self._inode: int = (self._path / "lock").stat().st_ino
                return
