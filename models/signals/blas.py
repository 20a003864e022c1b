"""Holds numpy's matrix products to one thread while signals are derived."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()  # The limit holds for the whole process, so two threads must not set and restore it at once.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The products are small, and OpenBLAS's idle threads spin on cores that the model or the broker needs."""
    with _LOCK, _openblas().limit(limits=1):
        yield


@cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
