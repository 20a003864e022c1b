"""Comparing two sets of captions."""

import json
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import with_settings
from pairsift.cli.render.scores import print_differences, print_scores
from pairsift.cli.render.terminal import step_bars
from pairsift.jobs.captioning import VLM_TIMEOUT_S
from pairsift.jobs.vlms import VlmChoice, Vlms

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
    from pairsift.batch.evaluation import judge as judging
    from pairsift.batch.gold.labels import read_labelled
    from pairsift.models.captioning.cast import load_cast

    characters, encoding, has_grader = grader.characters, reading.encoding, grader.judge_url or grader.judge_model
    if not (labels or has_grader):
        raise typer.BadParameter("pass --judge-url for a model's grades, --labels to compare the names, or both.")
    if labels and not characters:
        raise typer.BadParameter("--labels needs --characters.")
    cast = load_cast(characters) if characters else None
    cases = judging.read_cases(a, b, read_labelled(labels, cast.names, encoding) if labels and cast else [], encoding)
    results: dict[str, Any] = {}
    if labels and cast:
        results["names"] = judging.compare_names(cases, cast.names)
    if has_grader:
        vlms = Vlms(hardware.device, grader.concurrency, threading.Event(), VLM_TIMEOUT_S)
        vlm = vlms.open(VlmChoice(grader.judge_model, grader.judge_url, grader.judge_api_key), any_server=True)
        with step_bars("captions") as show:
            results["model_judged"] = judging.judge(vlm, cases, cast, show)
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
