"""What the terminal shows. Results go to stdout, and all else to stderr."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from schemas.records import Route

if TYPE_CHECKING:
    from batch.tally import Counts, Tally

TABLE_LANGUAGES = 8


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:,.1f} pairs/s" if speed else "")


def progress_bar(hidden: bool = False) -> Progress:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), _Rate())
    return Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=300,  # One batch of a large model on a CPU can take a minute.
        redirect_stdout=False,
        disable=hidden,
    )


def print_tally(tally: "Tally", out: Path) -> None:
    def cells(counts: "Counts") -> list[str]:
        retention = "-" if counts.retention is None else f"{counts.retention:.1%}"
        return [*(f"{n:,}" for n in (counts.pairs, *counts.routes.values())), retention]

    table = Table("language", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("pairs", *Route, "retention"):
        table.add_column(heading, justify="right")
    for lang, counts in list(tally.languages.items())[:TABLE_LANGUAGES]:
        table.add_row(lang, *cells(counts))
    if (more := len(tally.languages) - TABLE_LANGUAGES) > 0:
        table.add_row(f"{more} more")
    table.add_row("all", *cells(tally.total), style="bold")
    Console().print(table)
    total = tally.total
    print(f"\nSubmitted: {total.pairs + total.duplicates:,}. Duplicates: {total.duplicates:,}.")
    if dead := [f"{n:,} {reason}" for (route, reason), n in total.outcomes.most_common() if route is Route.DEAD]:
        print(f"Dead: {', '.join(dead)}.")
    print(f"Shards: {out / 'accepted'}\nReport: {out / 'report.html'}")
