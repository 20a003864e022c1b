"""Progress bars and tables for the terminal. Results go to stdout, and everything else goes to stderr."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TaskID, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from pairsift.cli.options import run_flag
from pairsift.schemas.records import Route
from pairsift.schemas.words import escape_controls, quote_if_reserved

if TYPE_CHECKING:
    from pairsift.batch.calibration.calibrate import Finding
    from pairsift.batch.calibration.signal_sweep import Bound
    from pairsift.batch.calibration.sweep import Point
    from pairsift.batch.reports.tally import Counts, Tally
    from pairsift.jobs.calibrate import FittedPolicy
    from pairsift.jobs.recalibrate import Recalibration

LOG_EVERY_S = 30
TABLE_LANGUAGES = 8
DEFAULT, ANY_LANGUAGE = "default", "*"
NOISE_IS = "Noise is mismatched text."
LOOSE_BAND = 0.07  # A band that lets this share of decoys pass gets a warning. Calibration allows at most 5%.


class _Rate(ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def render(self, task: Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:,.1f} {self._unit}/s" if speed else "")


class _Bar(Progress):
    """A progress bar that writes a line now and then to a log file, where rich would draw it only at the end."""

    _written_at = 0.0

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self.log_now_and_then()

    def log_now_and_then(self) -> None:
        elapsed = self.get_time() - (self.tasks[0].start_time or 0)
        if not (self.console.is_terminal or self.disable) and elapsed > self._written_at + LOG_EVERY_S:
            self._written_at = elapsed
            self.console.print(self.get_renderable())


def progress_bar(hidden: bool = False, unit: str = "pairs") -> _Bar:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), _Rate(unit))
    return _Bar(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=300,  # One batch of a large model on a CPU can take a minute.
        redirect_stdout=False,
        disable=hidden,
    )


@contextmanager
def step_bars(unit: str = "pairs", *, hidden: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a progress callback that draws a bar for each step.

    The bars are live only while a step is unfinished, so that a table or a download's own bar can come between steps.
    """
    bar: _Bar | None = None
    tasks: dict[str, TaskID] = {}
    last: dict[str, tuple[int, int]] = {}
    with ExitStack() as live:

        def show(step: str, done: int, total: int) -> None:
            nonlocal bar
            if bar is None and last.get(step) == (done, total):
                return
            last[step] = done, total
            bar = bar or live.enter_context(progress_bar(hidden=hidden, unit=unit))
            if step not in tasks:
                tasks[step] = bar.add_task(step, total=total, completed=done)
            bar.update(tasks[step], completed=done, total=total)
            bar.log_now_and_then()
            if all(last[name][0] >= last[name][1] for name in tasks):
                live.close()
                tasks.clear()
                bar = None

        yield show


def moment(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="right" if number else "left")
    for row in rows:
        table.add_row(*(Text("".join(filter(str.isprintable, cell))) for cell in row))
    Console(width=200).print(table)  # In a narrower console, rich would cut the figures.


def print_tally(tally: "Tally", out: Path | str) -> None:
    def cells(name: str, counts: "Counts") -> list[str]:
        noise = tally.noise(counts)
        rates = (estimate.rate if estimate else None for estimate in (noise.feed, noise.accepted))
        shares = (counts.retention, *rates, noise.decoys_passing)
        return [name, *(f"{n:,}" for n in (counts.pairs, *counts.routes.values())), *map(percent, shares)]

    *languages, (total_name, total) = tally.language_rows()
    rows = [cells(*entry) for entry in languages[:TABLE_LANGUAGES]]
    if (more := len(languages) - TABLE_LANGUAGES) > 0:
        rows.append([f"{more} more"])
    headings = ["lang", "pairs", *Route, "retention", "feed\nnoise", "accepted\nnoise", "decoys\npassing"]
    print_table(headings, [*rows, cells(total_name, total)])

    print(f"\nSubmitted: {total.pairs + total.duplicates:,}. Duplicates: {total.duplicates:,}.")
    if total.recaptioned:
        print(f"Re-captioned: {total.recaptioned.total():,}, of which accepted: {total.recaptioned[Route.ACCEPT]:,}.")
    if exported := [f"{n:,} {escape_controls(lang)}" for lang, n in tally.exported_languages.items()]:
        rest = f", and {more} more languages" if (more := len(exported) - TABLE_LANGUAGES) > 0 else ""
        print(f"Exported texts: {', '.join(exported[:TABLE_LANGUAGES])}{rest}. The table goes by the crawled texts.")
    if dead := [f"{n:,} {reason}" for (route, reason), n in total.outcomes.most_common() if route is Route.DEAD]:
        print(f"Dead: {', '.join(dead)}.")
    if removed := [
        f"{step.removed:,} {step.rule}" for step in tally.funnel if step.removed and step.rule != Route.DEAD
    ]:
        print(f"Not accepted: {', '.join(removed)}. The bands apply to the {tally.banded}.")
    if feed := (noise := tally.noise(total)).feed:
        print(f"Noise in the feed: {feed.rate:.1%} (95% interval: {feed.low:.1%} to {feed.high:.1%}).", NOISE_IS)
    else:
        print(f"Noise in the feed: unknown ({noise.unknown_because}).")
    for warning in tally.warnings:
        print(f"Warning: {escape_controls(warning)}")
    if loose := [lang for lang, counts in languages if (tally.noise(counts).decoys_passing or 0) > LOOSE_BAND]:
        print(
            f"The band lets many mismatches in for {', '.join(loose)}. Try: pairsift calibrate {out} --out policy.toml"
        )
    print(f"Shards: {out}/accepted\nReport: {out}/report.html")


def print_calibration(fitted: "FittedPolicy", where: object) -> None:
    from pairsift.batch.calibration.policy_text import model_advice

    def cells(name: str, finding: "Finding") -> list[str]:
        if not finding.band:
            return [name, f"{finding.pairs:,}", "too few", "default"]
        shares = (finding.decoys_passing, finding.good_kept, *(finding.held_out or ()))
        figures = ["carried over"] if finding.carried_over else map(percent, shares)
        return [name, f"{finding.pairs:,}", f"{finding.band.low:.3f}", f"{finding.band.high:.3f}", *figures]

    calibration = fitted.calibration
    findings = [
        *((quote_if_reserved(lang, DEFAULT), finding) for lang, finding in calibration.languages.items()),
        *((f"{lang} {domain:.30}", finding) for (lang, domain), finding in calibration.domains.items()),
        *((f"{ANY_LANGUAGE} {domain:.30}", finding) for domain, finding in calibration.common_domains.items()),
        (DEFAULT, calibration.default),
    ]
    headings = ["band", "pairs", "low", "high", "decoys\npassing", "good\nkept"]
    if any(finding.held_out for _, finding in findings):
        headings += ["held-out\nprecision", "held-out\nrecall"]
    print_table(headings, [cells(*entry) for entry in findings])
    print()
    for name, finding in findings:
        if finding.warning:
            print(escape_controls(f"{name}: {finding.warning}."))
    for change in calibration.changes:
        print(change)
    if found := [lang for lang, finding in calibration.unreadable.items() if finding.pairs]:
        print(f"Marked unreadable: {', '.join(found)}. {model_advice(fitted.file.policy)}")
    print(f"Policy: {where}")


def print_recalibration(out: Path, done: "Recalibration") -> None:
    where = f"version {done.version}, which moved {done.moved:,} pairs. See `pairsift policy show{run_flag(out)}`.\n"
    print_calibration(done.fitted, where)


def print_sweep(points: Sequence["Point"]) -> None:
    def cells(point: "Point") -> list[str]:
        shares = (point.retention, point.accepted_noise, point.good_lost, point.decoys_passing, point.vocabulary)
        lengths = ("-" if share is None else f"{share:.0%}" for share in point.by_length.values())
        return [point.lang, f"{point.threshold:.3f}", *map(percent, shares), *lengths]

    low = f"low\n{points[0].signal}" if points else "low"
    headings = ["lang", low, "retention", "accepted\nnoise", "good\nlost", "decoys\npassing", "vocab-\nulary"]
    print_table(
        [*headings, *(f"{name}\nwords" for name in (points[0].by_length if points else ()))], map(cells, points)
    )


def print_signal_sweep(key: str, rows: Sequence["Bound"]) -> None:
    def cells(row: "Bound") -> list[str]:
        return [f"{row.bound:.10g}", *map(percent, (row.under, row.over, row.retention_as_min, row.retention_as_max))]

    name = escape(escape_controls(key))
    print_table([name, "pairs\nunder", "pairs\nover", "retention\nas min", "retention\nas max"], map(cells, rows))
