"""The commands that choose bands from data: calibrate and sweep."""

import json
import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pairsift import settings as s
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.terminal import print_calibration, print_signal_sweep, print_sweep, step_bars
from pairsift.jobs.control import Control
from pairsift.jobs.wiring import cluster_of, model_choice, read_options
from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    from pairsift.batch.calibration.signal_sweep import Bound
    from pairsift.batch.calibration.sweep import Point
    from pairsift.jobs.feed import Feed

log = logging.getLogger(__name__)

app = typer.Typer()

Feeds = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Pairs to score, as for run; or the folder of a finished run or export. With none, a cluster's verdicts.",
    ),
]
FeedModel = Annotated[
    s.ModelSettings,
    Flags(without=["batch_size"], help={"policy": "The policy to start from. Its rules say what is junk."}),
]


@contextmanager
def _open_feed(
    inputs: list[Path] | None,
    scoring: s.ModelSettings,
    reading: s.ReadSettings,
    kafka: s.ClusterSettings,
    *,
    with_vectors: bool = False,
) -> Iterator["Feed"]:
    from pairsift.jobs.feed import open_feed

    source, choice, is_named = inputs or cluster_of(kafka), model_choice(scoring), scoring.is_given("model")
    with (
        step_bars() as on_progress,
        open_feed(
            source, choice, read_options(reading), Control(on_progress), model_named=is_named, with_vectors=with_vectors
        ) as feed,
    ):
        yield feed


def _check_target(path: Path, inputs: list[Path] | None) -> None:
    """Refuses a path that cannot be written now, and not after hours of scoring."""
    if path.is_dir() or any(path.resolve() == given.resolve() for given in inputs or []):
        raise PairsiftError(f"{path} is a folder or an input. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)


@app.command()
@with_settings
def calibrate(
    *,
    out: Annotated[Path, typer.Option("--out", help="The policy file to write.", metavar="FILE")],
    inputs: Feeds = None,
    labels: Annotated[
        str | None, typer.Option("--labels", help="A column of INPUT that says which pairs match.", metavar="COLUMN")
    ] = None,
    aims: s.CalibrationSettings,
    scoring: FeedModel,
    reading: s.ReadSettings,
    kafka: s.ClusterSettings,
) -> None:
    """Write a policy with banks and bands that fit your feed. It needs no labels.

    By default, low is the margin that 1% of decoys pass, loosened up to 4.5% where that keeps many more of a
    language's good pairs.

    Example: pairsift calibrate out/ --out policy.toml
    """
    from pairsift.jobs.calibrate import Calibrator

    calibrator = Calibrator.from_settings(aims, labels)
    _check_target(out, inputs)
    with _open_feed(inputs, scoring, reading, kafka, with_vectors=True) as feed:
        fitted = calibrator.fit(feed.observations, feed.base, shlex.join(["pairsift", *sys.argv[1:]]))
    out.write_text(fitted.file.text, encoding="utf-8")
    print_calibration(fitted, out)


@app.command()
@with_settings
def sweep(
    *,
    inputs: Feeds = None,
    output: s.SweepSettings,
    scoring: FeedModel,
    reading: s.ReadSettings,
    kafka: s.ClusterSettings,
) -> None:
    """Show what each threshold would keep and lose, by language. With --signal, show that for a rule's bound.

    Example: pairsift sweep out/ --html sweep.html
    """
    from pairsift.batch.calibration.signal_sweep import signal_key

    if output.html:
        _check_target(output.html, inputs)
    with _open_feed(inputs, scoring, reading, kafka) as feed:
        key = signal_key(output.signal, feed.rules) if output.signal else feed.rules.banded_name
        if key == feed.rules.banded_name:
            _sweep_band(feed, output)
        else:
            _sweep_signal(feed, key, output)


def _sweep_band(feed: "Feed", output: s.SweepSettings) -> None:
    from pairsift.batch.calibration.sweep import Sweep, parse_thresholds
    from pairsift.batch.calibration.sweep_page import render_sweep

    try:
        thresholds = parse_thresholds(output.thresholds) if output.thresholds else None
    except ValueError:
        raise PairsiftError("A band's thresholds go from -1 to 1, with up to three decimals.") from None
    result = Sweep(feed.rules, with_samples=output.html is not None)
    for seen in feed.observations:
        result.add(seen)
    points = result.points(thresholds)
    _print_rows(points, output, partial(print_sweep, points))
    if output.html:
        output.html.write_text(render_sweep(result, points, feed.images), encoding="utf-8")


def _sweep_signal(feed: "Feed", key: str, output: s.SweepSettings) -> None:
    from pairsift.batch.calibration.signal_sweep import SignalSweep
    from pairsift.batch.calibration.sweep import parse_bounds
    from pairsift.batch.calibration.sweep_page import render_signal_sweep

    bounds = parse_bounds(output.thresholds) if output.thresholds else None
    result = SignalSweep(feed.rules, key, bounds, with_samples=output.html is not None)
    for seen in feed.observations:
        result.add(seen)
    rows = result.rows()
    if result.left_out:
        log.warning("Left out %d pairs that have not been given %s. See `pairsift replay`.", result.left_out, key)
    _print_rows(rows, output, partial(print_signal_sweep, key, rows))
    if output.html:
        output.html.write_text(render_signal_sweep(result, rows, feed.images), encoding="utf-8")


def _print_rows(rows: "Sequence[Point | Bound]", output: s.SweepSettings, print_table: Callable[[], None]) -> None:
    from pairsift.batch.calibration.sweep import write_csv

    if output.format == "csv":
        write_csv(rows, sys.stdout)
    elif output.format == "json":
        print(json.dumps([row.flat() for row in rows], indent=2))
    else:
        print_table()
