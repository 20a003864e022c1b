"""Closing, for the API's objects that return iterators."""

from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from typing import Any, Self, TypeVar
from weakref import WeakSet

from pairsift.api.errors import api_errors
from pairsift.schemas.errors import PairsiftError

T = TypeVar("T")


class Closable:
    """A context manager. Closing it also ends the work behind each iterator that was not read to its end."""

    def __init__(self) -> None:
        self._is_closed = False
        self._unfinished = WeakSet[Generator[Any, None, None]]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every thread, process and connection that this object has started. Closing twice is harmless."""
        self._is_closed = True
        for items in list(self._unfinished):
            if not items.gi_running:  # type: ignore[attr-defined]  # Otherwise another thread is reading it now.
                items.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise PairsiftError(f"This {type(self).__name__} is closed. Use it and its iterators in its `with` block.")

    def _iterate(self, items: Generator[T, None, None]) -> Iterator[T]:
        self._require_open()
        self._unfinished.add(items)

        def guarded() -> Iterator[T]:
            with api_errors():
                try:
                    yield from items
                except (RuntimeError, CancelledError):  # Another thread may have closed the pools beneath it.
                    self._require_open()
                    raise
                finally:
                    items.close()
                self._require_open()  # An iterator that `close` has cut short must not seem complete.

        return guarded()
