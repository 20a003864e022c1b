"""A batch, taken through a model in as many passes as its device has room for."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from pairsift.schemas.errors import PairsiftError

log = logging.getLogger(__name__)

GROW_AFTER = 1000  # Passes. Whatever else had taken the memory may have left by then.

Item = TypeVar("Item")
T = TypeVar("T")


class OomBackoff:
    def __init__(self, what: str, size: int) -> None:
        self._what, self._largest = what, size
        self.size, self._sound = size, 0

    def map(self, work: Callable[[Sequence[Item]], T], items: Sequence[Item]) -> list[T]:
        """A result for each pass. Any other failure than want of memory is the machine's, and never a pair's."""
        results, start = [], 0
        while part := items[start : start + self.size]:
            try:
                results.append(work(part))
            except torch.OutOfMemoryError as error:
                if len(part) == 1:
                    raise self._stop(error) from error
            except RuntimeError as error:
                raise self._stop(error) from error
            else:
                start, self._sound = start + len(part), self._sound + 1
                if self._sound == GROW_AFTER:
                    self.size, self._sound = min(2 * self.size, self._largest), 0
                continue
            torch.cuda.empty_cache()  # Only here, where the exception no longer holds the pass's tensors.
            self.size, self._sound = len(part) // 2, 0
            log.warning("%s ran out of memory, and goes on with %d at a time", self._what, self.size)
        return results

    def _stop(self, error: Exception) -> PairsiftError:
        return PairsiftError(f"{self._what} failed: {error}\nNo pair is dead for it: its batch will be done again.")
