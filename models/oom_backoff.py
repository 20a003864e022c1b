"""Splits a batch into forward passes that fit in the device's memory."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

GROW_AFTER = 1000  # After this many passes, whatever else had taken the memory may have left.

Item = TypeVar("Item")
T = TypeVar("T")


class OomBackoff:
    """Halves the size of a pass when memory runs out, and doubles it again after many passes have succeeded."""

    def __init__(self, what: str, size: int) -> None:
        self._what, self._largest = what, size
        self.size, self._successes = size, 0

    def map(self, work: Callable[[Sequence[Item]], T], items: Sequence[Item]) -> list[T]:
        """Returns the result of `work` for each pass. Any other failure is blamed on the machine, never on a pair."""
        results, start = [], 0
        while part := items[start : start + self.size]:
            try:
                results.append(work(part))
            except torch.OutOfMemoryError as error:
                if len(part) == 1:
                    raise self._fatal(error) from error
            except RuntimeError as error:
                raise self._fatal(error) from error
            else:
                start, self._successes = start + len(part), self._successes + 1
                if self._successes == GROW_AFTER:
                    self.size, self._successes = min(2 * self.size, self._largest), 0
                continue
            torch.cuda.empty_cache()  # Inside `except`, the exception would still hold the pass's tensors.
            self.size, self._successes = len(part) // 2, 0
            log.warning("%s ran out of memory, and goes on with %d at a time", self._what, self.size)
        return results

    def _fatal(self, error: Exception) -> PairsiftError:
        return PairsiftError(f"{self._what} failed: {error}\nNo pair is dead for it: its batch will be done again.")
