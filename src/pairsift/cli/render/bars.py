"""Progress bars that appear with a job's first progress, so that a job which is refused prints only its error."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from pairsift.cli.render.terminal import progress_bar, step_bars
from pairsift.schemas.records import Pair


@contextmanager
def job_bars(unit: str = "pairs") -> Iterator[Callable[[str, int, int], None]]:
    """Yields the progress callback that a job takes."""
    with ExitStack() as stack:
        bars = cache(lambda: stack.enter_context(step_bars(unit)))
        yield lambda step, done, total: bars()(step, done, total)


def tracked(pairs: Iterable[Pair], total: int | None, step: str) -> Generator[Pair, None, None]:
    """Counts the pairs as they are taken. Closing the generator ends the bar."""
    with progress_bar() as bar:
        yield from bar.track(pairs, total, description=step)
