"""Training a detector, and measuring it."""

import json
import threading
from pathlib import Path
from typing import Annotated, Literal

import typer

from cli import captioning as c
from cli import options as o
from cli.display import step_bars
from cli.score_display import print_differences, print_scores
from cli.vlms import VlmChoice, Vlms
from cli.wiring import stop_on_signal
from schemas.errors import PairsiftError, Stopped

app = typer.Typer(
    no_args_is_help=True, help="Teach a detector the cast, and measure it.\n\nExample: pairsift detector train --help"
)

UNTRAINED = "untrained"

Labels = Annotated[
    Path,
    typer.Argument(metavar="LABELS", help="JSON Lines or CSV of image and characters.", exists=True, dir_okay=False),
]


@app.command()
def train(
    labels: Labels,
    characters: o.CastFile,
    out: Annotated[Path, typer.Option(help="The adapter's folder.", metavar="DIR")],
    method: Annotated[
        Literal["lora", "probe"], o.option("--method", "LoRA on the VLM, or a linear probe on CLIP, in seconds.")
    ] = "lora",
    vlm: Annotated[str | None, o.option("--vlm", "The base model, or its folder. Default: by the device.")] = None,
    negatives: Annotated[
        Path | None,
        o.option("--negatives", "Pictures with none of the cast.", metavar="INPUT", show_default="22 stock photos"),
    ] = None,
    no_negatives: Annotated[bool, o.option("--no-negatives", "Train on the labelled frames alone.")] = False,
    epochs: Annotated[int, o.option("--epochs", "Passes over the frames.", min=1, max=1000)] = 5,
    frames_per_step: Annotated[int, o.option("--frames-per-step", "Fewer need less memory.", min=1, max=256)] = 2,
    learning_rate: Annotated[
        float | None, o.option("--learning-rate", "At its peak.", min=1e-7, max=0.1, show_default="by the model's size")
    ] = None,
    rank: Annotated[int, o.option("--rank", "Of LoRA. 16 is the most that vLLM takes by default.", min=1, max=16)] = 16,
    references: Annotated[
        Literal["yes", "no"] | None,
        o.option("--references", "Show them in the prompt.", show_default="from a billion parameters on"),
    ] = None,
    seed: o.Seed = 0,
    prompts: c.PromptDir = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Train on 80% of the frames, and measure on the rest. If it is interrupted, the same command goes on.

    Example: pairsift detector train gold.labels.jsonl --characters cast.toml --out detector/ --method probe
    """
    from batch.detector import train as training
    from batch.detector.dataset import build, look_at
    from batch.detector.fit import LoraSettings
    from batch.gold.frames import open_frames
    from batch.gold.labels import read_labelled
    from batch.gold.looks import Looker
    from batch.inputs.rows import ReadOptions
    from models.captioning.adapter import Method
    from models.captioning.cast import load_cast
    from models.captioning.prompting import Prompts
    from streams.embedded.jars import cache_dir

    if negatives and no_negatives:
        raise typer.BadParameter("--negatives and --no-negatives contradict each other.")
    training.check_folder(out)
    cast, looker = load_cast(characters), Looker(cache_dir(), device)
    rows = read_labelled(labels, cast.names, encoding)
    others = open_frames([negatives] if negatives else [], ReadOptions()) if negatives or no_negatives else None
    base = str(Path(vlm).resolve()) if vlm and Path(vlm).is_dir() else vlm
    settings = LoraSettings(epochs, frames_per_step, rank, learning_rate, references == "yes" if references else None)
    recipe = training.Recipe(cast, Prompts(prompts), Method(method), base, settings, seed)
    with step_bars("frames") as show:
        data = build(look_at(rows, cast, looker, show), cast, others, looker, seed, show)
        try:
            with stop_on_signal() as stop:
                results = training.train(data, recipe, out, looker, device, stop, show)
        except Stopped:
            raise PairsiftError("Stopped at a checkpoint. The same command goes on.") from None
    print(f"Trained on {results['training_frames']:,} frames and {results['negatives']:,} negatives.")
    print_scores("Held out", results["validation"])
    print(f"Adapter: {out}\nReport: {out / training.PAGE}")


@app.command("eval")
def evaluate(
    labels: Labels,
    characters: c.Characters = None,
    adapter: c.AdapterDir = None,
    against: Annotated[
        str | None, typer.Option(help=f"A second detector: an adapter, or `{UNTRAINED}`.", metavar="DIR")
    ] = None,
    keep_seen: Annotated[bool, typer.Option("--keep-seen", help="Also count frames that were trained on.")] = False,
    as_json: o.Json = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page of the wrong frames.", metavar="FILE")] = None,
    vlm: c.VlmName = None,
    vlm_url: c.VlmUrl = None,
    vlm_api_key: c.VlmKey = None,
    detector: c.DetectorName = None,
    concurrency: c.Concurrency = c.CONCURRENCY,
    prompts: c.PromptDir = None,
    encoding: o.Encoding = o.UTF8,
    device: o.Device = None,
    config: o.Config = None,
) -> None:
    """Measure a detector against labels, or compare two. Without --adapter it is the untrained VLM.

    Example: pairsift detector eval test.jsonl --adapter detector/ --against untrained --html wrong.html
    """
    from batch.detector.dataset import look_at
    from batch.detector.evaluate import detect_all, render_page, results_of, unseen
    from batch.gold.labels import read_labelled
    from batch.gold.looks import Looker
    from models.captioning.adapter import Adapter, Method, load_adapter
    from models.captioning.cast import load_cast
    from models.captioning.detector import Detector
    from models.captioning.prompting import Prompts
    from streams.embedded.jars import cache_dir

    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise typer.BadParameter("--html takes a name ending in .html, in a folder that exists.")
    if not (characters or adapter):
        raise typer.BadParameter("pass --characters, --adapter or both.")
    cast = load_cast(characters) if characters else load_adapter(adapter or Path()).cast
    folders = [adapter, *([None if against == UNTRAINED else Path(against)] if against else [])]
    adapters = [load_adapter(folder).for_cast(cast) if folder else None for folder in folders]
    rows, wording = read_labelled(labels, cast.names, encoding), Prompts(prompts)
    vlms = Vlms(device, concurrency, threading.Event(), c.PATIENCE_S)
    bases = [one.manifest.base_model for one in adapters if one and one.manifest.method is Method.LORA]

    def detector_for(one: Adapter | None) -> Detector:
        named = detector if one is adapters[0] or not vlm_url else None
        if one:
            return vlms.trained(VlmChoice(named if vlm_url else named or vlm, vlm_url, vlm_api_key), one)
        name = named or vlm or (bases[0] if bases and not vlm_url else None)
        return vlms.detector(VlmChoice(name, vlm_url, vlm_api_key), cast, wording)

    with step_bars("frames") as show:
        every = look_at(rows, cast, Looker(cache_dir(), device), show)
        labelled = unseen(every, [one for one in adapters if one and not keep_seen])
        outcomes = detect_all(list(map(detector_for, adapters)), labelled, show)
    results = results_of(outcomes, labelled, cast.names)
    results["left_out"] = len(every.labels) - len(labelled.labels)
    if as_json:
        print(json.dumps(results, indent=2))
    else:
        print_scores(results["model"], results)
        if against:
            print_scores(results["against"]["model"], results["against"])
            print_differences("first less second", results["difference"])
    if html:
        html.write_text(render_page(results, outcomes, labelled, cast.names), encoding="utf-8")
