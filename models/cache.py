"""A cache for a model's results, since crawls repeat the same images and texts."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from cachetools import LRUCache

Item = TypeVar("Item")
T = TypeVar("T")


class ResultCache(Generic[T]):
    """Keeps the `size` values that were used last, or none if `size` is 0. Threads may share it."""

    def __init__(self, size: int) -> None:
        self._values, self._lock = LRUCache[Hashable, T](size), threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> None:
        if self._values.maxsize:  # Without any room, cachetools raises.
            with self._lock:
                self._values[key] = value

    def get_or_compute(
        self, keys: Sequence[Hashable], items: Sequence[Item], compute: Callable[[list[Item]], Iterable[T]]
    ) -> list[T]:
        """Returns a value for each item. One call of `compute` gets the items whose keys are new, once each."""
        found = {key: value for key in keys if (value := self.get(key)) is not None}
        if new := {key: item for key, item in zip(keys, items, strict=True) if key not in found}:
            for key, value in zip(new, compute(list(new.values())), strict=True):
                found[key] = value
                self.put(key, value)
        return [found[key] for key in keys]
