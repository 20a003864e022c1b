"""How long work reports its progress."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int], None]  # It takes a step's name, the number of items done, and their total.
