"""The command that compares two sets of captions."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.scores import print_differences, print_scores
from pairsift.cli.render.terminal import step_bars

app = typer.Typer()

Captions = Annotated[Path, typer.Argument(help="JSON Lines or CSV of image and text.", exists=True, dir_okay=False)]


@app.command()
@with_settings
def judge(
    *,
    a: Captions,
    b: Captions,
    labels: Annotated[Path | None, typer.Option(help="Who is in each image.", metavar="FILE", exists=True)] = None,
    grader: s.JudgeSettings,
    as_json: o.Json = False,
    reading: o.Encoding,
    hardware: s.DeviceSettings,
) -> None:
    """Compare two sets of captions: by a model's grades, and by their names against --labels.

    Example: pairsift judge with.jsonl without.jsonl --labels test.jsonl --characters cast.toml --judge-url URL
    """
    from pairsift.jobs.judge import judge_captions

    if not (labels or grader.judge_url or grader.judge_model):
        raise typer.BadParameter("pass --judge-url for a model's grades, --labels to compare the names, or both.")
    if labels and not grader.characters:
        raise typer.BadParameter("--labels needs --characters.")
    with step_bars("captions") as on_progress:
        results = judge_captions(a, b, labels, grader, reading.encoding, hardware.device, on_progress)
    if as_json:
        print(json.dumps(results, indent=2))
        return
    for result in results.values():
        kind = f"Model-judged by {result['judge']!r}" if "judge" in result else "Names"
        print_scores(f"{kind}: A, {a}", result["a"])
        print_scores(f"{kind}: B, {b}", result["b"])
        print_differences("A less B", result["difference"])
        if result.get("ungraded"):
            print(f"Left out {result['ungraded']:,} images for which the judge gave no usable grades.")
