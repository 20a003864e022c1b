"""The commands for a detector of the cast: train and eval."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.scores import print_differences, print_scores
from pairsift.cli.render.terminal import step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.schemas.errors import PairsiftError, Stopped

app = typer.Typer(
    no_args_is_help=True, help="Teach a detector the cast, and measure it.\n\nExample: pairsift detector train --help"
)

UNTRAINED = "untrained"

Labels = Annotated[
    Path,
    typer.Argument(metavar="LABELS", help="JSON Lines or CSV of image and characters.", exists=True, dir_okay=False),
]
DetectorSettings = Annotated[s.CaptionSettings, Flags(without=["detector_url", "detector_api_key", "caption_lang"])]


@app.command()
@with_settings
def train(
    labels: Labels,
    cast_file: s.CastSettings,
    out: Annotated[Path, typer.Option(help="The adapter's folder.", metavar="DIR")],
    tuning: s.TrainingSettings,
    reading: o.Encoding,
    hardware: s.DeviceSettings,
) -> None:
    """Train on 80% of the frames, and measure on the rest. If it is interrupted, the same command goes on.

    Example: pairsift detector train gold.labels.jsonl --characters cast.toml --out detector/ --method probe
    """
    from pairsift.batch.detector.train import PAGE
    from pairsift.jobs.train_detector import prepare_training

    with step_bars("frames") as on_progress:
        fit = prepare_training(
            labels, cast_file.characters, out, tuning, reading.encoding, hardware.device, on_progress
        )
        try:
            with stop_on_signal() as stop:
                results = fit(stop)
        except Stopped:
            raise PairsiftError("Stopped at a checkpoint. The same command goes on.") from None
    print(f"Trained on {results['training_frames']:,} frames and {results['negatives']:,} negatives.")
    print_scores("Held out", results["validation"])
    print(f"Adapter: {out}\nReport: {out / PAGE}")


@app.command("eval")
@with_settings
def evaluate(
    *,
    labels: Labels,
    captions: DetectorSettings,
    against: Annotated[
        str | None, typer.Option(help=f"A second detector: an adapter, or `{UNTRAINED}`.", metavar="DIR")
    ] = None,
    keep_seen: Annotated[bool, typer.Option("--keep-seen", help="Also count frames that were trained on.")] = False,
    as_json: o.Json = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page of the wrong frames.", metavar="FILE")] = None,
    reading: o.Encoding,
    hardware: s.DeviceSettings,
) -> None:
    """Measure a detector against labels, or compare two. Without --adapter it is the untrained VLM.

    Example: pairsift detector eval test.jsonl --adapter detector/ --against untrained --html wrong.html
    """
    from pairsift.jobs.evaluate_detector import evaluate_detector

    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise typer.BadParameter("--html takes a name ending in .html, in a folder that exists.")
    if not (captions.characters or captions.adapter):
        raise typer.BadParameter("pass --characters, --adapter or both.")
    second = [None if against == UNTRAINED else Path(against)] if against else []
    with step_bars("frames") as on_progress:
        evaluation = evaluate_detector(
            labels, captions, second, reading.encoding, hardware.device, on_progress, keep_seen=keep_seen
        )
    results = evaluation.figures
    if as_json:
        print(json.dumps(results, indent=2))
    else:
        print_scores(results["model"], results)
        if against:
            print_scores(results["against"]["model"], results["against"])
            print_differences("first less second", results["difference"])
    if html:
        evaluation.write_page(html)
