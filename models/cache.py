"""The results that were last used, since crawls repeat themselves."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
T = TypeVar("T")


class Recent(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size, self._values, self._lock = size, OrderedDict[Hashable, T](), threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)

    def each(
        self, keys: Sequence[Hashable], items: Sequence[Item], make: Callable[[list[Item]], Iterable[T]]
    ) -> list[T]:
        """A value for each item. `make` gets those whose keys are new, once each, in one call."""
        found = {key: value for key in keys if (value := self.get(key)) is not None}
        if new := {key: item for key, item in zip(keys, items, strict=True) if key not in found}:
            for key, value in zip(new, make(list(new.values())), strict=True):
                found[key] = value
                self.put(key, value)
        return [found[key] for key in keys]
