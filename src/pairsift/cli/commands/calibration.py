"""The commands that choose bands from data: calibrate and sweep."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pairsift import settings as s
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.terminal import print_calibration, print_sweep
from pairsift.jobs.wiring import cluster_of, read_options
from pairsift.schemas.errors import PairsiftError

if TYPE_CHECKING:
    from pairsift.jobs.feed import Feed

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

AIMS = ("mismatch_rate", "max_noise", "keep", "precision")


def _open_feed(
    inputs: list[Path] | None, scoring: s.ModelSettings, reading: s.ReadSettings, kafka: s.ClusterSettings
) -> "Feed":
    from pairsift.jobs.feed import open_feed

    return open_feed(
        inputs or [], cluster_of(kafka), scoring.named_model, scoring.policy, scoring.device, read_options(reading)
    )


def _check_target(path: Path, inputs: list[Path] | None) -> None:
    """Before hours of scoring, not after."""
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
    """Write a policy with bands that fit your feed. It needs no labels.

    By default, low is the score that 1% of decoys pass, loosened up to 5% where that would lose over a tenth of a
    language's good pairs.

    Example: pairsift calibrate out/ --out policy.toml
    """
    from pairsift.batch.calibration import calibrate as calibration
    from pairsift.batch.calibration.labels import with_labels, without_labels
    from pairsift.batch.calibration.policy_text import pointer, policy_text
    from pairsift.batch.calibration.profile import FeedProfile

    chosen = aims.one_of(*AIMS)
    aim = calibration.Aim(*(getattr(aims, name) if name == chosen else None for name in AIMS))
    if labels and not chosen:
        aim = calibration.Aim(precision=calibration.DEFAULT_PRECISION)
    marked = aims.unreadable.split(",") if aims.unreadable else []
    _check_target(out, inputs)

    feed = _open_feed(inputs, scoring, reading, kafka)
    profile = FeedProfile(feed.rules)
    uses_labels = labels or aim.precision
    for seen in with_labels(feed.observations, labels) if uses_labels else without_labels(feed.observations):
        profile.add(seen)
    result = calibration.calibrate(profile, aim, marked)
    out.write_text(policy_text(result, feed.rules, shlex.join(["pairsift", *sys.argv[1:]])), encoding="utf-8")
    print_calibration(result, pointer(feed.rules), out)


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
    """Show what each threshold would keep and lose, by language.

    Example: pairsift sweep out/ --html sweep.html
    """
    from pairsift.batch.calibration.sweep import Sweep, parse_thresholds, write_csv
    from pairsift.batch.calibration.sweep_page import render_sweep

    if html := output.html:
        _check_target(html, inputs)

    feed = _open_feed(inputs, scoring, reading, kafka)
    result = Sweep(feed.rules, with_samples=html is not None)
    for seen in feed.observations:
        result.add(seen)
    points = result.points(parse_thresholds(output.thresholds) if output.thresholds else None)
    if output.format == "csv":
        write_csv(points, sys.stdout)
    elif output.format == "json":
        print(json.dumps([point.flat() for point in points], indent=2))
    else:
        print_sweep(points)
    if html:
        html.write_text(render_sweep(result, points, feed.images), encoding="utf-8")
