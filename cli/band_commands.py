"""The commands that choose bands from data: calibrate and sweep."""

import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cli import options as o
from cli.display import print_calibration, print_sweep
from models.presets import DEFAULT_MODEL
from schemas.errors import PairsiftError
from schemas.words import language_code
from streams.cluster import DEFAULT_PREFIX

app = typer.Typer()

Feeds = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="Pairs to score, as for run; or the folder of a finished run or export. With none, a cluster's verdicts.",
    ),
]
FeedModel = Annotated[str | None, o.option("--model", o.MODEL_HELP, show_default=DEFAULT_MODEL)]
BasePolicy = Annotated[str | None, o.option("--policy", "A policy to take placeholders and image rules from.")]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise typer.BadParameter("it takes a share over 0 and up to 1, such as 0.05 for 5%.")
    return value


def _check_target(path: Path, inputs: list[Path] | None) -> None:
    """Before hours of scoring, not after."""
    if path.is_dir() or any(path.resolve() == given.resolve() for given in inputs or []):
        raise PairsiftError(f"{path} is a folder or an input. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)


@app.command()
def calibrate(
    out: Annotated[Path, typer.Option("--out", help="The policy file to write.", metavar="FILE")],
    inputs: Feeds = None,
    mismatch_rate: Annotated[
        float | None, o.option("--mismatch-rate", "Let this share of decoys pass.", metavar="R", callback=_share)
    ] = None,
    max_noise: Annotated[
        float | None,
        o.option("--max-noise", "Allow this much noise among accepted pairs.", metavar="R", callback=_share),
    ] = None,
    keep: Annotated[
        float | None, o.option("--keep", "Keep this top share of each language.", metavar="F", callback=_share)
    ] = None,
    precision: Annotated[
        float | None,
        o.option(
            "--precision",
            "With a match or grades column: aim at this.",
            metavar="P",
            callback=_share,
            show_default="0.9",
        ),
    ] = None,
    unreadable: Annotated[
        str, o.option("--unreadable", "Languages to mark unreadable whatever the data says.", metavar="LANG,...")
    ] = "",
    model: FeedModel = None,
    policy: BasePolicy = None,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    kafka: o.Kafka = None,
    config: o.Config = None,
) -> None:
    """Write a policy with bands that fit your feed. It needs no labels.

    By default, low is the score that 1% of decoys pass, loosened up to 5% where that would lose over a tenth of a
    language's good pairs.

    Example: pairsift calibrate out/ --out policy.toml
    """
    from batch.bands import calibrate as calibration
    from batch.bands.policy_text import pointer, policy_text
    from batch.bands.profile import FeedProfile
    from batch.inputs.rows import ReadOptions
    from cli.feed import open_feed

    aims = (mismatch_rate, max_noise, keep, precision)
    if sum(aim is not None for aim in aims) > 1:
        raise typer.BadParameter("pass only one of --mismatch-rate, --max-noise, --keep and --precision.")
    marked = [language_code(tag) or "" for tag in unreadable.split(",") if tag.strip()]
    if not all(marked):
        raise typer.BadParameter("--unreadable takes language codes, such as ja,ko.")
    _check_target(out, inputs)

    options = ReadOptions(image_column, text_column, encoding)
    feed = open_feed(inputs or [], o.cluster(bootstrap_servers, topic_prefix, kafka), model, policy, device, options)
    profile = FeedProfile(feed.rules)
    for seen in feed.observations:
        profile.add(seen)
    result = calibration.calibrate(profile, calibration.Aim(*aims), marked)
    out.write_text(policy_text(result, feed.rules, shlex.join(["pairsift", *sys.argv[1:]])), encoding="utf-8")
    print_calibration(result, pointer(feed.rules), out)


@app.command()
def sweep(
    inputs: Feeds = None,
    thresholds: Annotated[
        str | None,
        o.option("--thresholds", "A list (0.08,0.1) or FROM:TO:STEP. Default: where each language's scores lie."),
    ] = None,
    format: Annotated[Format, o.option("--format", "Of what is printed.")] = Format.TABLE,
    html: Annotated[Path | None, o.option("--html", "Also write plots and sample pairs here.", metavar="FILE")] = None,
    model: FeedModel = None,
    policy: BasePolicy = None,
    image_column: o.ImageColumn = None,
    text_column: o.TextColumn = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    bootstrap_servers: o.Servers = o.LOCAL_BROKER,
    topic_prefix: o.Prefix = DEFAULT_PREFIX,
    kafka: o.Kafka = None,
    config: o.Config = None,
) -> None:
    """Show what each threshold would keep and lose, by language.

    Example: pairsift sweep out/ --html sweep.html
    """
    from batch.bands.sweep import Sweep, parse_thresholds, write_csv
    from batch.bands.sweep_page import render_sweep
    from batch.inputs.rows import ReadOptions
    from cli.feed import open_feed

    try:
        wanted = parse_thresholds(thresholds) if thresholds else None
    except ValueError as error:
        raise typer.BadParameter(
            "--thresholds takes scores from -1 to 1 with up to three decimals, as 0.08,0.1 or 0.05:0.15:0.01."
        ) from error
    if html:
        _check_target(html, inputs)

    options = ReadOptions(image_column, text_column, encoding)
    feed = open_feed(inputs or [], o.cluster(bootstrap_servers, topic_prefix, kafka), model, policy, device, options)
    result = Sweep(feed.rules, with_samples=html is not None)
    for seen in feed.observations:
        result.add(seen)
    points = result.points(wanted)
    if format is Format.CSV:
        write_csv(points, sys.stdout)
    elif format is Format.JSON:
        print(json.dumps([point.flat() for point in points], indent=2))
    else:
        print_sweep(points)
    if html:
        html.write_text(render_sweep(result, points, feed.images), encoding="utf-8")
