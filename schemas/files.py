"""Two steps that every writer of a file or folder needs: replacing a file atomically, and keeping other writers out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pairsift.schemas.errors import PairsiftError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to. It replaces `path` when the block ends, unless the block raises."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Without this, a power cut after a rename can leave an empty file under the new name."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def exclusive_lock(path: Path, refusal: str, timeout_s: float = 0) -> Iterator[None]:
    """Holds the lock file `path`. If another process has it, raises `PairsiftError` with the message `refusal`."""
    lock = FileLock(path, timeout=timeout_s)
    try:
        lock.acquire()
    except Timeout as error:
        raise PairsiftError(refusal) from error
    try:
        yield
    finally:
        lock.release()
